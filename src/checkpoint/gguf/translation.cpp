#include "checkpoint/gguf/translation.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace quire::gguf {
namespace {

constexpr std::pair<std::string_view, const char*> kSamplingKeys[] = {
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
};

// Keys that change no arithmetic, and keys that change none at the given value.
constexpr std::string_view kDescriptiveKeys[] = {"vocab_size", "tensor_data_layout", "rope.scaling.finetuned",
                                                 "rope.scaling.original_context_length"};
constexpr std::pair<std::string_view, int> kNeutralValues[] = {
    {"expert_count", 0},
    {"expert_used_count", 0},
    {"expert_group_count", 0},
    {"expert_group_used_count", 0},
    {"attention.causal", 1},
    {"attention.clamp_kqv", 0},
    {"attention.max_alibi_bias", 0},
    {"attention.sliding_window", 0},
    {"rope.scaling.attn_factor", 1},
    {"rope.scaling.yarn_ext_factor", 1},
};

Json as_number(const Json& value) { return value.is_boolean() ? Json(value.get<bool>() ? 1 : 0) : value; }

void translate_special_tokens(const Config& metadata, Json& config) {
  if (const auto bos = metadata.integers("tokenizer.ggml.bos_token_id"); !bos.empty()) config["bos_token_id"] = bos[0];
  std::vector<int64_t> ends;
  for (const char* kind : {"eos", "eot", "eom"}) {
    for (const int64_t id : metadata.integers(fmt::format("tokenizer.ggml.{}_token_id", kind))) {
      if (std::ranges::count(ends, id) == 0) ends.push_back(id);
    }
  }
  if (!ends.empty()) config["eos_token_id"] = ends;
}

}  // namespace

Translation::Translation(const Config& metadata, std::string_view architecture, TensorStore& store)
    : metadata_(metadata),
      prefix_(std::string(architecture) + "."),
      store_(store),
      config_(std::make_shared<Json>(Json::object())) {
  for (const std::string_view key : kDescriptiveKeys) use(key);
}

const std::string& Translation::use(std::string_view key) { return *read_.insert(prefix_ + std::string(key)).first; }

bool Translation::has(std::string_view key) const { return metadata_.has(prefix_ + std::string(key)); }

bool Translation::has_list(std::string_view key) const {
  return has(key) && metadata_.json()[prefix_ + std::string(key)].is_array();
}

int Translation::size(std::string_view key, std::optional<int> otherwise) {
  return metadata_.size(use(key), otherwise);
}

int Translation::count(std::string_view key) { return number(key, 0) == 0 ? 0 : size(key); }

double Translation::number(std::string_view key, std::optional<double> otherwise) {
  return metadata_.number(use(key), otherwise);
}

bool Translation::flag(std::string_view key, bool otherwise) { return metadata_.flag(use(key), otherwise); }

std::string Translation::text(std::string_view key, std::string_view otherwise) {
  return metadata_.text(use(key), otherwise);
}

std::vector<int> Translation::per_layer(std::string_view key) {
  if (!has_list(key)) return std::vector(layers(), size(key));
  const Json& list = metadata_.json()[use(key)];
  if (std::cmp_less(list.size(), layers())) refuse(key);
  std::vector<int> values(layers());
  for (size_t layer = 0; layer < values.size(); ++layer) {
    const Json value = as_number(list[layer]);
    if (!value.is_number_integer() || value < 0 || value > INT32_MAX) refuse(key);
    values[layer] = value.get<int>();
  }
  return values;
}

std::vector<float> Translation::layer_numbers(std::string_view key) {
  if (!has(key)) return {};
  if (!has_list(key)) return std::vector(layers() + 1, static_cast<float>(number(key)));
  std::vector<float> values;
  for (const Json& entry : metadata_.json()[use(key)]) {
    if (!as_number(entry).is_number()) refuse(key);
    values.push_back(as_number(entry).get<float>());
  }
  if (std::cmp_less(values.size(), layers())) refuse(key);
  return values;
}

void Translation::require(std::string_view key, int value) {
  const Json* held = find_member(metadata_.json(), use(key));
  if (held != nullptr && as_number(*held) != value) refuse(key);
}

void Translation::refuse(std::string_view key) {
  const Json* value = find_member(metadata_.json(), use(key));
  if (value == nullptr) fail("{}: '{}' is missing", origin(), use(key));
  fail(ErrorKind::unsupported, "{}: Quire does not support '{:.200}' = {:.80}", origin(), use(key), dump_json(*value));
}

int Translation::layers() {
  constexpr int kMostLayers = 1 << 12;
  const int own = size("block_count") - count("nextn_predict_layers");
  if (own <= 0 || own > kMostLayers) refuse("block_count");
  return own;
}

bool Translation::layers_have(std::string_view name) {
  for (int layer = layers() - (count("nextn_predict_layers") > 0 ? 0 : 1); layer >= 0; --layer) {
    if (has_tensor(fmt::format("blk.{}.{}", layer, name))) return true;
  }
  return false;
}

int Translation::rows_of(const std::string& name) const {
  const StoredTensor* tensor = store_.find(name);
  if (tensor == nullptr) fail("tensor {} is missing from {}", name, origin());
  if (tensor->shape.front() > INT32_MAX) fail("{} has {} rows", tensor->describe(), tensor->shape.front());
  return static_cast<int>(tensor->shape.front());
}

void Translation::set(std::string_view path, const Setting& value) {
  Json* object = config_.get();
  for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    object = &(*object)[std::string(path.substr(0, slash))];
    path.remove_prefix(slash + 1);
  }
  (*object)[std::string(path)] = std::visit([](const auto& held) { return Json(held); }, value);
}

Config Translation::finish() {
  if (constexpr std::string_view kModes[] = {"", "mean", "cls", "lasttoken"};
      !read_.contains(prefix_ + "pooling_type")) {
    const int mode = count("pooling_type");
    if (mode >= std::ssize(kModes)) refuse("pooling_type");
    if (mode != 0) set("pooling_mode", kModes[mode]);
  }
  for (const auto& [name, value] : metadata_.json().items()) {
    if (!name.starts_with(prefix_) || read_.contains(name)) continue;
    const std::string key = name.substr(prefix_.size());
    const Json held = as_number(value);
    const auto is_neutral = [&](const auto& neutral) { return neutral.first == key && held == neutral.second; };
    if (std::ranges::none_of(kNeutralValues, is_neutral)) refuse(key);
  }
  if (!config_->contains("vocab_size")) set("vocab_size", rows_of("token_embd.weight"));
  set("tie_word_embeddings", !has_tensor("output.weight"));
  translate_special_tokens(metadata_, *config_);
  return {config_, origin()};
}

Config translate_generation_config(const Config& metadata) {
  Json config = Json::object();
  for (const auto& [from, to] : kSamplingKeys) {
    if (const Json* value = find_member(metadata.json(), from)) config[to] = *value;
  }
  return {std::make_shared<Json>(std::move(config)), metadata.origin()};
}

}  // namespace quire::gguf
