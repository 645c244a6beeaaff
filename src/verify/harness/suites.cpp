#include "verify/harness/suites.h"

#include <algorithm>

#include "verify/harness/cases/adapter_cases.h"
#include "verify/harness/cases/compressor_cases.h"
#include "verify/harness/cases/frame_cases.h"
#include "verify/harness/cases/rank_cases.h"
#include "verify/harness/cases/sparse_cases.h"
#include "verify/harness/cases/stream_cases.h"

namespace quire::harness {

std::vector<Case> wide_suite() {
  std::vector<Case> cases = row_cases({});
  std::ranges::move(stream_cases({}), std::back_inserter(cases));
  std::ranges::move(frame_cases({}), std::back_inserter(cases));
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (Case& test : weight_cases({.dtype = dtype})) cases.push_back(std::move(test));
  }
  for (Case& test : block_cases({})) cases.push_back(std::move(test));
  std::ranges::move(compressor_cases({}), std::back_inserter(cases));
  std::ranges::move(rank_cases({}), std::back_inserter(cases));
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    std::ranges::move(adapter_cases({.dtype = dtype}), std::back_inserter(cases));
  }
  for (Case& test : expert_encoding_cases({.dtype = DType::bf16})) cases.push_back(std::move(test));
  // These cross a page, every size of tile, a block of rows and two segments.
  const AttentionShape shapes[] = {
      {8, 2, 64, 32, false, {50, 1, 17}}, {3, 3, 21, 0, false, {33, 16, 2}}, {14, 2, 10, 3, true, {30, 5}},
      {5, 1, 128, 64, true, {19}},        {2, 1, 6, 3, true, {530, 257}},
  };
  for (const DType type : {DType::f32, DType::f16, DType::bf16, DType::f8_e4m3, DType::i8}) {
    for (const AttentionShape& shape : shapes) cases.push_back(attention_case({}, type, shape));
    std::ranges::move(sparse_cases({}, type, false), std::back_inserter(cases));
  }
  cases.push_back(choice_case({}, DType::f32, {1, 2, 3}, {1100}));
  for (const DType type : {DType::f32, DType::f8_e4m3}) {
    for (const AttentionShape& shape : attention_twists(12)) cases.push_back(attention_case({}, type, shape));
    cases.push_back(attention_case({}, type, latent_shape(3, 6, 21, {270, 2})));
  }
  cases.push_back(attention_case({}, DType::f32, {200, 1, 4, 2, false, {18}}));
  return cases;
}

std::vector<Case> narrow_suite() {
  // Between them these cross a page, a tile and a block of rows; fill each size of kernel and leave it
  // part empty; and have groups of one head, of a few, and of more than one bundle.
  std::vector<AttentionShape> shapes = {
      {8, 2, 128, 64, false, {290, 1, 67}}, {3, 3, 64, 0, false, {140, 16, 2}}, {10, 1, 40, 20, true, {70, 5}},
      {2, 1, 256, 32, true, {66}},          {3, 1, 136, 68, false, {19}},       {3, 3, 21, 3, true, {33, 2}},
      {2, 1, 64, 32, false, {530}},         {4, 2, 80, 16, false, {135}},
  };
  shapes.back().interleaved = true;
  std::ranges::move(attention_twists(64), std::back_inserter(shapes));
  shapes.push_back(latent_shape(3, 64, 512, {140, 1, 20}));
  shapes.push_back(latent_shape(20, 32, 256, {70, 3}));
  shapes.push_back(latent_shape(3, 6, 13, {40, 2}));
  std::vector<Case> cases;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    const Precision precision{dtype, dtype};
    std::ranges::move(row_cases(precision), std::back_inserter(cases));
    std::ranges::move(stream_cases(precision), std::back_inserter(cases));
    std::ranges::move(frame_cases(precision), std::back_inserter(cases));
    std::ranges::move(weight_cases(precision), std::back_inserter(cases));
    std::ranges::move(block_cases(precision), std::back_inserter(cases));
    std::ranges::move(compressor_cases(precision), std::back_inserter(cases));
    std::ranges::move(rank_cases(precision), std::back_inserter(cases));
    std::ranges::move(adapter_cases(precision), std::back_inserter(cases));
    std::ranges::move(expert_encoding_cases(precision), std::back_inserter(cases));
    for (const AttentionShape& shape : shapes) {
      cases.push_back(attention_case(precision, dtype, shape));
      cases.push_back(attention_case(precision, DType::f8_e4m3, shape));
    }
    for (const DType cache : {dtype, dtype == DType::f16 ? DType::i8 : DType::f8_e4m3}) {
      std::ranges::move(sparse_cases(precision, cache, true), std::back_inserter(cases));
    }
    // This has more rows than are scored at once, and takes three rounds to choose.
    cases.push_back(choice_case(precision, dtype, {1, 32, 1}, {1100}));
    for (const DType cache : {DType::f32, DType::f16, DType::bf16, DType::i8}) {
      if (cache != dtype) cases.push_back(attention_case(precision, cache, {4, 1, 128, 64, true, {70, 3}}));
    }
  }
  return cases;
}

}  // namespace quire::harness
