#include "checkpoint/safetensors/schemes.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config/model_config.h"
#include "checkpoint/encodings/encodings.h"
#include "checkpoint/system.h"
#include "checkpoint/tensors/names.h"

namespace quire::safetensors {
namespace {

constexpr int kGroupMultiple = 32;

[[noreturn]] void refuse(const Config& config, const std::string& what) {
  fail(ErrorKind::unsupported, "{}: Quire does not support {}", config.origin(), what);
}

bool any_module(const std::string& /*module*/) { return true; }

void ignore_listed(const Config& config, std::string_view key, Quantization& result) {
  for (const std::string& parts : config.texts(key)) result.ignored.push_back(name_parts(parts));
}

// 0 for the -1 that means a whole row.
int read_group(const Config& config, std::string_view key, int otherwise) {
  if (!config.has(key)) return otherwise;
  if (config.number(key) == -1) return 0;
  const int group = config.size(key);
  if (group % kGroupMultiple != 0) refuse(config, fmt::format("groups of {}, only multiples of 32", group));
  return group;
}

void read_block(const Config& config, std::string_view key, Scheme& scheme) {
  constexpr int64_t kLargest = 1 << 20;
  const std::vector<int64_t> block = config.integers(key);
  if (block.size() != 2 || std::min(block[0], block[1]) < 1 || std::max(block[0], block[1]) > kLargest) {
    fail("{}: '{}' must be a height and a width", config.origin(), key);
  }
  if (block[1] % kGroupMultiple != 0) refuse(config, fmt::format("FP8 blocks {} wide, only multiples of 32", block[1]));
  scheme.group_rows = static_cast<int>(block[0]);
  scheme.group = static_cast<int>(block[1]);
}

Scheme read_gptq_scheme(const Config& config, Scheme scheme) {
  scheme.bits = config.size("bits", scheme.bits);
  if ((scheme.bits < 2 || scheme.bits > 4) && scheme.bits != 8) {
    refuse(config, fmt::format("{}-bit GPTQ, only 2, 3, 4 and 8", scheme.bits));
  }
  scheme.group = read_group(config, "group_size", scheme.group);
  scheme.symmetric = config.flag("sym", scheme.symmetric);
  return scheme;
}

void read_gptq(const Config& config, Quantization& result) {
  const std::string format = lower_case(config.text("checkpoint_format", config.text("format", "gptq")));
  if (config.flag("is_marlin_format", false)) refuse(config, "GPTQ in the format 'marlin'");
  if (format != "gptq" && format != "gptq_v2") refuse(config, fmt::format("GPTQ in the format '{}'", format));
  // The original format stores each zero point less one.
  const Scheme usual = read_gptq_scheme(
      config, {.layout = Layout::gptq, .bits = config.size("bits"), .zero_offset = format == "gptq" ? 1 : 0});
  const Config dynamic = config.child("dynamic");
  for (const auto& [key, unused] : dynamic.json().items()) {
    const bool has_sign = key.starts_with("-:") || key.starts_with("+:");
    Pattern pattern = regular_expression(key.substr(has_sign ? 2 : 0), dynamic.origin());
    if (key.starts_with("-:")) {
      result.ignored.push_back(std::move(pattern));
    } else {
      result.rules.push_back({std::move(pattern), read_gptq_scheme(dynamic.child(key), usual)});
    }
  }
  result.rules.push_back({any_module, usual});
  if (!config.flag("lm_head", false)) result.ignored.push_back(name_parts("lm_head"));
  result.names = {"gptq", "gptq_marlin"};
}

void read_awq(const Config& config, Quantization& result) {
  if (const std::string version = lower_case(config.text("version", "gemm")); version != "gemm") {
    refuse(config, fmt::format("AWQ in the layout '{}', only 'gemm'", version));
  }
  if (const int bits = config.size(config.has("w_bit") ? "w_bit" : "bits"); bits != 4) {
    refuse(config, fmt::format("{}-bit AWQ, only 4", bits));
  }
  if (!config.flag("zero_point", true)) refuse(config, "AWQ without zero points");
  const int group = read_group(config, config.has("q_group_size") ? "q_group_size" : "group_size", 128);
  result.rules.push_back({any_module, {.layout = Layout::awq, .bits = 4, .group = group, .symmetric = false}});
  result.ignored.push_back(name_parts("lm_head"));
  result.names = {"awq", "awq_marlin"};
}

Scheme read_modelopt_scheme(const Config& config) {
  const std::string algorithm = config.text("quant_algo");
  if (algorithm == "FP8" || algorithm == "FP8_PER_CHANNEL_PER_TOKEN") {
    return {.layout = Layout::fp8, .activations = ActivationScheme::fp8};
  }
  if (algorithm != "NVFP4" && algorithm != "W4A16_NVFP4") refuse(config, fmt::format("ModelOpt's {}", algorithm));
  if (const int group = config.size("group_size", 16); group != 16) {
    refuse(config, fmt::format("NVFP4 in groups of {}, only 16", group));
  }
  return {.layout = Layout::nvfp4,
          .bits = 4,
          .group = 16,
          .activations = algorithm == "NVFP4" ? ActivationScheme::fp4 : ActivationScheme::unquantized};
}

void read_modelopt_layers(const Config& config, Quantization& result) {
  const Config layers = config.child("quantized_layers");
  for (const auto& [name, unused] : layers.json().items()) {
    result.named[name] = result.rules.size();
    result.rules.push_back({name_parts(name), read_modelopt_scheme(layers.child(name))});
  }
}

void read_modelopt(const Config& outer, Quantization& result) {
  const Config config = outer.has("quantization") ? outer.child("quantization") : outer;
  // With no algorithm, only the KV cache was calibrated.
  if (config.text("quant_algo", "MIXED_PRECISION") == "MIXED_PRECISION") {
    read_modelopt_layers(config, result);
  } else {
    result.rules.push_back({any_module, read_modelopt_scheme(config)});
    result.ignored.push_back(name_parts("lm_head"));
  }
  for (const char* key : {"ignore", "exclude_modules"}) ignore_listed(config, key, result);
  result.names = {"modelopt", "modelopt_fp4", "modelopt_mixed"};
}

void read_fp8(const Config& config, Quantization& result) {
  if (const std::string format = config.text("fmt", "e4m3"); format != "e4m3" && format != "float8_e4m3fn") {
    refuse(config, fmt::format("FP8 in the format '{}', only e4m3", format));
  }
  Scheme scheme{.layout = Layout::fp8, .activations = ActivationScheme::fp8};
  if (config.has("weight_block_size")) read_block(config, "weight_block_size", scheme);
  read_modelopt_layers(config, result);
  result.rules.push_back({any_module, scheme});
  result.ignored.push_back(name_parts("lm_head"));
  ignore_listed(config, "ignored_layers", result);
  result.names = {result.method};
}

// gpt-oss quantises only its experts.
void read_mxfp4(const Config& /*config*/, Quantization& result) {
  result.rules.push_back({name_parts("experts"), {.layout = Layout::mxfp4, .bits = 4, .group = 32}});
  result.names = {"mxfp4", "gpt_oss_mxfp4"};
}

std::string number_kind(const Config& arguments) {
  return fmt::format("{}{}", arguments.text("type", "int"), arguments.size("num_bits", 8));
}

ActivationScheme read_activations(const Config& group) {
  if (!group.has("input_activations")) return ActivationScheme::unquantized;
  const std::string kind = number_kind(group.child("input_activations"));
  if (kind == "int8") return ActivationScheme::int8;
  if (kind == "float8") return ActivationScheme::fp8;
  if (kind == "float4") return ActivationScheme::fp4;
  refuse(group, fmt::format("{} activations", kind));
}

Scheme read_compressed_scheme(const Config& group) {
  const Config weights = group.child("weights");
  const std::string kind = number_kind(weights);
  const double group_size = weights.number("group_size", -1);
  const std::string strategy = weights.text("strategy", group_size > 0 ? "group" : "channel");
  const bool whole_rows = strategy == "tensor" || strategy == "channel";
  Scheme scheme{.layout = Layout::integer,
                .bits = weights.size("num_bits", 8),
                .symmetric = weights.flag("symmetric", true),
                .activations = read_activations(group)};
  if ((kind == "int4" || kind == "int8") && (whole_rows || strategy == "group")) {
    scheme.group = whole_rows ? 0 : read_group(weights, "group_size", 0);
  } else if (kind == "float8" && scheme.symmetric && (whole_rows || strategy == "block")) {
    scheme.layout = Layout::fp8;
    if (!whole_rows) read_block(weights, "block_structure", scheme);
  } else if (kind == "float4" && scheme.symmetric && (group_size == 16 || group_size == 32)) {
    scheme.layout = group_size == 16 ? Layout::nvfp4 : Layout::mxfp4;
    scheme.group = static_cast<int>(group_size);
  } else {
    refuse(group, fmt::format("{}{} weights with scales by {}", scheme.symmetric ? "" : "asymmetric ", kind, strategy));
  }
  return scheme;
}

void check_compressed_format(const Config& config) {
  const std::string format = config.text("format", "mixed-precision");
  for (const char* known : {"dense", "int-quantized", "float-quantized", "naive-quantized", "pack-quantized",
                            "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision"}) {
    if (format == known) return;
  }
  refuse(config, fmt::format("the compressed-tensors format '{}'", format));
}

void read_compressed_tensors(const Config& config, Quantization& result) {
  check_compressed_format(config);
  if (const std::string format = config.child("sparsity_config").text("format", "dense"); format != "dense") {
    refuse(config, fmt::format("the sparse format '{}'", format));
  }
  if (!config.child("transform_config").json().empty()) refuse(config, "weight transforms (transform_config)");
  const auto pattern_of = [&config](const std::string& target) {
    return target.starts_with("re:") ? regular_expression(target.substr(3), config.origin()) : exact_name(target);
  };
  // A module's own name counts before an expression, and that before its class.
  std::vector<Quantization::Rule> by_expression;
  std::vector<Quantization::Rule> by_class;
  const Config groups = config.child("config_groups");
  for (const auto& [name, unused] : groups.json().items()) {
    const Config group = groups.child(name);
    if (!group.has("weights")) continue;
    check_compressed_format(group);
    const Scheme scheme = read_compressed_scheme(group);
    for (const std::string& target : group.texts("targets")) {
      if (target == "Linear") {
        by_class.push_back({any_module, scheme});
      } else if (target == "Embedding") {
        by_class.insert(by_class.begin(), {name_parts("embed_tokens"), scheme});
      } else {
        (target.starts_with("re:") ? by_expression : result.rules).push_back({pattern_of(target), scheme});
      }
    }
  }
  for (const auto* rules : {&by_expression, &by_class}) {
    result.rules.insert(result.rules.end(), rules->begin(), rules->end());
  }
  for (const std::string& target : config.texts("ignore")) result.ignored.push_back(pattern_of(target));
  result.names = {"compressed-tensors", "compressed_tensors"};
}

Quantization read_method(const std::string& method, const Config& config) {
  using Reader = void (*)(const Config&, Quantization&);
  constexpr std::pair<std::string_view, Reader> kReaders[] = {{"gptq", read_gptq},
                                                              {"awq", read_awq},
                                                              {"fp8", read_fp8},
                                                              {"fbgemm_fp8", read_fp8},
                                                              {"modelopt", read_modelopt},
                                                              {"mxfp4", read_mxfp4},
                                                              {"compressed-tensors", read_compressed_tensors}};
  for (const auto& [name, reader] : kReaders) {
    if (name != method) continue;
    Quantization result{.method = method, .settings = dump_json(config.json())};
    reader(config, result);
    ignore_listed(config, "modules_to_not_convert", result);
    return result;
  }
  refuse(config, fmt::format("the quantisation method '{}'", method));
}

std::vector<std::string> names_in_config(const Quantization& quantization, const std::string& module) {
  std::vector<std::string> names = spellings_of(module);
  if (quantization.makers_name == nullptr) return names;
  for (std::string& name : spellings_of(quantization.makers_name(module))) names.push_back(std::move(name));
  return names;
}

}  // namespace

Encoding encoding_of(const Scheme& scheme, const std::string& name, int64_t columns, DType scale_type) {
  const bool fp4 = scheme.layout == Layout::nvfp4 || scheme.layout == Layout::mxfp4;
  const bool whole_rows = !fp4 && (scheme.group == 0 || (scheme.group >= columns && scheme.layout != Layout::fp8));
  // A row may end in a short group. Smaller blocks that repeat each scale then describe it exactly.
  const int block = whole_rows ? 0 : static_cast<int>(std::gcd(int64_t{scheme.group}, columns));
  if (fp4 ? block != scheme.group : block % kGroupMultiple != 0) {
    fail(ErrorKind::unsupported, "{} has rows of {}, which Quire cannot cut into groups of {}", name, columns,
         scheme.group);
  }
  if (scheme.layout == Layout::nvfp4) return encodings::nvfp4(scheme.activations);
  if (scheme.layout == Layout::mxfp4) return encodings::mxfp4(scheme.activations);
  if (scheme.layout == Layout::fp8) return encodings::fp8(scheme.activations, block, scheme.group_rows);
  if (whole_rows && !scheme.symmetric) {
    return encodings::integer(scheme.bits, static_cast<int>(columns), DType::f32, true, scheme.activations);
  }
  return encodings::integer(scheme.bits, block, scale_type, !scheme.symmetric, scheme.activations);
}

const Scheme* Quantization::scheme_for(const std::string& module) const {
  const std::vector<std::string> names = rules.empty() ? std::vector<std::string>() : names_in_config(*this, module);
  for (const std::string& name : names) {
    if (const auto found = named.find(name); found != named.end()) return &rules[found->second].scheme;
  }
  for (const Rule& rule : rules) {
    if (std::ranges::any_of(names, std::cref(rule.pattern))) return &rule.scheme;
  }
  return nullptr;
}

bool Quantization::ignores(const std::string& module) const {
  const std::vector<std::string> names = names_in_config(*this, module);
  return std::ranges::any_of(ignored, [&](const Pattern& one) { return std::ranges::any_of(names, std::cref(one)); });
}

Quantization read_quantization(const Config& config, const std::filesystem::path& folder) {
  const Config inside = config.child(config.has("quantization_config") ? "quantization_config" : "compression_config");
  if (inside.has("quant_method")) return read_method(lower_case(inside.text("quant_method")), inside);
  constexpr std::pair<const char*, const char*> kSideFiles[] = {
      {"hf_quant_config.json", "modelopt"}, {"quantize_config.json", "gptq"}, {"quant_config.json", "awq"}};
  for (const auto& [file, method] : kSideFiles) {
    const Config side = read_optional_config(folder / file);
    if (!side.json().empty()) return read_method(lower_case(side.text("quant_method", method)), side);
  }
  if (inside.has("quant_algo")) return read_method("modelopt", inside);
  if (config.has("quantization")) refuse(config, "MLX's quantisation (the key 'quantization')");
  if (!inside.json().empty()) fail("{}: 'quant_method' is missing", inside.origin());
  return {};
}

}  // namespace quire::safetensors
