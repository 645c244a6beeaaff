#include <gtest/gtest.h>

#include "backend/cpu/backend.h"
#include "backend/cuda/backend.h"
#include "verify/harness/cases/sparse_cases.h"

namespace quire::cuda {
namespace {

// The published count, past the 16,384 candidates that one block selects from. The fp64 reference would take minutes.
TEST(DeepChoice, IsTheCpusToTheLastIndex) {
  const harness::ChoiceShape shape{.heads = 8, .size = 32, .count = 2048};
  const std::vector<int> lengths = {19'000, 2100};
  constexpr int kChunk = 3000;
  Backend card = open({}, 0);
  Backend cpu = cpu::open({});
  const auto on_card = harness::choice_case({DType::bf16, DType::bf16}, DType::bf16, shape, lengths);
  const auto on_cpu = harness::choice_case({}, DType::f32, shape, lengths);
  EXPECT_TRUE(harness::run(card, on_card, kChunk) == harness::run(cpu, on_cpu, kChunk));
}

}  // namespace
}  // namespace quire::cuda
