#include "checkpoint/hub/stored_models.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/hub/hub_name.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/model_files.h"
#include "checkpoint/system.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

using StoredModels = std::vector<StoredModel>;

// Leaves out a model that is incomplete, unreadable or being removed just now, so that it hides no other.
template <typename Look>
bool if_readable(const Look& look) {
  try {
    look();
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

// Relative to `folder`, and sorted.
std::vector<std::string> files_under(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) names.insert(entry.path().lexically_relative(folder));
  }
  return {names.begin(), names.end()};
}

StoredModel measured(std::string name, const fs::path& path, const fs::path& folder,
                     const std::vector<std::string>& weights) {
  StoredModel model{std::move(name), path};
  for (const std::string& file : weights) {
    model.bytes += fs::file_size(folder / file);
    const auto written = std::chrono::file_clock::to_sys(fs::last_write_time(folder / file));
    model.modified =
        std::max(model.modified, std::chrono::floor<std::chrono::seconds>(written).time_since_epoch().count());
  }
  return model;
}

// "Q4_K_M" for "model-Q4_K_M.gguf", unless that would name another of the files too.
std::string tag_of(const std::string& first_shard, const std::vector<std::string>& names) {
  const std::string stem = gguf_stem(first_shard);
  std::string tag = stem.substr(stem.find_last_of("-./") + 1);
  return !tag.empty() && if_readable([&] { choose_gguf(names, tag, {}); }) ? tag : first_shard;
}

// `names` are the files of `folder`. Its GGUF models are called "name:TAG", or with `may_omit_tag` a lone one "name".
void add_models(const std::string& name, const fs::path& folder, const std::vector<std::string>& names,
                bool may_omit_tag, StoredModels& models) {
  if_readable([&] {
    const Formats formats = choose_formats(names, {});
    if (!fs::exists(folder / (formats.mistral_config ? "params.json" : "config.json"))) return;
    const auto locate = [&](const std::string& file) { return folder / file; };
    models.push_back(
        measured(name, folder, folder, choose_safetensors(names, formats.mistral_weights, name, locate).names));
    may_omit_tag = false;
  });
  const std::vector<std::string> files = gguf_models(names);
  for (const std::string& file : files) {
    const std::string whole_name = may_omit_tag && files.size() == 1 ? name : name + ":" + tag_of(file, names);
    if_readable([&] { models.push_back(measured(whole_name, folder / file, folder, gguf_shards(file))); });
  }
}

StoredModels sorted(StoredModels models) {
  std::ranges::sort(models, {}, &StoredModel::name);
  return models;
}

uint64_t bytes_under(const fs::path& folder) {
  uint64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_symlink() && entry.is_regular_file()) bytes += entry.file_size();
  }
  return bytes;
}

// Removes the model from every snapshot, and then its blobs unless another file is the same.
void remove_gguf(const fs::path& repository, const hub::Name& name) {
  const fs::path snapshots = repository / "snapshots";
  std::set<std::string> names;
  for (const fs::directory_entry& snapshot : fs::directory_iterator(snapshots)) {
    for (std::string& file : files_under(snapshot)) names.insert(std::move(file));
  }
  const std::vector<std::string> shards =
      choose_gguf({names.begin(), names.end()}, name.tag, "the cache of " + name.id());

  std::set<fs::path> blobs;
  for (const fs::directory_entry& snapshot : fs::directory_iterator(snapshots)) {
    for (const std::string& shard : shards) {
      blobs.insert(fs::weakly_canonical(snapshot.path() / shard));
      fs::remove(snapshot.path() / shard);
    }
  }
  for (const std::string& file : files_under(snapshots)) blobs.erase(fs::canonical(snapshots / file));
  for (const fs::path& blob : blobs) {
    if (blob.parent_path() == fs::weakly_canonical(repository / "blobs")) fs::remove(blob);
  }
}

}  // namespace

StoredModels cached_models(const fs::path& download_dir) {
  const fs::path cache = hub::cache_folder(download_dir);
  StoredModels models;
  if (!fs::is_directory(cache)) return models;
  for (const std::string& folder : list_folder(cache)) {
    const size_t start = hub::Name::kFolderPrefix.size();
    const size_t dashes = folder.find("--", start);
    if (!folder.starts_with(hub::Name::kFolderPrefix) || dashes == std::string::npos) continue;
    if_readable([&] {
      const std::string commit = trimmed(read_file(cache / folder / "refs" / "main"));
      if (!is_hex(commit, 40)) return;
      const fs::path snapshot = cache / folder / "snapshots" / commit;
      add_models(folder.substr(start, dashes - start) + "/" + folder.substr(dashes + 2), snapshot,
                 files_under(snapshot), false, models);
    });
  }
  return sorted(std::move(models));
}

StoredModels models_in(const fs::path& folder) {
  const std::vector<std::string> names = list_folder(folder);
  StoredModels models;
  for (const std::string& file : gguf_models(names)) {
    if_readable([&] { models.push_back(measured(gguf_stem(file), folder / file, folder, gguf_shards(file))); });
  }
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    if_readable([&] { add_models(name, folder / name, list_folder(folder / name), true, models); });
  }
  return sorted(std::move(models));
}

uint64_t remove_cached_model(const std::string& name, const fs::path& download_dir) {
  const hub::Name parsed = hub::parse_name(name);
  const fs::path repository = hub::cache_folder(download_dir) / parsed.folder();
  if (!fs::is_directory(repository)) {
    fail(ErrorKind::not_found, "{} is not in {}; `quire list` shows what is", parsed.id(),
         repository.parent_path().string());
  }
  if (name.ends_with(':')) fail("{} has a colon but no tag; leave the colon out to remove the whole repository", name);
  if (!parsed.revision.empty() && parsed.tag.empty()) {
    fail("{} names a part of a repository; give {} for all of it, or a name from `quire list`", name, parsed.id());
  }
  const uint64_t before = bytes_under(repository);
  if (parsed.tag.empty()) {
    fs::remove_all(repository);
    return before;
  }
  remove_gguf(repository, parsed);
  return before - bytes_under(repository);
}

}  // namespace quire
