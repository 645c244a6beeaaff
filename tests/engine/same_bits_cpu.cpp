#include "engine/same_bits.h"

namespace quire {

SameBitsTarget same_bits_target() {
  return {.device = "cpu",
          .far = {.length = 1100, .streams = 70},
          .middle = {.length = 270, .streams = 14},
          .near = {.length = 72, .streams = 18},
          .large_shape = {.hidden = 1280, .inner = 2304, .heads = 4, .kv_heads = 2, .head_size = 128, .layers = 1},
          .equivalents = {{.device = "cpu", .threads = 1},
                          {.device = "cpu", .threads = 2},
                          {.device = "cpu", .threads = 3, .cpu_tier = "portable"}},
          .family_dtype = DType::f16};
}

}  // namespace quire
