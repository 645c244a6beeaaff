#include "cli/serve/llama_server_flags.h"

#include <memory>

#include "base/json.h"
#include "serving/flags/syntax/flag_syntax.h"

namespace quire {
namespace {

using enum Flag::Kind;
using Setter = std::function<void(const std::string&)>;

Setter setter_of(const Flags& flags, const std::string& name) { return find_flag(flags, name)->set; }

// There a number below 1 asks for the default.
Setter if_positive(Setter set) {
  return [set = std::move(set)](const std::string& text) {
    int64_t number = 0;
    parse_value(text, number);
    if (number > 0) set(text);
  };
}

Setter for_each_name(Setter set) {
  return [set = std::move(set)](const std::string& text) {
    for (const std::string& name : split(text, ',')) set(name);
  };
}

void ignore(const std::string& /*text*/) {}

void require_jinja(const std::string& text) {
  if (text != "true") fail(ErrorKind::unsupported, "chat templates are always read as Jinja; leave --no-jinja out");
}

// Keys and values have one type here.
Setter into_cache_type(Setter set) {
  return [set = std::move(set), chosen = std::make_shared<std::string>()](const std::string& text) {
    std::string type;
    one_of({"f32", "f16", "bf16", "q8_0"}, type)(text);
    if (!chosen->empty() && *chosen != type) fail(ErrorKind::unsupported, "keys and values must have the same type");
    *chosen = type;
    set(type == "f32" ? "float32" : type == "f16" ? "float16" : type == "bf16" ? "bfloat16" : "int8");
  };
}

Setter into_gpu_layers(Setter set_device) {
  return [set_device = std::move(set_device)](const std::string& text) {
    constexpr int kAll = 99;  // As people write it.
    int layers = -1;
    if (text != "auto" && text != "all") parse_value(text, layers);
    if (layers == 0) set_device("cpu");
    if (layers > 0 && layers < kAll) {
      fail(ErrorKind::unsupported, "a model runs on one device, so give 0 for the CPU, or `all`");
    }
  };
}

Flag file_flag(CheckpointOptions& options) {
  const auto file = std::make_shared<std::string>();
  Flag flag{"--hf-file,-hff", "FILE", "One GGUF file of the hub model", value, into(*file)};
  flag.finish = [file, &options] {
    if (!file->empty()) options.model = options.model.substr(0, options.model.find(':')) + ":" + *file;
  };
  return flag;
}

void add_sampling_flags(Flags& flags, ModelOptions& options) {
  const auto overrides = std::make_shared<Json>(Json::object());
  const auto add = [&](const char* names, const std::string& key) {
    flags.push_back({names, "N", fmt::format("The default {}", key), value, [overrides, key](const std::string& text) {
                       double number = 0;
                       parse_value(text, number);
                       (*overrides)[key] = number;
                     }});
  };
  add("--temp", "temperature");
  add("--top-k", "top_k");
  add("--top-p", "top_p");
  add("--min-p", "min_p");
  add("--repeat-penalty", "repetition_penalty");
  add("--presence-penalty", "presence_penalty");
  flags.back().finish = [overrides, &text = options.override_generation_config] {
    if (overrides->empty()) return;
    Json all = parse_json(text.empty() ? "{}" : text, "--override-generation-config");
    if (!all.is_object()) fail("--override-generation-config must be a JSON object");
    all.update(*overrides);
    text = dump_json(all);
  };
}

}  // namespace

void add_llama_server_flags(Flags& flags, ModelOptions& options) {
  const auto own = [&](const std::string& name) { return setter_of(flags, name); };
  const auto for_pooling = [set = own("--runner")](const std::string& text) {
    set(text == "true" ? "pooling" : "auto");
  };
  const Setter cache_type = into_cache_type(own("--kv-cache-dtype"));
  Flags theirs = {
      file_flag(options.checkpoint),
      {"--ctx-size,-c", "N", "--max-model-len", value, if_positive(own("--max-model-len"))},
      {"--parallel,-np", "N", "--max-num-seqs", value, if_positive(own("--max-num-seqs"))},
      {"--alias,-a", "NAMES", "--served-model-name, with commas between names", value,
       for_each_name(own("--served-model-name"))},
      {"--ubatch-size,-ub", "N", "--max-num-batched-tokens", value, own("--max-num-batched-tokens")},
      {"--chat-template-file", "PATH", "--chat-template", value, own("--chat-template")},
      {"--cache-type-k,-ctk", "TYPE", "--kv-cache-dtype: f32, f16, bf16, or q8_0 for int8", value, cache_type},
      {"--cache-type-v,-ctv", "TYPE", "The same", value, cache_type},
      {"--n-gpu-layers,--gpu-layers,-ngl", "N", "0 is --device cpu; all, or 99 or more, is the default", value,
       into_gpu_layers(own("--device"))},
      {"--embeddings,--embedding,--reranking,--rerank", "", "--runner pooling", toggle, for_pooling},
      {"--jinja", "", "Always on", toggle, require_jinja},
      {"--flash-attn,-fa", "[WORD]", "No effect: attention is always fused", optional, ignore},
      {"--batch-size,-b", "N", "No effect", value, ignore},
      {"--mmap", "", "No effect: weights are always copied from their files", toggle, ignore},
      {"--cont-batching,-cb,--metrics,--mlock", "", "No effect", toggle, ignore}};
  add_sampling_flags(theirs, options);
  for (Flag& flag : theirs) flag.group = "llama-server's names";
  flags.insert(flags.end(), theirs.begin(), theirs.end());
}

}  // namespace quire
