#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

// The models that are on this machine's disks. Nothing here reaches the network.
namespace quire {

struct StoredModel {
  std::string name;            // "owner/repo" or "owner/repo:Q4_K_M" in the hub's cache; else the file's or folder's.
  std::filesystem::path path;  // A folder, or a GGUF model's first file.
  uint64_t bytes = 0;          // Of its weights.
  int64_t modified = 0;        // In seconds since 1970.

  bool is_gguf() const { return path.extension() == ".gguf"; }
};

// Those whose weights are all in the hub's cache, at the branch `main`. Each list is sorted by name.
std::vector<StoredModel> cached_models(const std::filesystem::path& download_dir);

// The GGUF files in `folder`, and the models in the folders directly inside it.
std::vector<StoredModel> models_in(const std::filesystem::path& folder);

// Removes a repository from the hub's cache or, where the name has a tag, that GGUF model alone. Returns the bytes that
// this freed.
uint64_t remove_cached_model(const std::string& name, const std::filesystem::path& download_dir);

}  // namespace quire
