#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>

#include "base/error.h"
#include "checkpoint/encodings/encodings.h"
#include "rig.h"

namespace quire::cpu {
namespace {

using encodings::integer;

constexpr int kSpan = 32;
constexpr DType kDTypes[] = {DType::f32, DType::bf16};

// Neighbouring spans differ in size, so that one scale cannot stand in for another.
std::vector<float> random_inputs(int tokens, int columns) {
  std::mt19937 random(7);
  std::vector<float> values(static_cast<size_t>(tokens) * columns);
  for (size_t at = 0; at < values.size(); ++at) {
    const auto size = static_cast<float>(1 + (at % columns / kSpan + at / columns) % 5);
    values[at] = size * (static_cast<float>(random() >> 8) * 0x1p-23F - 1.0F);
  }
  return values;
}

bool takes_int8(const Encoding& encoding, DType dtype) {
  return dtype != DType::f32 && (encoding.kind == EncodingKind::grouped || encoding.kind == EncodingKind::table);
}

// Whether activations keep a second int8 term.
bool is_weight_only(const Encoding& encoding) {
  return encoding.name.starts_with("INT") && encoding.activations == ActivationScheme::unquantized;
}

// A level and a code of up to six bits share a byte.
float greatest_level(const Encoding& encoding) {
  int codes = 1 << encoding.code_bits;
  if (const Codebook* book = encoding.codebook) {
    const auto [least, greatest] = std::ranges::minmax(book->levels);
    codes = 2 * (std::max<int>(-least, greatest) + (book->shift_group != 0 ? 1 : 0)) + 1;
  }
  return static_cast<float>(codes <= 64 ? (256 - codes) >> 1 : 127);
}

void round_to_bf16(std::span<double> row) {
  for (double& value : row) {
    int exponent = 0;
    const double significand = std::nearbyint(std::frexp(value, &exponent) * 256);
    value = std::abs(value) < 0x1p-48 ? 0 : std::ldexp(significand, exponent - 8);
  }
}

// Rounds each span of a row, in stored order, to 8 bits.
void round_to_int8(std::span<double> row, std::span<const int32_t> order, float level) {
  const auto stored = [&](size_t column) -> double& { return row[order.empty() ? column : order[column]]; };
  for (size_t first = 0; first < row.size(); first += kSpan) {
    const size_t end = std::min(row.size(), first + kSpan);
    float greatest = 0;
    for (size_t at = first; at < end; ++at) greatest = std::max(greatest, std::abs(static_cast<float>(stored(at))));
    for (size_t at = first; at < end && greatest > 0; ++at) {
      stored(at) = std::nearbyint(static_cast<float>(stored(at)) * (level / greatest)) * double{greatest} / level;
    }
  }
}

double activate(Activation activation, double x) {
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  if (activation == Activation::none) return x;
  return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

std::vector<double> reference(const Linear& linear, const std::vector<float>& inputs, DType dtype) {
  const Tensor& first = *linear.weights.front();
  const size_t columns = first.columns();
  std::vector<float> weights;
  for (const TensorPtr& weight : linear.weights) {
    const std::vector<float> decoded = decode_all(*weight);
    weights.insert(weights.end(), decoded.begin(), decoded.end());
  }
  std::vector<double> outputs;
  std::vector<double> sums(weights.size() / columns);
  for (size_t start = 0; start < inputs.size(); start += columns) {
    std::vector<double> input(&inputs[start], &inputs[start] + columns);
    if (dtype == DType::bf16 && first.encoding() == dense_encoding(dtype)) round_to_bf16(input);
    if (takes_int8(first.encoding(), dtype) && !is_weight_only(first.encoding())) {
      round_to_int8(input, first.column_order(), greatest_level(first.encoding()));
    }
    for (size_t row = 0; row < sums.size(); ++row) {
      const double bias = linear.bias.empty() ? 0 : linear.bias[row];
      sums[row] = std::inner_product(input.begin(), input.end(), &weights[row * columns], bias);
    }
    const size_t width = linear.gated ? sums.size() / 2 : sums.size();
    for (size_t row = 0; row < width; ++row) {
      outputs.push_back(activate(linear.activation, sums[row]) * (linear.gated ? sums[width + row] : 1));
    }
  }
  return outputs;
}

bool same_bits(std::span<const float> left, std::span<const float> right) {
  return left.size() == right.size() && std::memcmp(left.data(), right.data(), left.size_bytes()) == 0;
}

std::string label(const Encoding& encoding, DType dtype) {
  return fmt::format("{} (block {}, {} scales, zero points {}) with {}", encoding.name, encoding.block,
                     name_of(encoding.scale_type), encoding.has_zero_points, name_of(dtype));
}

// The portable tier is held to fp64, and each tier at each batch size to the portable tier's bits.
void check(const Linear& linear, const std::vector<float>& inputs, DType dtype, std::initializer_list<int> batches) {
  const auto columns = static_cast<int>(linear.weights.front()->columns());
  const int tokens = static_cast<int>(inputs.size()) / columns;
  SCOPED_TRACE(fmt::format("{}, {} columns", label(linear.weights.front()->encoding(), dtype), columns));
  const std::vector<float> portable = GemmRig(linear, {Tier::portable, 1, dtype, tokens}).multiply(inputs);

  const std::vector<double> expected = reference(linear, inputs, dtype);
  ASSERT_EQ(portable.size(), expected.size());
  double size = 0;
  for (const double value : expected) size = std::max(size, std::abs(value));
  ASSERT_GT(size, 0);
  const double tolerance = size * (is_weight_only(linear.weights.front()->encoding()) ? 5e-5 : 1e-5);
  for (size_t at = 0; at < expected.size(); ++at) ASSERT_NEAR(portable[at], expected[at], tolerance) << at;

  const size_t width = portable.size() / tokens;
  for (const Tier tier : available_tiers()) {
    GemmRig rig(linear, {tier, 1, dtype, tokens});
    for (const size_t batch : batches) {
      EXPECT_TRUE(
          same_bits(rig.multiply(std::span(inputs).last(batch * columns)), std::span(portable).last(batch * width)))
          << name_of(tier) << ", batch " << batch;
    }
  }
}

// A tensor with its strips edited, or its columns in another order.
class Altered final : public Tensor {
 public:
  Altered(TensorPtr source, std::function<void(Strip&)> edit, std::vector<int32_t> order = {})
      : Tensor(source->name(), source->rows(), source->columns(), source->encoding()),
        source_(std::move(source)),
        edit_(std::move(edit)),
        order_(std::move(order)),
        released_(rows()) {}

  std::span<const int32_t> column_order() const override { return order_; }
  void read(int64_t first_row, int64_t rows, Strip& strip) const override {
    most_held_ = std::max(most_held_, read_rows_ + rows - std::count(released_.begin(), released_.end(), true));
    read_rows_ += rows;
    source_->read(first_row, rows, strip);
    if (edit_) edit_(strip);
  }
  void release(int64_t first_row, int64_t rows) const override {
    std::fill_n(released_.begin() + first_row, rows, true);
  }

  int64_t read_rows() const { return read_rows_; }
  int64_t most_held() const { return most_held_; }

 private:
  TensorPtr source_;
  std::function<void(Strip&)> edit_;
  std::vector<int32_t> order_;
  mutable std::vector<bool> released_;
  mutable int64_t read_rows_ = 0;
  mutable int64_t most_held_ = 0;
};

// fault(33)
TEST(CpuGemm, EveryEncodingMatchesFp64AndEveryTierMatchesPortable) {
  constexpr int kColumns = 768;
  const std::vector<float> inputs = random_inputs(67, kColumns);
  for (const Encoding& encoding : known_encodings(kColumns)) {
    const Linear linear{.weights = {random_tensor("w", 37, kColumns, encoding)}};
    for (const DType dtype : kDTypes) check(linear, inputs, dtype, {1, 2, 3, 4, 5, 13, 65, 66, 67});
  }
}

TEST(CpuGemm, TakesColumnsThatFillNoWholeSpanOrChunk) {
  const std::pair<Encoding, int> shapes[] = {
      {dense_encoding(DType::f32), 1},
      {dense_encoding(DType::bf16), 33},
      {dense_encoding(DType::f16), 299},
      {encodings::fp8(ActivationScheme::fp8), 70},
      {encodings::fp8(ActivationScheme::fp8, 16, 16), 304},
      {encodings::nvfp4(ActivationScheme::fp4), 48},
      {encodings::kQ50, 576},
      {integer(8, 0, DType::f32, false), 45},
      {integer(8, 16, DType::f16, true), 80},
      {integer(4, 72, DType::f32, true), 72},
      {integer(4, 96, DType::f16, true), 576},
  };
  for (const auto& [encoding, columns] : shapes) {
    const Linear linear{.weights = {random_tensor("w", 19, columns, encoding)}};
    for (const DType dtype : kDTypes) check(linear, random_inputs(7, columns), dtype, {1, 2, 7});
  }
}

TEST(CpuGemm, ExtremeCodesAndActivationsDoNotSaturate) {
  constexpr int kColumns = 256;
  std::vector<float> inputs(size_t{66} * kColumns);
  for (size_t at = 0; at < inputs.size(); ++at) {
    // Tokens take each choice of signs for their even and odd quads.
    inputs[at] = (at / kColumns >> (at / 4 % 2) & 1) != 0 ? 1.0F : -1.0F;
  }
  for (const Encoding& encoding : known_encodings(kColumns)) {
    if (!takes_int8(encoding, DType::bf16)) continue;
    for (const int code : {0, (1 << encoding.code_bits) / 2 - 1, (1 << encoding.code_bits) - 1}) {
      const auto flatten = [code](Strip& strip) {
        std::fill(strip.codes.begin(), strip.codes.end(), code);
        std::fill(strip.vector_codes.begin(), strip.vector_codes.end(), code);
        if (!strip.codes.empty()) strip.codes[0] = 1;  // Or a zero level would leave nothing to compare.
      };
      check({.weights = {std::make_shared<Altered>(random_tensor("w", 5, kColumns, encoding), flatten)}}, inputs,
            DType::bf16, {1, 2, 5, 66});
    }
  }
}

// Hardware that multiplies bfloat16 pairs flushes subnormal weights and sums, which the other tiers must match.
TEST(CpuGemm, TinyBf16NumbersGiveTheSameBitsOnEveryTier) {
  constexpr int kColumns = 96;
  constexpr int kTokens = 40;
  const auto shrink = [](Strip& strip) {
    std::mt19937 random(3);
    for (size_t at = 0; at < strip.storage.size(); at += 2) {
      const auto bits = static_cast<uint16_t>(random() & 0x81FF);  // The four least exponents.
      std::memcpy(&strip.storage[at], &bits, sizeof bits);
    }
  };
  const Linear linear{
      .weights = {std::make_shared<Altered>(random_tensor("w", 16, kColumns, dense_encoding(DType::bf16)), shrink)}};
  std::vector<float> inputs = random_inputs(kTokens, kColumns);
  for (size_t at = 0; at < inputs.size(); ++at)
    inputs[at] = std::ldexp(inputs[at], 2 * static_cast<int>(at / kColumns) - 64);
  const std::vector<float> portable = GemmRig(linear, {.tier = Tier::portable, .max_tokens = kTokens}).multiply(inputs);
  EXPECT_GT(std::ranges::count_if(portable, [](float value) { return std::fpclassify(value) == FP_SUBNORMAL; }), 50);
  for (const Tier tier : available_tiers()) {
    EXPECT_TRUE(same_bits(GemmRig(linear, {.tier = tier, .max_tokens = kTokens}).multiply(inputs), portable))
        << name_of(tier);
  }
}

TEST(CpuGemm, MergesWeightsAndAppliesEpilogues) {
  constexpr int kColumns = 256;
  for (const Encoding& encoding :
       {dense_encoding(DType::bf16), encodings::kQ4K, encodings::fp8(ActivationScheme::fp8, 128, 128)}) {
    const auto weight = [&](const char* name, int rows) { return random_tensor(name, rows, kColumns, encoding); };
    const Linear linears[] = {
        {{weight("q", 141), weight("k", 7), weight("v", 32)}, random_inputs(1, 180)},
        {{weight("up", 21)}, random_inputs(1, 21), Activation::gelu_tanh},
        {{weight("gate", 150), weight("up", 150)}, {}, Activation::silu, true},
        {{weight("gate", 3), weight("up", 3)}, random_inputs(1, 6), Activation::gelu_tanh, true},
    };
    for (const Linear& linear : linears) check(linear, random_inputs(7, kColumns), DType::bf16, {1, 7});
  }
}

TEST(CpuGemm, FollowsTheColumnOrder) {
  constexpr int kColumns = 384;
  std::vector<int32_t> order(kColumns);
  for (int column = 0; column < kColumns; ++column) order[column] = (column * 101 + 5) % kColumns;
  const TensorPtr weight =
      std::make_shared<Altered>(random_tensor("w", 20, kColumns, integer(4, 128, DType::f16, true)), nullptr, order);
  for (const DType dtype : kDTypes) check({.weights = {weight}}, random_inputs(5, kColumns), dtype, {1, 5});

  const std::vector<float> table = decode_all(*weight);
  EXPECT_EQ(GemmRig({.weights = {weight}}, {}, true).embed({0}), std::vector(&table[0], &table[kColumns]));
}

// The sizes cross those of a streamed batch, a bundle, parallel preparation, a cached input and a block of tokens.
TEST(CpuGemm, RowsDependOnNeitherBatchNorThreads) {
  constexpr size_t kColumns = 768;
  constexpr size_t kRows = 530;
  constexpr int kTokens = 531;
  const std::vector<float> inputs = random_inputs(kTokens, kColumns);
  for (const Encoding& encoding :
       {dense_encoding(DType::bf16), encodings::kQ4K, encodings::kQ80, integer(4, 128, DType::f16, true)}) {
    const Linear linear{.weights = {random_tensor("w", kRows, kColumns, encoding)}};
    const std::vector<float> whole = GemmRig(linear, {.max_tokens = kTokens}).multiply(inputs);
    for (const int threads : {1, 2, 5}) {
      const size_t most = threads == 2 ? 265 : 23;
      GemmRig rig(linear, {.threads = threads, .max_tokens = static_cast<int>(most)});
      for (const size_t batch : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 23, 32, 33, 64, 65, 90, 133, 264, 265}) {
        if (batch > most) break;
        EXPECT_TRUE(
            same_bits(rig.multiply(std::span(inputs).last(batch * kColumns)), std::span(whole).last(batch * kRows)))
            << encoding.name << ", batch " << batch << ", " << threads << " threads";
      }
    }
  }
}

TEST(CpuGemm, AnActivationThatIsNotFiniteSpoilsItsOwnRowAlone) {
  std::vector<std::pair<Encoding, float>> spoilers;
  for (const Encoding& encoding : {encodings::kQ40, dense_encoding(DType::bf16), integer(4, 32, DType::f16, true)}) {
    for (const float bad : {NAN, std::bit_cast<float>(0x7FFFFFFF), INFINITY}) spoilers.emplace_back(encoding, bad);
  }
  for (const Tier tier : available_tiers()) {
    for (const auto& [encoding, bad] : spoilers) {
      std::vector<float> inputs = random_inputs(3, 64);
      inputs[70] = bad;
      std::fill_n(&inputs[128], 64, 0.0F);
      const std::vector<float> outputs =
          GemmRig({.weights = {random_tensor("w", 4, 64, encoding)}}, {.tier = tier}).multiply(inputs);
      for (int row = 0; row < 4; ++row) {
        EXPECT_TRUE(std::isfinite(outputs[row]));
        EXPECT_FALSE(std::isfinite(outputs[4 + row]));
        EXPECT_EQ(outputs[8 + row], 0);
      }
    }
  }
}

TEST(CpuGemm, EmbedsExactlyDecodedRows) {
  constexpr int kColumns = 512;
  std::vector<TokenId> tokens(37);
  std::iota(tokens.begin(), tokens.end(), 0);
  for (const Encoding& encoding : known_encodings(kColumns)) {
    const TensorPtr table = random_tensor("w", 37, kColumns, encoding);
    const std::vector<float> expected = decode_all(*table);
    for (const Tier tier : available_tiers()) {
      EXPECT_TRUE(GemmRig({.weights = {table}}, {tier, 2, DType::bf16, 37}, true).embed(tokens) == expected)
          << label(encoding, DType::bf16) << " on " << name_of(tier);
    }
  }
}

TEST(CpuGemm, HoldsATiedTableOnceAndWithinThreePercent) {
  constexpr int kRows = 128;
  constexpr int kColumns = 2048;
  for (const Encoding& encoding : known_encodings(kColumns)) {
    const auto table = std::make_shared<Altered>(random_tensor("w", kRows, kColumns, encoding), nullptr);
    const GemmRig rig({.weights = {table}}, {}, true);
    EXPECT_LE(rig.weight_bytes(), packed_bytes(encoding, kRows, kColumns) * 103 / 100) << label(encoding, DType::bf16);
    EXPECT_EQ(table->read_rows(), kRows);
  }
}

TEST(CpuGemm, ReleasesRowsAsItPacksThem) {
  const auto weight = std::make_shared<Altered>(random_tensor("w", 2048, 2048, dense_encoding(DType::f32)), nullptr);
  const GemmRig rig({.weights = {weight}}, {});
  EXPECT_LE(weight->most_held(), 512);
}

TEST(CpuGemm, NotesActivationsOtherThanThoseNamed) {
  const auto note = [](const Encoding& encoding, DType dtype) {
    return GemmRig({.weights = {random_tensor("w", 4, 256, encoding)}}, {.dtype = dtype}).note();
  };
  const Encoding w8a8 = integer(8, 0, DType::f32, false, ActivationScheme::int8);
  EXPECT_EQ(note(dense_encoding(DType::bf16), DType::bf16), "");
  EXPECT_EQ(note(w8a8, DType::bf16), "");
  EXPECT_NE(note(w8a8, DType::f32).find("wider"), std::string::npos);
  EXPECT_NE(note(encodings::fp8(ActivationScheme::fp8), DType::bf16).find("wider"), std::string::npos);
  EXPECT_NE(note(encodings::mxfp4(), DType::bf16).find("narrower"), std::string::npos);
  EXPECT_EQ(note(integer(4, 128, DType::f16, true), DType::bf16), "");
}

TEST(CpuGemm, RefusesWhatItCannotDecode) {
  EXPECT_THROW(GemmRig({.weights = {random_tensor("w", 4, 64, integer(4, 8, DType::f16, true))}}, {}), Error);

  const auto spoil = [](Strip& strip) { strip.storage[5] = std::byte{0xFF}; };
  const TensorPtr weight = random_tensor("w", 4, 64, encodings::fp8(ActivationScheme::fp8));
  EXPECT_THROW(GemmRig({.weights = {std::make_shared<Altered>(weight, spoil)}}, {}), Error);
}

}  // namespace
}  // namespace quire::cpu
