#include "backend/cuda/gemm/rings/ring_shape.h"

#include <gtest/gtest.h>

#include <set>

#include "backend/cuda/gemm/formats/fixed_formats.h"

namespace quire::cuda::gemm {
namespace {

constexpr int kSharedBytes = 227 << 10;
constexpr int kNamedBarriers = 15;

void expect_launchable(const Product& product, const RingShape& shape) {
  EXPECT_LE(RingLayout(product.weights, product.tokens, shape).bytes, kSharedBytes);
  EXPECT_GE(std::min(shape.weight_stages, shape.input_stages), shape.teams);
  if (shape.warpgroups || shape.parts == 1) return;
  EXPECT_GT(shape.teams, shape.parts);
  EXPECT_EQ((shape.teams | shape.weight_stages | shape.input_stages) % 2, 0);
  EXPECT_LE(shape.tiles * (shape.teams + 1), kNamedBarriers);
}

// Over batches, over Hopper cards from a MIG slice up, and alone or beside a leader.
std::set<int> parts_of(const Format& format, DType input_type, int rows, int columns) {
  SCOPED_TRACE(testing::Message() << format.code_bits << " bits, " << rows << " x " << columns);
  std::set<int> parts;
  const RingShape leader{.tiles = 3, .blocks = 14};
  for (const int multiprocessors : {16, 60, 78, 114, 132}) {
    const Capabilities card{90, 90, multiprocessors, kSharedBytes};
    for (const int tokens : {1, 8, 9, 32, 33, 64, 96, 129, 256, 257, 8192}) {
      const Product product{
          {.format = format, .tiles = rows / kTileRows, .columns = columns}, {.type = input_type}, tokens};
      if (tokens > max_ring_tokens(product.weights, false, card)) continue;
      for (const RingShape& shape : {choose_ring_shape(product, card), choose_ring_shape(product, card, &leader)}) {
        expect_launchable(product, shape);
        parts.insert(shape.parts);
      }
    }
  }
  return parts;
}

TEST(RingShape, PartsDependOnTheWeightsAlone) {
  for (const Format& format : kFixedFormats) {
    for (const int rows : {16, 1024, 4096, 5120, 5136, 28672}) {
      for (const int columns : {256, 4096, 8192, 8448, 14336}) {
        EXPECT_EQ(parts_of(format, DType::f16, rows, columns).size(), 1U);
      }
    }
    EXPECT_EQ(parts_of(format, DType::f16, 4096, 14336), std::set{2});
    EXPECT_EQ(parts_of(format, DType::f16, 4096, 8448), std::set{1}) << "a part is whole blocks";
  }
}

TEST(RingShape, WeightsThatAlsoGoToTheLibraryHaveOnePart) {
  EXPECT_EQ(parts_of(quantised_format(encodings::kQ51), DType::f16, 4096, 14336), std::set{1});
  EXPECT_EQ(parts_of(dense_format(DType::f16), DType::f16, 4096, 14336), std::set{1});
}

}  // namespace
}  // namespace quire::cuda::gemm
