#include "engine/loaded_model.h"

#include <algorithm>
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "base/sha256.h"
#include "engine/memory_plan.h"
#include "models/family.h"
#include "program/passes.h"

namespace quire {
namespace {

// Raise it with any change that moves a bit of any result.
constexpr int kNumericsVersion = 1;

// A prompt is scored at least this many rows at a time, however few sequences may run.
constexpr int kLeastOutputs = 64;

DType resolve_dtype(const Config& config, const DeviceInfo& device, std::optional<DType> requested) {
  if (requested == DType::bf16 && !device.has_bfloat16) {
    fail(ErrorKind::unsupported, "--dtype is bfloat16, which {} lacks; use float16", device.description);
  }
  if (requested) return *requested;
  if (config.text("dtype", "") != "bfloat16") return DType::f16;
  if (device.has_bfloat16) return DType::bf16;
  log_warning("the checkpoint is bfloat16, which {} lacks, so it runs in float16", device.description);
  return DType::f16;
}

Numerics resolve_numerics(const Config& config, const DeviceInfo& device, const EngineOptions& options) {
  const DType dtype = resolve_dtype(config, device, options.dtype);
  return {.dtype = dtype,
          .activations = device.keeps_float32_activations ? DType::f32 : dtype,
          .cache = options.cache_dtype.value_or(dtype)};
}

void check_options(const EngineOptions& options) {
  for (const auto& [flag, value] : {std::pair("--max-model-len", options.max_model_len),
                                    {"--max-num-seqs", options.max_num_seqs},
                                    {"--max-num-batched-tokens", options.max_num_batched_tokens}}) {
    if (value && *value < 1) fail("{} is {}, but must be at least 1", flag, *value);
  }
  const bool is_share = options.gpu_memory_utilization > 0 && options.gpu_memory_utilization <= 1;
  if (!is_share) {
    fail("--gpu-memory-utilization is {}, but must be above 0 and at most 1", options.gpu_memory_utilization);
  }
}

// vLLM's defaults on a GPU. A CPU is saturated by far less, and short steps keep its streams even.
void resolve_batch_limits(const DeviceInfo& device, const DeviceMemory& memory, const EngineOptions& options,
                          EngineInfo& info) {
  int sequences = 64;
  int tokens = 512;
  if (device.is_accelerator) {
    const bool is_large = memory.total >= size_t{70} << 30;
    sequences = is_large ? 1024 : 256;
    tokens = is_large ? 8192 : 2048;
  }
  info.max_num_seqs = options.max_num_seqs.value_or(sequences);
  info.max_num_batched_tokens = options.max_num_batched_tokens.value_or(std::max(tokens, info.max_num_seqs));
  info.max_outputs = std::min(std::max(info.max_num_seqs, kLeastOutputs), info.max_num_batched_tokens);
}

void log_plan(const RecordedModel& recorded, const CompilePlan& needs, const MemoryPlan& plan, const EngineInfo& info) {
  log_info("device: {}", info.device);
  log_info("model: {}, dtype {}, KV cache {}", recorded.architecture, name_of(info.dtype), name_of(info.cache_dtype));
  log_info("memory: budget {}; weights {}, working space {}, KV cache {} ({} tokens in pages of {})",
           format_bytes(plan.budget_bytes), format_bytes(needs.weight_bytes), format_bytes(needs.working_bytes),
           format_bytes(static_cast<size_t>(plan.pages) * needs.page_bytes), int64_t{plan.pages} * info.page_tokens,
           info.page_tokens);
  log_info("limits: context {}, {} sequences and {} tokens a step", info.max_model_len, info.max_num_seqs,
           info.max_num_batched_tokens);
  for (const KernelChoice& choice : needs.kernels) {
    log_info("kernel: {} -> {}{}", choice.op, choice.kernel, choice.note.empty() ? "" : " (" + choice.note + ")");
  }
}

std::string fingerprint_of(const Program& program, const std::string& weights_digest, const DeviceInfo& device) {
  const Digest digest =
      Sha256().update(fmt::format("{}\n{}\n", weights_digest, device.numerics)).update(describe(program)).finish();
  return fmt::format("quire-n{}-{}", kNumericsVersion, to_hex(std::span(digest).first(12)));
}

}  // namespace

LoadedModel load_model(Checkpoint& checkpoint, const EngineOptions& options) {
  check_options(options);
  LoadedModel model{.backend = open_backend(options.backend)};
  const DeviceInfo& device = model.backend.device->info();
  const DeviceMemory memory = model.backend.device->memory();

  const Numerics numerics = resolve_numerics(checkpoint.config(), device, options);
  RecordedModel recorded = record_model(checkpoint, numerics);
  Program& program = recorded.program;
  if (options.max_model_len > recorded.context_length) {
    fail("--max-model-len is {}, but the model's config gives it a context of {}", options.max_model_len.value_or(0),
         recorded.context_length);
  }

  EngineInfo& info = model.info;
  info = {.device = device.description,
          .dtype = numerics.dtype,
          .cache_dtype = numerics.cache,
          .vocabulary = program.value(program.logits).width,
          .page_tokens = device.page_tokens,
          .prefix_caching = options.prefix_caching};
  info.sampled_tokens = std::min(options.tokenizer_size.value_or(info.vocabulary), info.vocabulary);
  resolve_batch_limits(device, memory, options, info);
  lay_out(program, info.max_num_batched_tokens, info.max_outputs);

  CompileOptions limits{.max_sequences = std::min(info.max_num_seqs, info.max_num_batched_tokens),
                        .max_length = options.max_model_len.value_or(recorded.context_length),
                        .use_graphs = !options.enforce_eager};
  const CompilePlan needs = model.backend.compiler->plan(program, limits);
  const MemoryPlan plan = plan_memory(device, memory, needs, limits, options);
  if (plan.max_model_len < limits.max_length) {
    log_warning("the model's context of {} does not fit in the KV cache, so --max-model-len is fitted to {}",
                limits.max_length, plan.max_model_len);
  }
  info.max_model_len = limits.max_length = plan.max_model_len;
  info.pages = plan.pages;
  info.page_bytes = needs.page_bytes;
  info.weight_bytes = needs.weight_bytes;
  log_plan(recorded, needs, plan, info);

  std::future<std::string> digest = std::async(std::launch::async, [&] { return checkpoint.weights_digest(); });
  model.cache = model.backend.device->allocate(static_cast<size_t>(plan.pages) * needs.page_bytes);
  model.executable = model.backend.compiler->compile(program, limits, *model.cache);
  info.fingerprint = fingerprint_of(program, digest.get(), device);
  log_info("system_fingerprint: {}", info.fingerprint);
  return model;
}

}  // namespace quire
