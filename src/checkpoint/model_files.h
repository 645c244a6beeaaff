#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

// Which files make up a model. A local folder and a hub repository are both lists of relative names here.
namespace quire {

// The names in `folder`, sorted.
std::vector<std::string> list_folder(const std::filesystem::path& folder);

// True for a relative path that cannot leave the folder that it is joined to.
bool stays_inside(const std::string& name);

// True where there are GGUF files and no safetensors checkpoint.
bool holds_only_gguf(const std::vector<std::string>& names);

// "m-00001-of-00002.gguf" and "m-00002-of-00002.gguf", given either. An unsplit file's name gives itself.
std::vector<std::string> gguf_shards(const std::string& name);

// "m" for "m.gguf", and for each of its shards.
std::string gguf_stem(const std::string& name);

// The first file of each GGUF model, sorted.
std::vector<std::string> gguf_models(const std::vector<std::string>& names);

// The shards of the one GGUF model whose name ends in `tag`, in any case. An empty tag matches every model.
std::vector<std::string> choose_gguf(const std::vector<std::string>& names, const std::string& tag,
                                     const std::string& origin);

// Whose config, weights and tokenizer are read. transformers' files win unless `options` or their absence say
// otherwise.
struct Formats {
  bool mistral_config = false;
  bool mistral_weights = false;
  FileFormat tokenizer = FileFormat::automatic;
};
Formats choose_formats(const std::vector<std::string>& names, const CheckpointOptions& options);

bool is_tekken(const std::string& name);
// 3 for "tokenizer.model.v3", and 0 for a name with no such ending.
int mistral_version(const std::string& name);
// The tokenizer's main file. Where there is none, this is the one that would be usual.
std::string choose_tokenizer(const std::vector<std::string>& names, FileFormat format);

struct SafetensorsFiles {
  std::vector<std::string> names;
  std::map<std::string, std::string> file_of_tensor;  // Empty without an index.
};

// `locate` gives the local path of one of `names`; it is called for the index alone.
SafetensorsFiles choose_safetensors(const std::vector<std::string>& names, bool mistral, const std::string& origin,
                                    const std::function<std::filesystem::path(const std::string&)>& locate);

}  // namespace quire
