#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/deepseek/weights.h"
#include "text/chat/built_in/deepseek_v32.h"
#include "text/chat/built_in/deepseek_v4.h"
#include "text/chat/built_in/kimi_k3.h"
#include "text/chat/built_in/rerank.h"
#include "text/chat/chat_template.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

const std::string& source_in(const Json* value, std::string_view where) {
  if (!value || !value->is_string()) fail("{}: a chat template and its name must be strings", where);
  return value->get_ref<const std::string&>();
}

// The key `chat_template` holds one template, a list of named ones, or a map of them.
TemplateSources read_json_templates(const fs::path& path) {
  const Json file = read_json_file(path);
  const Json* templates = find_member(file, "chat_template");
  const std::string where = path.string();
  TemplateSources sources;
  if (!templates) return sources;
  if (templates->is_array()) {
    for (const Json& entry : *templates) {
      sources[source_in(find_member(entry, "name"), where)] = source_in(find_member(entry, "template"), where);
    }
  } else if (templates->is_object()) {
    for (const auto& [name, source] : templates->get_ref<const Json::object_t&>())
      sources[name] = source_in(&source, where);
  } else if (!source_in(templates, where).empty()) {
    sources["default"] = source_in(templates, where);
  }
  return sources;
}

std::string read_template(const fs::path& path) {
  std::string source = read_file(path);
  if (source.find('{') == std::string::npos) fail("{} is not a chat template: it has no Jinja tag", path.string());
  // Blank lines after the last statement are an editor's. After text, they may be meant.
  const std::string_view body(source.data(), source.find_last_not_of(" \t\r\n") + 1);
  const std::string_view rest = std::string_view(source).substr(body.size());
  if (std::ranges::count(rest, '\n') < 2 || body.ends_with("-}}")) return source;
  if (body.ends_with("%}") || body.ends_with("#}")) return std::string(body);
  log_warning("{} ends with blank lines, which go into every prompt", path.string());
  return source;
}

// Some makers define their prompts in Python alone.
TemplateSources or_built_in(TemplateSources own, const Checkpoint& checkpoint) {
  const std::pair<std::string_view, std::string (*)()> built_in[] = {
      {"DeepseekV32ForCausalLM", deepseek_v32_template}, {"KimiK3ForConditionalGeneration", kimi_k3_template}};
  if (!own.empty()) return own;
  if (deepseek::is_v4(checkpoint.config())) return {{"default", deepseek_v4_template()}};
  for (const auto& [architecture, source] : built_in) {
    if (std::ranges::count(checkpoint.config().texts("architectures"), architecture) > 0) own["default"] = source();
  }
  return own;
}

}  // namespace

TemplateSources find_chat_templates(const fs::path& folder) {
  TemplateSources sources;
  if (fs::exists(folder / "chat_template.jinja")) sources["default"] = read_template(folder / "chat_template.jinja");
  if (const fs::path more = folder / "additional_chat_templates"; fs::is_directory(more)) {
    for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(more), {})) {
      if (path.extension() == ".jinja") sources[path.stem().string()] = read_template(path);
    }
  }
  for (const char* name : {"chat_template.json", "tokenizer_config.json"}) {
    if (sources.empty() && fs::exists(folder / name)) sources = read_json_templates(folder / name);
  }
  return sources;
}

TemplateSources find_chat_templates(const Checkpoint& checkpoint) {
  const Json* metadata = checkpoint.gguf_metadata();
  if (!metadata) return or_built_in(find_chat_templates(checkpoint.folder()), checkpoint);
  if (const Json* wording = find_member(*metadata, kRerankTemplateKey)) {
    return {{"default", rerank_template(source_in(wording, kRerankTemplateKey))}};
  }
  constexpr std::string_view kNamed = "tokenizer.chat_template.";
  TemplateSources sources;
  for (const auto& [key, value] : metadata->get_ref<const Json::object_t&>()) {
    if (key != "tokenizer.chat_template" && !key.starts_with(kNamed)) continue;
    const std::string& source = source_in(&value, key);
    if (!source.empty()) sources[key.starts_with(kNamed) ? key.substr(kNamed.size()) : "default"] = source;
  }
  return or_built_in(std::move(sources), checkpoint);
}

TemplateSources choose_chat_templates(const std::string& flag, TemplateSources own) {
  if (flag.empty()) return own;
  if (const auto named = own.find(flag); named != own.end()) return {{"default", named->second}};
  if (flag.find("{{") != std::string::npos || flag.find("{%") != std::string::npos) return {{"default", flag}};
  if (std::error_code error; !fs::exists(flag, error)) {
    fail(ErrorKind::not_found, "--chat-template: there is no file '{}', and it has no Jinja tag to be a template",
         flag);
  }
  if (!flag.ends_with(".json")) return {{"default", read_template(flag)}};
  TemplateSources sources = read_json_templates(flag);
  if (sources.empty()) fail("--chat-template: {} has no 'chat_template'", flag);
  return sources;
}

}  // namespace quire
