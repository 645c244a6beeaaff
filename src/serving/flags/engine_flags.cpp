#include "serving/flags/engine_flags.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/system.h"
#include "serving/flags/kv_flags.h"
#include "serving/flags/rank_flags.h"
#include "serving/plugins/loader.h"

namespace quire {
namespace {

using enum Flag::Kind;

std::optional<DType> parse_dtype(const std::string& text) {
  if (text == "auto") return std::nullopt;
  if (text == "float16" || text == "half") return DType::f16;
  if (text == "bfloat16") return DType::bf16;
  if (text == "float32" || text == "float") return DType::f32;
  fail(ErrorKind::unsupported, "Quire lacks the type '{}'; see --help", text);
}

std::optional<DType> parse_cache_dtype(const std::string& text) {
  if (text == "fp8" || text == "fp8_e4m3") return DType::f8_e4m3;
  if (text == "int8") return DType::i8;
  return parse_dtype(text);
}

// The names of vLLM's other loaders of safetensors mean ours.
void set_load_format(const std::string& text, CheckpointOptions& options) {
  constexpr std::string_view kAutomatic[] = {"auto",          "dummy",         "safetensors", "gguf", "fastsafetensors",
                                             "instanttensor", "runai_streamer"};
  const bool is_automatic = std::ranges::count(kAutomatic, text) > 0;
  if (!is_automatic && text != "hf" && text != "mistral") {
    fail(ErrorKind::unsupported, "Quire lacks the format '{}'; it has auto, safetensors, gguf, hf, mistral and dummy",
         text);
  }
  options.dummy_weights = text == "dummy";
  options.weights_format = is_automatic ? FileFormat::automatic : parse_file_format(text);
}

}  // namespace

void add_checkpoint_flags(Flags& flags, CheckpointOptions& options) {
  const auto set_model = [&options](const std::string& text) {
    if (!options.model.empty() && options.model != text) fail("the model is already given as '{}'", options.model);
    options.model = text;
  };
  flags.insert(
      flags.end(),
      {{"MODEL", "", "A hub name (owner/repo or owner/repo:Q4_K_M), a folder or a GGUF file", positional, set_model},
       {"--model,-m,-hf,--hf-repo", "MODEL", "The same as MODEL", value, set_model},
       {"--revision", "NAME", "The hub's branch, tag or commit (main)", value, into(options.revision)},
       {"--download-dir", "PATH", "Where downloads go (the Hugging Face cache)", value,
        [&options](const std::string& text) { options.download_dir = text; }},
       {"--hf-token", "[TOKEN]", "The hub's token (HF_TOKEN, or the one that `hf auth login` saved)", optional,
        [](const std::string& text) { hub::use_token(lower_case(text) == "true" || text == "None" ? "" : text); }},
       {"--load-format", "NAME", "auto, hf, mistral, or dummy for random weights", value,
        [&options](const std::string& text) { set_load_format(text, options); }},
       {"--config-format", "NAME", "auto, hf for config.json, or mistral for params.json", value,
        [&options](const std::string& text) { options.config_format = parse_file_format(text); }},
       {"--tokenizer-mode", "NAME", "auto, hf, or mistral for Mistral's own tokenizer and prompts", value,
        [&options](const std::string& text) {
          options.tokenizer_format = parse_file_format(text == "slow" ? "hf" : text);
        }},
       {"--quantization,-q", "NAME", "Quantise a dense checkpoint at load: fp8, q8_0 or q4_0", value,
        into(options.quantization)},
       {"--mmproj", "FILE", "A GGUF model's tower for images (one beside the model)", value,
        [&options](const std::string& text) { options.mmproj = text; }},
       {"--no-mmproj", "", "Neither download nor load that file", toggle,
        [&options](const std::string& /*text*/) { options.mmproj = ""; }},
       {"--plugin", "FILE", "Libraries with further families, tool dialects or logits rules", list,
        [&options](const std::string& text) { load_plugin(text, options.plugins); }},
       {"--hf-overrides", "JSON", "Values to lay over the model's config", json, into(options.config_overrides)}});
}

void add_backend_flags(Flags& flags, BackendOptions& options) {
  flags.insert(
      flags.end(),
      {{"--device", "NAME", "auto, cpu, cuda or cuda:N (auto)", value, into(options.device)},
       {"--threads,-t", "N", "CPU threads (as many as affinity and the cgroup allow)", value, into(options.threads)},
       {"--cpu-tier", "NAME", "Force one instruction tier, such as portable or avx2", value, into(options.cpu_tier)},
       {"--kernel-level", "sm_NN", "Run an older card's kernels", value, into(options.kernel_level)}});
}

void add_engine_flags(Flags& flags, EngineOptions& options) {
  add_backend_flags(flags, options.backend);
  add_rank_flags(flags, options.backend.parallel);
  const auto set_length = [&options](const std::string& text) {
    options.max_model_len.reset();
    if (text != "auto" && text != "-1") parse_value(text, options.max_model_len);
  };
  flags.insert(
      flags.end(),
      {{"--dtype", "TYPE", "auto, float16, bfloat16 or float32 (auto)", value,
        [&options](const std::string& text) { options.dtype = parse_dtype(text); }},
       {"--kv-cache-dtype", "TYPE", "auto, fp8, int8, or one of --dtype's (auto)", value,
        [&options](const std::string& text) { options.cache_dtype = parse_cache_dtype(text); }},
       {"--max-model-len", "N", "The context in tokens (the config's, or the most that fits)", value, set_length},
       {"--max-num-seqs", "N", "Sequences that run at once", value, into(options.max_num_seqs)},
       {"--max-num-batched-tokens", "N", "Tokens in one step", value, into(options.max_num_batched_tokens)},
       {"--enable-prefix-caching", "", "Reuse the KV cache of earlier prompts (on)", toggle,
        into(options.prefix_caching)},
       {"--gpu-memory-utilization,--device-memory-utilization", "SHARE", "The share of the GPU's memory to use (0.92)",
        value, into(options.gpu_memory_utilization)},
       {"--kv-cache-memory-bytes", "N", "The KV cache's exact size", value, into(options.kv_cache_memory_bytes)},
       {"--enforce-eager", "", "Use no CUDA graphs", toggle, into(options.enforce_eager)}});
  add_kv_flags(flags, options);
}

void require_model(const CheckpointOptions& options) {
  if (options.model.empty()) fail("no MODEL is given: name a hub repository, a folder or a GGUF file");
}

}  // namespace quire
