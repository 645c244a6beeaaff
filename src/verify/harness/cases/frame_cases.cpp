#include "verify/harness/cases/frame_cases.h"

#include "verify/harness/cases/draft.h"

namespace quire::harness {

std::vector<Case> frame_cases(Precision precision) {
  struct Shape {
    int heads;
    int size;
    int reach;
  };
  std::vector<Case> cases;
  for (const auto& [heads, size, reach] : {Shape{3, 7, 5}, {2, 128, 12}, {4, 268, NearAttention::kMostReach}}) {
    const int width = heads * size;
    const WeightVector weights = random_numbers(width, reach * width);
    Draft convolution(fmt::format("frame_convolution of {} with {} taps", width, reach), precision);
    convolution.lengths = {reach + 3, 1, 4};
    cases.push_back(
        convolution.with(FrameConvolution{reach, weights, convolution.value(width), convolution.value(width)}));
    Draft near(fmt::format("near_attention of {} heads of {} over {}", heads, size, reach), precision);
    near.lengths = convolution.lengths;
    cases.push_back(near.with(NearAttention{heads, reach, 2.5F, weights, near.value(width), near.value(width),
                                            near.value(width), near.value(width)}));
  }
  return cases;
}

}  // namespace quire::harness
