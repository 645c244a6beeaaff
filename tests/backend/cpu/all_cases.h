#pragma once

#include "backend/cases.h"
#include "backend/cpu/backend.h"
#include "backend/cpu/tier.h"

namespace quire::cpu {

inline Backend open_tier(Tier tier, int threads) {
  return open({.threads = threads, .cpu_tier = std::string(name_of(tier))});
}

// They are small enough to run under an emulator.
inline std::vector<harness::Case> all_cases() {
  std::vector<harness::Case> cases = harness::row_cases({});
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (harness::Case& test : harness::weight_cases({.dtype = dtype})) cases.push_back(std::move(test));
  }
  for (harness::Case& test : harness::block_cases({})) cases.push_back(std::move(test));
  for (harness::Case& test : harness::expert_encoding_cases({.dtype = DType::bf16})) cases.push_back(std::move(test));
  // These cross a page, every size of tile, a block of rows and two segments.
  const harness::AttentionShape shapes[] = {
      {8, 2, 64, 32, false, {50, 1, 17}}, {3, 3, 21, 0, false, {33, 16, 2}}, {14, 2, 10, 3, true, {30, 5}},
      {5, 1, 128, 64, true, {19}},        {2, 1, 6, 3, true, {530, 257}},
  };
  for (const DType type : {DType::f32, DType::f16, DType::bf16, DType::f8_e4m3, DType::i8}) {
    for (const harness::AttentionShape& shape : shapes) cases.push_back(harness::attention_case({}, type, shape));
  }
  for (const DType type : {DType::f32, DType::f8_e4m3}) {
    for (const harness::AttentionShape& shape : harness::attention_twists(12))
      cases.push_back(harness::attention_case({}, type, shape));
    cases.push_back(harness::attention_case({}, type, harness::latent_shape(3, 6, 21, {270, 2})));
  }
  cases.push_back(harness::attention_case({}, DType::f32, {200, 1, 4, 2, false, {18}}));
  return cases;
}

}  // namespace quire::cpu
