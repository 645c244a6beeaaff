#include "backend/cuda/gemm/formats/packing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cuda/gemm/formats/fields.h"
#include "backend/cuda/gemm/rings/ring_shape.h"
#include "backend/cuda/gemm/stream/stream_shape.h"
#include "checkpoint/encodings/encodings.h"

namespace quire::cuda::gemm {
namespace {

// Packs in two pieces over dirty memory, then decodes as the device does: [stored rows][columns].
std::vector<float> round_trip(const Packer& packer) {
  PackedMatrix matrix = packer.layout();
  std::vector<std::byte> data(packer.device_bytes(), std::byte{0xFF});
  std::vector<float> row_scales(static_cast<size_t>(matrix.tiles) * kTileRows);
  auto* scale_bytes = reinterpret_cast<std::byte*>(row_scales.data());
  Strip strip;
  packer.pack(1, matrix.tiles - 1, &data[packer.tile_bytes(1)], scale_bytes + packer.row_scale_bytes(1), strip);
  packer.pack(0, 1, data.data(), scale_bytes, strip);
  matrix.data = data.data();
  matrix.row_scales = row_scales.data();
  if (packer.encoding().codebook != nullptr) matrix.codebook = packer.encoding().codebook->levels.data();

  std::vector<float> values;
  for (int row = 0; row < matrix.tiles * kTileRows; ++row) {
    for (int column = 0; column < matrix.columns; column += kStepColumns) {
      float step[kStepColumns];
      decode_step(matrix, row, column, step);
      values.insert(values.end(), step, step + std::min(kStepColumns, matrix.columns - column));
    }
  }
  return values;
}

void expect_lossless(const Encoding& encoding, const std::vector<int>& rows, int columns, bool gated, DType element) {
  std::vector<TensorPtr> tensors;
  std::vector<float> expected;
  for (const int count : rows) {
    tensors.push_back(random_tensor("w" + std::to_string(tensors.size()), count, columns, encoding));
    const std::vector<float> values = decode_all(*tensors.back());
    expected.insert(expected.end(), values.begin(), values.end());
  }
  const Packer packer(tensors, gated, element);
  const std::vector<float> actual = round_trip(packer);
  std::vector<float> numbers(expected.size() / columns);
  std::iota(numbers.begin(), numbers.end(), 1.0F);
  const std::vector<float> stored = packer.in_stored_order(numbers);
  EXPECT_EQ(std::ranges::count(stored, 0.0F), stored.size() - numbers.size());
  if (gated) {
    EXPECT_EQ(stored[8] - stored[0], rows[0]);
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const auto number = static_cast<size_t>(stored[i / columns]);
    if (number == 0) {
      ASSERT_TRUE(std::isfinite(actual[i]));
    } else {
      ASSERT_FLOAT_EQ(actual[i], expected[(number - 1) * columns + i % columns])
          << encoding.name << " block " << encoding.block << ", " << columns << " columns, at " << i;
    }
  }
}

TEST(Packing, LosesNothing) {
  for (const Encoding& encoding : known_encodings(768)) {
    ASSERT_TRUE(can_pack(encoding)) << encoding.name;
    expect_lossless(encoding, {21, 3, 17}, 768, false, DType::f32);
    expect_lossless(encoding, {19, 19}, 768, true, DType::f32);
    expect_lossless(encoding, {136, 136}, 768, true, DType::f32);
  }
  expect_lossless(encodings::fp8(ActivationScheme::fp8), {19, 19}, 272, true, DType::f8_e4m3);
  expect_lossless(dense_encoding(DType::bf16), {37}, 100, false, DType::bf16);
}

TEST(Packing, LosesNothingWhereTheLastBlockIsShort) {
  for (const int columns : {32, 100, 288, 576, 896}) {
    for (const Encoding& encoding : known_encodings(256)) {
      if (encoding.block == 0 || columns % encoding.block == 0) {
        expect_lossless(encoding, {20}, columns, false, DType::f32);
      }
    }
  }
  expect_lossless(encodings::integer(4, 1536, DType::f32, true), {20}, 3072, false, DType::f32);
  expect_lossless(encodings::integer(4, 96, DType::f16, true), {20}, 576, false, DType::f32);
}

TEST(Packing, TakesAtMostThreePercentMore) {
  for (const int columns : {4096, 14336, 2880}) {
    for (const Encoding& encoding : known_encodings(columns / 256 * 256)) {
      if (encoding.block != 0 && columns % encoding.block != 0) continue;
      const Packer packer({random_tensor("w", 4096, columns, encoding)}, false,
                          encoding.kind == EncodingKind::dense ? encoding.element : DType::f16);
      EXPECT_LE(packer.device_bytes(), packed_bytes(encoding, 4096, columns) * 103 / 100) << encoding.name;
    }
  }
}

TEST(StreamShape, FitsEveryCard) {
  for (const Target& target : known_targets()) {
    if (target.level < 80) continue;
    for (const Encoding& encoding : known_encodings(4096)) {
      for (const int rows : {1, 1024, 4096, 6144, 28672, 128256}) {
        const PackedMatrix matrix = Packer({random_tensor("w", rows, 4096, encoding)}, false, DType::f16).layout();
        for (const int tokens : {1, 8, 9, 32, 33, 8192}) {
          for (const int multiprocessors : {8, 132}) {
            const StreamShape shape =
                choose_stream_shape(matrix, tokens, {target.level, target.level, multiprocessors, target.shared_bytes});
            ASSERT_LE(stream_shared_bytes(matrix.format, tokens, shape), target.shared_bytes);
            ASSERT_TRUE(shape.chains >= 1 && shape.teams >= 1 && shape.teams <= 8);
            ASSERT_LE(shape.chains * shape.teams, kMaxStreamWarps);
            ASSERT_TRUE(shape.stages >= 2 && shape.stages <= kMaxStreamStages);
            ASSERT_TRUE(shape.blocks >= 1 && shape.blocks <= divide_up(matrix.tiles, shape.chains));
          }
        }
      }
    }
  }
}

void expect_runnable(const Product& product, const RingShape& shape, const Capabilities& card) {
  const RingLayout layout(product.weights, product.tokens, shape);
  const int places = layout.tile_runs * layout.token_runs * shape.cluster;
  ASSERT_LE(layout.bytes, card.shared_bytes);
  ASSERT_LE(shape.warps(), shape.warpgroups ? kMaxWarpgroupWarps : kMaxChainWarps);
  for (const int stages : {shape.weight_stages, shape.input_stages}) {
    ASSERT_TRUE(stages >= std::max(2, shape.teams) && stages <= kMaxRingStages);
  }
  // A block with nothing to do would wait for ever, and teams cannot go on to a second patch.
  ASSERT_TRUE(shape.blocks >= 1 && shape.blocks <= places && shape.blocks % shape.cluster == 0);
  ASSERT_TRUE(shape.teams == 1 || shape.blocks == places);
  ASSERT_TRUE(shape.tokens != 256 || shape.warps() == kMaxWarpgroupWarps);
}

TEST(RingShape, FitsEveryHopper) {
  for (const Encoding& encoding : known_encodings(4096)) {
    for (const int rows : {1, 1024, 4096, 6144, 28672, 128256}) {
      Product product{Packer({random_tensor("w", rows, 4096, encoding)}, false, DType::f16).layout()};
      product.in.type = DType::f16;
      EXPECT_EQ(max_ring_tokens(product.weights, true, {120, 120, 132, 99 << 10}), 0);
      for (const int multiprocessors : {16, 78, 114, 132}) {
        const Capabilities card{90, 90, multiprocessors, 227 << 10};
        for (const int tokens : {1, 8, 9, 32, 33, 65, 96, 128, 300, 8192}) {
          if (tokens > max_ring_tokens(product.weights, true, card)) continue;
          SCOPED_TRACE(testing::Message() << encoding.name << ", " << rows << " rows, " << tokens << " tokens");
          product.tokens = tokens;
          const RingShape shape = choose_ring_shape(product, card);
          expect_runnable(product, shape, card);
          expect_runnable(product, choose_ring_shape(product, card, &shape), card);
        }
      }
    }
  }
}

}  // namespace
}  // namespace quire::cuda::gemm
