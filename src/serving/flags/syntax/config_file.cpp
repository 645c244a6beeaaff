#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "serving/flags/syntax/flag_syntax.h"

namespace quire {
namespace {

// YAML 1.1's words, as vLLM's parser reads them. A quoted scalar is never one.
std::optional<bool> as_boolean(const YAML::Node& node) {
  bool value = false;
  const bool is_word = node.IsScalar() && node.Tag() != "!" && node.Scalar().size() > 1;
  return is_word && YAML::convert<bool>::decode(node, value) ? std::optional(value) : std::nullopt;
}

Json to_json(const YAML::Node& node, int depth = 0) {
  // An alias may point at its own ancestor.
  if (depth > kMaxJsonDepth) fail("it is nested more than {} deep", kMaxJsonDepth);
  if (const std::optional<bool> flag = as_boolean(node)) return *flag;
  if (node.IsScalar()) return node.Tag() == "!" ? Json(node.Scalar()) : json_or_text(node.Scalar());
  Json json = node.IsMap() ? Json::object() : node.IsSequence() ? Json::array() : Json();
  for (const auto& entry : node) {
    if (node.IsMap()) {
      json[entry.first.Scalar()] = to_json(entry.second, depth + 1);
    } else {
      json.push_back(to_json(entry, depth + 1));
    }
  }
  return json;
}

Setting read_setting(const Flags& flags, const std::string& key, const YAML::Node& node) {
  const auto [flag, negated] = resolve_flag(flags, "--" + with_dashes(key));

  Setting setting{flag};
  if (flag->refuses_blank && (node.IsNull() || (node.IsSequence() && node.size() == 0))) {
    fail("{} is blank; give it a value, or remove the line", key);
  }
  if (node.IsNull()) return setting;
  if (flag->kind == Flag::Kind::toggle) {
    const std::optional<bool> value = as_boolean(node);
    if (!value) fail("{} must be true or false", key);
    setting.values = {*value != negated ? "true" : "false"};
  } else if (flag->kind == Flag::Kind::list && node.IsSequence()) {
    for (const YAML::Node& item : node) {
      if (item.IsNull()) fail("an item of {} is blank; give it a value, or remove it", key);
      setting.values.push_back(item.IsScalar() ? item.Scalar() : dump_json(to_json(item)));
    }
  } else if (node.IsScalar()) {
    setting.values = {node.Scalar()};
  } else {
    if (flag->kind != Flag::Kind::json) fail("{} must be one value, not a list or a map", key);
    setting.values = {dump_json(to_json(node))};
  }
  return setting;
}

}  // namespace

Json parse_yaml(const std::string& text) { return to_json(YAML::Load(text)); }

std::vector<Setting> read_settings(const Flags& flags, const std::string& text) {
  std::vector<YAML::Node> documents = YAML::LoadAll(text);
  while (!documents.empty() && documents.back().IsNull()) documents.pop_back();
  if (documents.empty()) return {};
  if (documents.size() > 1) fail("it has more than one document");
  if (!documents.front().IsMap()) fail("it must be a map from flags' names to their values");
  std::vector<Setting> settings;
  for (const auto& entry : documents.front()) {
    Setting setting = read_setting(flags, entry.first.Scalar(), entry.second);
    if (std::ranges::count(settings, setting.flag, &Setting::flag) > 0) fail("{} is set twice", entry.first.Scalar());
    settings.push_back(std::move(setting));
  }
  return settings;
}

std::vector<Setting> read_config_file(const Flags& flags, const std::filesystem::path& path) {
  std::string text = read_file(path);
  // YAML lets a lone CR end a line. yaml-cpp does not, and would take a file that opens with a comment for empty.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  try {
    return read_settings(flags, text);
  } catch (const std::runtime_error& error) {
    fail("--config {}: {}", path.string(), error.what());
  }
}

}  // namespace quire
