#pragma once

#include "models/blocks/decoder.h"

namespace quire {

// What a layer attends to beside its window.
struct Compression {
  int stride = 0;        // Tokens to an entry. 0: there are no entries.
  bool chooses = false;  // An indexer picks some of them, and each takes in the group before its own too.
};

// DeepSeek-V4's attention: one head of keys, which are also the values, over a window and over compressed entries.
Value compressed_attention(const Decoder& d, const Scope& scope, Value x, Value rotations, Compression compression);

}  // namespace quire
