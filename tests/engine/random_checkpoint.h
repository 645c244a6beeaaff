#pragma once

#include <memory>
#include <string_view>

#include "checkpoint/checkpoint.h"

namespace quire {

struct ModelShape {
  int hidden = 128;
  int inner = 208;
  int heads = 4;
  int kv_heads = 2;
  int head_size = 64;
  int layers = 2;
  int vocabulary = 331;
  int context = 4096;
  int expert_inner = 48;
};

// A checkpoint of any family that exists only in memory, with every matrix in one encoding. `settings` is a JSON
// object that adds to its config.
std::unique_ptr<Checkpoint> random_checkpoint(std::string_view architecture, const ModelShape& shape,
                                              const Encoding& encoding, std::string_view settings = "{}");

}  // namespace quire
