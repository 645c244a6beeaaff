#include "serving/model/adapter_registry.h"

#include <algorithm>
#include <filesystem>

#include "base/log.h"
#include "checkpoint/hub/hub.h"
#include "engine/adapters/adapter_reader.h"
#include "serving/input/field.h"
#include "serving/input/request_error.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

std::pair<std::string, std::string> parse_module(const std::string& text) {
  if (text.starts_with('{')) {
    Body entry(Field::parse(text, "a value of --lora-modules", "--lora-modules"));
    std::pair<std::string, std::string> module;
    module.first = entry.take("name").required().text();
    module.second = entry.take("path").required().text();
    entry.take("base_model_name").text();  // There is one base model.
    for (const std::string& name : entry.ignored()) fail("--lora-modules has `{}`, which is not supported", name);
    return module;
  }
  const size_t equals = text.find('=');
  if (equals == std::string::npos) fail("--lora-modules has '{}', which is neither NAME=PATH nor a JSON object", text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Adapter find_and_read(const std::string& path, const ModelOptions& options, const AdapterSpace& space) {
  try {
    const fs::path& downloads = options.checkpoint.download_dir;
    return read_adapter(fs::exists(path) ? fs::path(path) : fetch_adapter_from_hub(path, downloads), space);
  } catch (const fs::filesystem_error& error) {
    fail("cannot open {}: {}", path, error.code().message());
  }
}

}  // namespace

AdapterRegistry::AdapterRegistry(const ModelOptions& options, const EngineInfo& info) : options_(options), info_(info) {
  for (const std::string& text : options.lora_modules) {
    const auto [name, path] = parse_module(text);
    load(name, path, false);
  }
}

std::vector<std::string> AdapterRegistry::check_options(const ModelOptions& options) {
  if (!options.engine.enable_lora && !options.lora_modules.empty()) fail("--lora-modules needs --enable-lora");
  if (!options.engine.enable_lora && options.allow_runtime_lora_updating) {
    fail("--allow-runtime-lora-updating needs --enable-lora");
  }
  std::vector<std::string> names;
  names.reserve(options.lora_modules.size());
  for (const std::string& text : options.lora_modules) names.push_back(parse_module(text).first);
  return names;
}

void AdapterRegistry::load(const std::string& name, const std::string& path, bool may_replace) {
  // vllm:lora_requests_info lists names with commas between them.
  if (name.empty() || name.find(',') != std::string::npos) {
    fail("an adapter's name must not be empty or hold a comma, as '{}' does", name);
  }
  if (path.empty() || path.find('\0') != std::string::npos) fail("the adapter {} has no valid path", name);
  if (std::ranges::count(options_.served_model_names, name) > 0) fail("{} is the name of the base model", name);
  const std::scoped_lock loading(loading_);
  if (!may_replace && find(name)) fail("the adapter {} has already been loaded", name);

  const auto adapter = std::make_shared<Adapter>(find_and_read(path, options_, *info_.adapters));
  adapter->name = name;
  adapter->path = path;
  log_info("loaded the adapter {} from {} ({})", name, path, format_bytes(adapter->image.size()));
  const std::scoped_lock lock(mutex_);
  adapters_[name] = adapter;
}

bool AdapterRegistry::unload(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return adapters_.erase(name) > 0;
}

std::shared_ptr<const Adapter> AdapterRegistry::find(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = adapters_.find(name);
  return found == adapters_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<const Adapter>> AdapterRegistry::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const Adapter>> all;
  all.reserve(adapters_.size());
  for (const auto& [name, adapter] : adapters_) all.push_back(adapter);
  return all;
}

std::string fingerprint_with(const std::string& base, const Adapter* adapter) {
  if (adapter == nullptr) return base;
  return fmt::format("{}-lora-{}", base, to_hex(std::span(adapter->digest).first(8)));
}

}  // namespace quire
