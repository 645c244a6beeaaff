#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "program/builder.h"

namespace quire {

struct Family {
  std::string_view architecture;  // As config.json's `architectures` spells it.
  Value (*record)(Builder& builder, const Config& config) = nullptr;
  std::string_view context_key = "max_position_embeddings";
  // Endings of the names of tensors that published checkpoints hold but that play no part.
  std::vector<std::string_view> ignored_tensors;
};

std::span<const Family> families();

struct RecordedModel {
  std::string_view architecture;
  Program program;
  int context_length = 0;  // The config's.
};

// Runs the checkpoint's family once. Fails on an unknown architecture, and on a tensor that the family does not use.
RecordedModel record_model(Checkpoint& checkpoint, const Numerics& numerics);

}  // namespace quire
