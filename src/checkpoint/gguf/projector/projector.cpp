#include "checkpoint/gguf/projector/projector.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf/projector/config.h"
#include "checkpoint/gguf/projector/importer.h"
#include "checkpoint/gguf/projector/sound.h"
#include "checkpoint/model_files.h"
#include "checkpoint/system.h"

namespace quire::gguf {
namespace {

namespace fs = std::filesystem;

// Pixtral's break token is text, which the model has.
bool is_of_vision(const std::string& name) {
  return (name.starts_with("v.") || name.starts_with("mm.")) && !is_of_sound(name) && name != "v.token_embd.img_break";
}

void add_file(Source& source, const fs::path& path, const Contents& contents) {
  TensorStore own(path.string());
  for (const StoredTensor& tensor : contents.tensors) own.add(tensor.name, tensor);
  source.config = with_projector(source.config, {source.gguf_metadata, source.store.origin()},
                                 {contents.metadata, path.string()}, own);
  const bool sees = source.config.has("vision_config");
  const bool hears = source.config.has("audio_config");
  // Qwen3-ASR's positions are worked out, though the converter stores a table too.
  const bool has_table = source.config.child("audio_config").has("max_source_positions");
  for (const auto& [name, tensor] : own.tensors()) {
    if (name == "a.position_embd.weight" && !has_table) continue;
    if ((sees && is_of_vision(name)) || (hears && is_of_sound(name))) source.store.add(name, tensor);
  }
  if (sees) source.importer = projector_importer(std::move(source.importer), source.config);
  if (hears) source.importer = sound_importer(std::move(source.importer), source.config);
  log_info("the tower for {} is in {}", sees && hears ? "images and audio" : sees ? "images" : "audio", path.string());
}

std::string name_in(const std::shared_ptr<const Json>& metadata) {
  return lower_case(Config(metadata, "a GGUF file").text("general.name", ""));
}

bool is_hub_snapshot(const fs::path& folder) { return folder.parent_path().filename() == "snapshots"; }

// A tower would fit any model of its family and width, and say nothing but nonsense to the wrong one. So in a folder of
// several models, it must have this one's name. A repository is of one model, and may keep each type in a subfolder.
void add_neighbour(Source& source, const fs::path& model) {
  fs::path folder = fs::absolute(model).parent_path();
  if (is_hub_snapshot(folder.parent_path())) folder = folder.parent_path();
  if (access(folder.c_str(), R_OK) != 0) return;
  const std::vector<std::string> names = list_folder(folder);
  const std::vector<std::string> projectors = projector_files(names);
  const auto files =
      std::ranges::count_if(names, [](const std::string& name) { return lower_case(name).ends_with(".gguf"); });
  const bool is_alone =
      is_hub_snapshot(folder) || files <= std::ssize(projectors) + std::ssize(gguf_shards(model.filename()));
  const std::string own_name = name_in(source.gguf_metadata);
  std::string obstacle;
  for (const std::string& name : projectors) {
    try {
      const Contents contents = read_model(folder / name, true);
      if (is_alone || (!own_name.empty() && name_in(contents.metadata) == own_name))
        return add_file(source, folder / name, contents);
      obstacle = fmt::format("{} has another general.name, so give it as --mmproj if it is this model's", name);
    } catch (const Error& error) {
      obstacle = error.what();
    }
  }
  if (!obstacle.empty()) log_warning("the model takes no images or audio: {}", obstacle);
}

}  // namespace

std::vector<std::string> projector_files(const std::vector<std::string>& names) {
  std::vector<std::string> files;
  std::ranges::copy_if(names, std::back_inserter(files), [](const std::string& name) {
    const std::string file = lower_case(fs::path(name).filename());
    return file.ends_with(".gguf") && !file.starts_with('.') && file.find("mmproj") != std::string::npos;
  });
  std::ranges::stable_sort(files, {}, [](const std::string& name) {
    constexpr std::string_view kBestFirst[] = {"bf16", "f16", "f32"};
    const auto is_named = [file = lower_case(name)](std::string_view type) {
      return file.find(type) != std::string::npos;
    };
    return std::ranges::find_if(kBestFirst, is_named) - std::begin(kBestFirst);
  });
  return files;
}

void add_projector(Source& source, const fs::path& model, const CheckpointOptions& options) {
  if (!options.mmproj) {
    if (!options.dummy_weights && can_have_projector(source.config)) add_neighbour(source, model);
  } else if (!options.mmproj->empty()) {
    add_file(source, *options.mmproj, read_model(*options.mmproj, !options.dummy_weights));
  }
}

}  // namespace quire::gguf
