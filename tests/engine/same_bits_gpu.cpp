#include "engine/same_bits.h"

namespace quire {

SameBitsTarget same_bits_target() {
  return {.device = "cuda",
          .far = {.length = 2200, .streams = 270},
          .near = {.length = 300, .streams = 140},
          // Llama-3.1-8B's layers.
          .large_shape = {.hidden = 4096, .inner = 14336, .heads = 32, .kv_heads = 8, .head_size = 128, .layers = 2},
          .equivalents = {{.device = "cuda:0", .threads = 1}}};
}

}  // namespace quire
