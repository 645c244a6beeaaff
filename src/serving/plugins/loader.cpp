#include "serving/plugins/loader.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "base/files.h"
#include "base/sha256.h"
#include "serving/plugins/plugin.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

struct LoadedPlugin {
  std::string digest;
  std::optional<Plugin> plugin;  // Unset until it has been filled and checked.
};

// The system's loader would crash on a file that is cut short. A linker writes the table of sections last.
void check_whole(const std::string& name, std::string_view bytes) {
  ElfW(Ehdr) header{};
  if (bytes.size() < sizeof header || !bytes.starts_with(ELFMAG)) fail("{} is not a shared library", name);
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.e_shoff > bytes.size() || size_t{header.e_shnum} * header.e_shentsize > bytes.size() - header.e_shoff) {
    fail("{} is cut short; copy it again", name);
  }
}

void check_interface(const std::string& name, std::string_view bytes) {
  const std::string_view own = plugin_interface();
  const size_t label = own.find(' ') + 1;
  const size_t at = bytes.find(own.substr(0, label));
  if (at == std::string_view::npos) fail("{} is not a plugin of Quire's: it has no QUIRE_PLUGIN", name);
  const std::string_view theirs = bytes.substr(at, bytes.find('\0', at) - at);
  if (theirs == own) return;
  fail(ErrorKind::unsupported, "{} was built for Quire {:.80}, but this is Quire {}; build it again against this one",
       name, theirs.substr(label), own.substr(label));
}

void check_records(const std::string& name, const Plugin& plugin) {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds) fail("{} has {}", name, what);
  };
  for (const Family& family : plugin.families) {
    require(!family.architecture.empty() && family.record != nullptr, "a family without `architecture` or `record`");
  }
  for (const ToolDialect& dialect : plugin.tool_dialects) {
    require(!dialect.names.empty() && !dialect.forms.empty(), "a tool dialect without `names` or `forms`");
    for (const CallForm& form : dialect.forms) {
      require(form.unmarked || !form.open.empty() || !form.head.empty(), "a form of call without `open` or `head`");
      require(form.codec != Codec::tagged || (!dialect.key.empty() && !dialect.value_end.empty()),
              "a tagged form of call in a dialect without `key` or `value_end`");
    }
  }
  for (const ReasoningFormat& format : plugin.reasoning_formats) {
    require(!format.names.empty() && !format.opens.empty() && !format.closes.empty(),
            "a reasoning format without `names`, `opens` or `closes`");
  }
  for (const NamedRule& rule : plugin.logits_rules) {
    require(!rule.name.empty() && rule.start, "a logits rule without `name` or `start`");
  }
}

Plugin open_plugin(const std::string& name, const fs::path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{} does not load: {}", name, dlerror());
  const auto entry = reinterpret_cast<PluginEntry>(dlsym(library, "quire_open_plugin"));
  if (entry == nullptr) fail("{} is not a plugin of Quire's: it has no QUIRE_PLUGIN", name);
  Plugin plugin;
  try {
    entry(log_line, plugin);
  } catch (const std::exception& error) {
    fail("{} failed to start: {}", name, error.what());
  }
  check_records(name, plugin);
  return plugin;
}

template <typename Record>
void add_records(const std::vector<Record>& records, std::vector<const Record*>& to) {
  for (const Record& record : records) to.push_back(&record);
}

}  // namespace

void load_plugin(const fs::path& file, Plugins& plugins) {
  const std::string name = file.string();
  // A bare name would be looked for on the system's library path.
  std::error_code error;
  const fs::path path = fs::canonical(file, error);
  if (error) fail(ErrorKind::not_found, "cannot open {}: {}", name, error.message());
  if (!fs::is_regular_file(path, error)) fail("{} is not a file; a MODEL goes before --plugin", name);
  const MappedFile mapped(path);
  const std::string_view bytes(reinterpret_cast<const char*>(mapped.bytes().data()), mapped.bytes().size());
  check_whole(name, bytes);
  check_interface(name, bytes);
  const std::string digest = to_hex(Sha256().update(bytes).finish());

  // Engines may use a plugin until the process ends.
  static std::mutex mutex;
  static auto& all = *new std::map<fs::path, LoadedPlugin>;
  const std::scoped_lock lock(mutex);
  LoadedPlugin& loaded = all.try_emplace(path, LoadedPlugin{.digest = digest}).first->second;
  // The system's loader would give the old code under the new digest.
  if (loaded.digest != digest) {
    fail("{} has changed since this process loaded it; start the process again, or give the new file another name",
         name);
  }
  if (!loaded.plugin) loaded.plugin = open_plugin(name, path);
  if (plugins.identity.find(digest) != std::string::npos) return;
  log_info("plugin: {} (SHA-256 {:.16})", name, digest);
  add_records(loaded.plugin->families, plugins.families);
  add_records(loaded.plugin->tool_dialects, plugins.tool_dialects);
  add_records(loaded.plugin->reasoning_formats, plugins.reasoning_formats);
  add_records(loaded.plugin->logits_rules, plugins.logits_rules);
  plugins.identity += fmt::format("plugin {};", digest);
}

}  // namespace quire
