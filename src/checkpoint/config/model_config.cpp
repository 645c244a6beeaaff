#include "checkpoint/config/model_config.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace quire {
namespace {

// Older configs keep these beside the RoPE scaling object, and newer ones inside it.
constexpr const char* kSharedRopeKeys[] = {"rope_theta", "partial_rotary_factor"};

// These describe the whole checkpoint. A text config has them too, but often as null or as a placeholder.
constexpr std::string_view kOuterKeys[] = {"architectures", "id2label", "num_labels"};
constexpr std::string_view kEitherLevelKeys[] = {"dtype",        "torch_dtype",  "quantization_config",
                                                 "bos_token_id", "eos_token_id", "pad_token_id"};

// Null is lifted like any other value: it turns off what the family's default would turn on.
bool is_lifted(const Config& outer, const std::string& key, const Json& value) {
  if (std::ranges::count(kOuterKeys, key) > 0) return !outer.has(key);
  if (std::ranges::count(kEitherLevelKeys, key) > 0) return !value.is_null();
  // Either level may be the one that ties. A head that is stored is used even then.
  return key != "tie_word_embeddings" || value == true;
}

Json without_text_config(const Config& config) {
  Json lifted = config.json();
  for (const char* nest : {"thinker_config", "text_config", "transformer_layer_config"}) {
    if (!config.has(nest)) continue;
    lifted.erase(nest);
    const Config inner(std::make_shared<Json>(without_text_config(config.child(nest))), config.child(nest).origin());
    // The outer level's RoPE, in the other spelling, would otherwise be mixed with it.
    if (inner.has("rope_parameters") || inner.has("rope_scaling")) {
      for (const char* key : {"rope_parameters", "rope_scaling"}) lifted.erase(key);
    }
    for (const auto& [key, value] : inner.json().items()) {
      if (is_lifted(config, key, value)) lifted[key] = value;
    }
    if (config.has("eos_token_id") && inner.has("eos_token_id")) {
      std::vector<int64_t> ends = config.integers("eos_token_id");
      for (const int64_t id : inner.integers("eos_token_id")) {
        if (std::ranges::count(ends, id) == 0) ends.push_back(id);
      }
      lifted["eos_token_id"] = ends;
      lifted["text_eos_token_id"] = inner.integers("eos_token_id");  // Qwen4's arithmetic depends on it.
    }
  }
  return lifted;
}

bool is_per_layer_type(const Json& rope) {
  for (const Json& value : rope) {
    if (value.is_object()) return true;
  }
  return false;
}

void complete_rope(Json& rope, const Config& config) {
  const auto fill = [&rope](const char* key, const Json* value) {
    if (value != nullptr && find_member(rope, key) == nullptr) rope[key] = Json(*value);
  };
  // Where a config says nothing of the type, the family chooses it.
  const Json plain = "default";
  fill("rope_type", find_member(rope, "type"));
  if (!rope.empty()) fill("rope_type", &plain);
  rope.erase("type");
  for (const char* key : kSharedRopeKeys) fill(key, find_member(config.json(), key));
  if (const Json type = rope.value("rope_type", plain); type == "llama3" || type == "yarn" || type == "longrope") {
    constexpr const char* kOriginal = "original_max_position_embeddings";
    if (config.has(kOriginal)) rope[kOriginal] = *find_member(config.json(), kOriginal);
    // LongRoPE's family has a default of its own.
    if (!rope.contains("long_factor")) fill(kOriginal, find_member(config.json(), "max_position_embeddings"));
  }
}

Json respell(Json flat, const std::string& origin) {
  const Config config(std::make_shared<Json>(flat), origin);
  if (!config.has("dtype") && config.has("torch_dtype")) flat["dtype"] = config.text("torch_dtype");
  const Config scaling = config.child("rope_scaling");
  Json rope = scaling.json().empty() ? config.child("rope_parameters").json() : scaling.json();
  if (is_per_layer_type(rope)) {
    for (Json& entry : rope) {
      if (entry.is_object()) complete_rope(entry, config);
    }
  } else {
    complete_rope(rope, config);
  }
  flat["rope_parameters"] = std::move(rope);
  for (const char* key : {"torch_dtype", "rope_scaling", "rope_theta"}) flat.erase(key);
  return flat;
}

// Leaves `config` to be respelled. An override of the scaling keeps the base frequency, and the reverse.
void overlay(Json& config, const Json& overrides) {
  for (const char* key : kSharedRopeKeys) {
    if (const Json* value = find_member(config["rope_parameters"], key)) {
      config[key] = Json(*value);
      config["rope_parameters"].erase(key);
    }
  }
  if (overrides.contains("rope_scaling")) config.erase("rope_parameters");
  if (overrides.contains("torch_dtype")) config.erase("dtype");
  for (const auto& [key, value] : overrides.items()) config[key] = value;
}

}  // namespace

Config read_config(const std::filesystem::path& path) {
  return {std::make_shared<Json>(read_json_file(path)), path.string()};
}

Config read_optional_config(const std::filesystem::path& path) {
  if (std::filesystem::exists(path)) return read_config(path);
  return {std::make_shared<Json>(Json::object()), path.string()};
}

Config modern_config(const Config& stored, std::string_view overrides, DType dtype) {
  std::string origin = stored.origin();
  Json config = respell(without_text_config(stored), origin);
  if (!overrides.empty()) {
    constexpr const char* kFlag = "--hf-overrides";
    overlay(config, without_text_config({std::make_shared<Json>(parse_json(overrides, kFlag)), kFlag}));
    origin = fmt::format("{} with {}", origin, kFlag);
    config = respell(std::move(config), origin);
  }
  if (find_member(config, "dtype") == nullptr) config["dtype"] = name_of(dtype);
  return {std::make_shared<Json>(std::move(config)), origin};
}

DType config_dtype(const Config& config) {
  const std::string name = config.text("dtype");
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    if (name == name_of(type)) return type;
  }
  fail(ErrorKind::unsupported, "{}: the dtype '{}' is not float32, float16 or bfloat16", config.origin(), name);
}

}  // namespace quire
