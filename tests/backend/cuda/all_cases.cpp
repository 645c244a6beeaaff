#include "backend/cuda/all_cases.h"

#include <algorithm>

namespace quire::cuda {

std::vector<harness::Case> all_cases(bool has_bfloat16) {
  // Between them these cross a page, a tile and a block of rows; fill each size of kernel and leave it
  // part empty; and have groups of one head, of a few, and of more than one bundle.
  std::vector<harness::AttentionShape> shapes = {
      {8, 2, 128, 64, false, {290, 1, 67}}, {3, 3, 64, 0, false, {140, 16, 2}}, {10, 1, 40, 20, true, {70, 5}},
      {2, 1, 256, 32, true, {66}},          {3, 1, 136, 68, false, {19}},       {3, 3, 21, 3, true, {33, 2}},
      {2, 1, 64, 32, false, {530}},         {4, 2, 80, 16, false, {135}},
  };
  shapes.back().interleaved = true;
  std::ranges::move(harness::attention_twists(64), std::back_inserter(shapes));
  shapes.push_back(harness::latent_shape(3, 64, 512, {140, 1, 20}));
  shapes.push_back(harness::latent_shape(20, 32, 256, {70, 3}));
  shapes.push_back(harness::latent_shape(3, 6, 13, {40, 2}));
  std::vector<harness::Case> cases;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (dtype == DType::bf16 && !has_bfloat16) continue;
    const harness::Precision precision{dtype, dtype};
    std::ranges::move(harness::row_cases(precision), std::back_inserter(cases));
    std::ranges::move(harness::weight_cases(precision), std::back_inserter(cases));
    std::ranges::move(harness::block_cases(precision), std::back_inserter(cases));
    std::ranges::move(harness::expert_encoding_cases(precision), std::back_inserter(cases));
    for (const harness::AttentionShape& shape : shapes) {
      cases.push_back(harness::attention_case(precision, dtype, shape));
      // The worst of this many results lies further out than that of the shared suite's few, on the CPU too.
      cases.emplace_back(harness::attention_case(precision, DType::f8_e4m3, shape)).tolerance *= 1.5;
    }
    for (const DType cache : {DType::f32, DType::f16, DType::bf16, DType::i8}) {
      if (cache != dtype) cases.push_back(harness::attention_case(precision, cache, {4, 1, 128, 64, true, {70, 3}}));
    }
  }
  return cases;
}

}  // namespace quire::cuda
