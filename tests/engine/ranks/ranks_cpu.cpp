#include "engine/ranks/job.h"
#include "engine/same_bits.h"

namespace quire {

SameBitsTarget same_bits_target() {
  return {.device = "cpu",
          .far = {.length = 1100, .streams = 70},
          .middle = {.length = 140, .streams = 6},
          .near = {.length = 72, .streams = 6},
          .equivalents = {{.device = "cpu", .threads = 2, .cpu_tier = "portable"}},
          .family_dtype = DType::f16,
          .load = load_on_two_ranks};
}

}  // namespace quire

int main(int argc, char** argv) { return quire::run_job(argc, argv, quire::kUsualRankTests); }
