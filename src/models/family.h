#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "models/blocks/rope.h"
#include "models/towers/tower.h"
#include "program/builder.h"

namespace quire {

// An architecture that holds a family's text model beside towers for images or audio.
struct Multimodal {
  std::string_view architecture;
  std::string_view defaults = "{}";  // Laid over the family's.
  std::string_view fixed = "{}";     // What its text model does whatever the config says.
  TowerFunction vision = nullptr;    // Null where Quire lacks it, as is the next.
  TowerFunction audio = nullptr;
  std::string_view text_type;  // Its text model's `model_type`, where the architecture may hold several.
};

struct Family {
  std::string_view architecture;  // As config.json spells it. The same stem with another usual ending is accepted too.
  std::vector<std::string_view> other_stems;
  Value (*record)(Builder& builder, const Config& config) = nullptr;
  // A JSON object of what the family's config means by leaving a key out. Null in a config is not left out.
  // The main sizes have no defaults, and so must be given.
  std::string_view defaults = "{}";
  std::vector<Multimodal> multimodal;
  // Parts of the names of tensors that published checkpoints hold but that play no part.
  std::vector<std::string_view> ignored_tensors;
  std::string_view context_key = "max_position_embeddings";
  bool is_encoder = false;
  // Set for an encoder-decoder, whose decoder `record` gives; see program/source.h.
  void (*record_encoder)(Builder& builder, const Config& config) = nullptr;
};

std::span<const Family> families();

// Fails on an unknown architecture.
const Family& family_of(const Config& config, const Plugins& plugins = {});
const Family& family_of(const Checkpoint& checkpoint);

Config with_defaults(const Config& config, const Family& family);

// Fails where Quire lacks the architecture, a setting or the quantisation. It takes a checkpoint with dummy weights,
// and so needs only the config.
void check_supported(Checkpoint& without_weights);

// Whether the name is in a multimodal checkpoint's part for images or audio.
bool is_of_other_tower(std::string_view name);

struct RecordedModel {
  std::string_view architecture;
  Program program;
  ContextLengths context;
  int vocabulary = 0;
  std::vector<Tower> towers;
  std::optional<Program> without_towers;  // Set where there are any.
};

// Runs the checkpoint's family, and `with_towers` its towers. Fails on a tensor that the family does not use. Towers
// that cannot be recorded are left out with a warning, since the model serves text without them.
RecordedModel record_model(Checkpoint& checkpoint, const Numerics& numerics, bool with_towers = false);

}  // namespace quire
