#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "backend/cuda/reordered_tensor.h"
#include "base/error.h"
#include "checkpoint/encodings/encodings.h"
#include "library_trouble.h"
#include "rig.h"
#include "runtime/sampling_math.h"

namespace quire::cuda {
namespace {

// Each side of every threshold: each kernel's token tiles, the change to the library and its algorithms.
const std::vector<int> kSmallBatches = {1, 2, 8, 9, 16, 17, 32, 33, 49, 64, 65, 97, 128, 129, 192, 193, 256, 257, 300};
const std::vector<int> kAllBatches = {1,   8,   9,   16,  17,  32,  33,   49,   65,   97,   129,  193,  257,  321,
                                      385, 449, 513, 641, 769, 897, 1025, 1281, 1537, 2049, 3073, 4097, 6145, 8192};
// Inputs repeat with this period, so that a row also meets itself at other places in a batch.
constexpr int kDistinctTokens = 5;

struct Case {
  Encoding encoding;
  DType dtype = DType::f16;
  std::vector<int> rows;
  int columns = 0;
  bool gated = false;
  Activation activation = Activation::none;
  bool bias = false;
  bool logits = false;
  bool reordered = false;
  std::string_view level;
  int multiprocessors = 0;  // Fewer than the card has, or 0.
  float input_scale = 1;    // A power of two.
};

float noise(uint64_t key) { return static_cast<float>(mix_bits(key * kGoldenRatio + 1) >> 40) * 0x1p-23F - 1; }

// Numbers that the case's activations hold exactly, FP8 ones with their scale for each token included.
std::vector<float> distinct_inputs(const Case& test) {
  const bool fp8 = test.encoding.activations == ActivationScheme::fp8;
  std::vector<float> values(static_cast<size_t>(kDistinctTokens) * test.columns);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t token = i / test.columns;
    const float level = i % test.columns == token ? kMaxE4m3 : noise(i) * kMaxE4m3;
    const float held = fp8 ? e4m3_to_float(float_to_e4m3(level)) : bf16_to_float(float_to_bf16(level));
    values[i] = std::abs(held) < 1 ? 0 : test.input_scale * held / static_cast<float>(128 << token % 3);
  }
  return values;
}

Program program_of(const Case& test) {
  Program program{.dtype = test.dtype};
  Linear linear{.activation = test.activation, .gated = test.gated};
  for (const int rows : test.rows) {
    TensorPtr tensor = random_tensor("w" + std::to_string(linear.weights.size()), rows, test.columns, test.encoding);
    linear.weights.push_back(test.reordered ? std::make_shared<Reordered>(tensor, 37, 11) : tensor);
  }
  const int rows = std::accumulate(test.rows.begin(), test.rows.end(), 0);
  for (int row = 0; test.bias && row < rows; ++row) linear.bias.push_back(noise(row + 99));
  linear.in = program.add_value({.width = test.columns, .type = test.dtype});
  linear.out =
      program.add_value({.width = test.gated ? rows / 2 : rows, .type = test.logits ? DType::f32 : test.dtype});
  program.ops.emplace_back(std::move(linear));
  return program;
}

double activate(Activation activation, double x) {
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  if (activation == Activation::none) return x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

// The relative distance of `actual` from the fp64 result, over every `stride`-th output.
double relative_error(const Linear& linear, std::span<const float> inputs, std::span<const float> actual, int stride) {
  const size_t width = actual.size() / kDistinctTokens;
  const auto sums_of = [&](size_t row) {
    std::vector<double> sums(kDistinctTokens, linear.bias.empty() ? 0 : linear.bias[row]);
    auto tensor = linear.weights.begin();
    while (static_cast<int64_t>(row) >= (*tensor)->rows()) row -= (*tensor++)->rows();
    const std::vector<float> weights = decode_all(*slice_rows(*tensor, static_cast<int64_t>(row), 1));
    for (size_t i = 0; i < inputs.size(); ++i)
      sums[i / weights.size()] += double{inputs[i]} * weights[i % weights.size()];
    return sums;
  };
  double error = 0;
  double size = 0;
  for (size_t output = (width - 1) % stride; output < width; output += stride) {
    const std::vector<double> first = sums_of(output);
    const std::vector<double> second = linear.gated ? sums_of(output + width) : std::vector(kDistinctTokens, 1.0);
    for (size_t token = 0; token < kDistinctTokens; ++token) {
      const double expected = activate(linear.activation, first[token]) * second[token];
      error += std::pow(actual[token * width + output] - expected, 2);
      size += expected * expected;
    }
  }
  return std::sqrt(error / size);
}

std::vector<float> widened(DType type, std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / size_of(type));
  widen(type, bytes.data(), values.size(), values.data());
  return values;
}

void write_inputs(Rig& rig, const std::vector<float>& distinct) {
  std::vector<float> inputs;
  const size_t count = distinct.size() / kDistinctTokens * rig.program().max_tokens;
  while (inputs.size() < count) inputs.insert(inputs.end(), distinct.begin(), distinct.end());
  rig.write(0, std::span(inputs).first(count));
}

// Holds the Linear to fp64, and each row at each batch size to the bits of the first.
void check_linear(const Case& test, const std::vector<int>& batches, int stride = 1) {
  Capabilities card = test_card(test.level);
  if (test.multiprocessors != 0) card.multiprocessors = test.multiprocessors;
  Rig rig(program_of(test), batches.back(), card);
  const auto& linear = std::get<Linear>(rig.program().ops[0]);
  SCOPED_TRACE(fmt::format("{} block {} {} {}x{} gated {} bias {} logits {} {} {}", test.encoding.name,
                           test.encoding.block, name_of(test.dtype), test.rows[0], test.columns, test.gated, test.bias,
                           test.logits, test.level, rig.kernel_names()));
  const std::vector<float> inputs = distinct_inputs(test);
  write_inputs(rig, inputs);
  const std::vector<std::byte> first = rig.run(linear.out, kDistinctTokens);
  double tolerance = test.dtype == DType::f32 ? 5e-6 : (test.dtype == DType::f16 ? 1.5e-3 : 1e-2);
  if (rig.kernel_names() == "linear_fp8") tolerance += 2e-3;  // Its tensor cores sum with fewer bits.
  EXPECT_LT(relative_error(linear, inputs, widened(rig.matrix(linear.out).type, first), stride), tolerance);

  const size_t row_bytes = first.size() / kDistinctTokens;
  std::string unequal;
  for (const int tokens : batches) {
    const std::vector<std::byte> rows = rig.run(linear.out, tokens);
    for (int token = 0; token < tokens; ++token) {
      if (memcmp(&rows[token * row_bytes], &first[token % kDistinctTokens * row_bytes], row_bytes) == 0) continue;
      unequal += fmt::format(" {} of {};", token, tokens);
      break;
    }
  }
  EXPECT_EQ(unequal, "") << "rows whose bits depend on the batch";
}

// A level from each family of kernels that this card can run, with the types that it has.
std::vector<std::pair<std::string_view, DType>> settings() {
  std::vector<std::pair<std::string_view, DType>> all = {
      {"", DType::f32}, {"sm_70", DType::f16}, {"sm_75", DType::bf16}};
  const int generation = test_card().architecture;
  if (generation >= 80)
    all.insert(all.end(), {{"", DType::f16}, {"", DType::bf16}, {"sm_80", DType::f16}, {"sm_80", DType::bf16}});
  if (generation >= 89) all.emplace_back("sm_89", DType::bf16);
  return all;
}

TEST(Linear, EveryEncodingAtEveryLevel) {
  for (const auto& [level, dtype] : settings()) {
    for (const Encoding& encoding : known_encodings(1280)) {
      check_linear({.encoding = encoding, .dtype = dtype, .rows = {72, 24}, .columns = 1280, .level = level},
                   {1, 9, 33, 96, 300});
    }
  }
}

TEST(Linear, Epilogues) {
  for (const auto& [level, dtype] : settings()) {
    for (const Encoding& encoding :
         {dense_encoding(DType::bf16), encodings::kQ4K, encodings::fp8(ActivationScheme::fp8)}) {
      const Case base{.encoding = encoding, .dtype = dtype, .rows = {53, 53}, .columns = 512, .level = level};
      const auto check = [&](void (*change)(Case&)) {
        Case test = base;
        change(test);
        check_linear(test, kSmallBatches);
      };
      check([](Case& test) { test.gated = true, test.activation = Activation::silu; });
      check([](Case& test) { test.gated = test.bias = true, test.activation = Activation::gelu_tanh; });
      check([](Case& test) { test.activation = Activation::gelu_tanh; });
      check([](Case& test) { test.bias = true, test.rows = {21, 3, 17}; });
      check([](Case& test) { test.logits = true; });
      check([](Case& test) { test.reordered = true; });
    }
  }
}

// On Hopper, Quire's kernel takes the small batches and cuBLASLt the rest.
TEST(Linear, Fp8RunsAreAddedInOneOrder) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    check_linear({encodings::fp8(ActivationScheme::fp8), dtype, {2120}, 3584}, kSmallBatches, 7);
    check_linear({.encoding = encodings::fp8(ActivationScheme::fp8),
                  .dtype = dtype,
                  .rows = {272},
                  .columns = 2048,
                  .logits = true,
                  .multiprocessors = 2},
                 kSmallBatches);
  }
}

TEST(Linear, Fp8InputsMayBeWiderThanABlockHolds) {
  check_linear({encodings::fp8(ActivationScheme::fp8), DType::bf16, {16}, 53248}, {1, 9, 130});
}

// On Hopper the last stage of these is short by one, two or three slabs.
TEST(Linear, DenseRowsMayEndInsideAStage) {
  for (const int columns : {448, 640, 2880}) {
    check_linear({dense_encoding(DType::bf16), DType::bf16, {72, 72}, columns, true, Activation::silu}, kSmallBatches);
    check_linear({encodings::fp8(ActivationScheme::fp8), DType::bf16, {144}, 2 * columns}, kSmallBatches);
  }
}

// The first goes to the library in its largest batches, and Hopper sums the second in halves.
TEST(Linear, Fp8InBlocks) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Encoding encoding = encodings::fp8(ActivationScheme::fp8, 128, 128);
    check_linear({encoding, dtype, {384}, 1024}, {1, 9, 33, 65, 129, 257, 2049}, 3);
    check_linear({encoding, dtype, {2048}, 4096}, {1, 9, 33, 65, 129, 257, 2049}, 31);
  }
}

TEST(Linear, UnevenSizes) {
  for (const auto& [level, dtype] : settings()) {
    for (const int columns : {7, 48, 100, 288, 576}) {
      for (const Encoding& encoding : {dense_encoding(DType::f32), encodings::kQ80, encodings::kQ51,
                                       encodings::integer(4, 0, DType::f32, false), encodings::mxfp4()}) {
        if (encoding.block != 0 && columns % encoding.block != 0) continue;
        check_linear({.encoding = encoding, .dtype = dtype, .rows = {37}, .columns = columns, .level = level},
                     {1, 9, 33, 300});
      }
    }
  }
}

// Enough rows that each block of a kernel takes several groups of tiles.
TEST(Linear, ManyRows) {
  for (const Encoding& encoding : {dense_encoding(DType::f32), encodings::kQ6K}) {
    for (const std::string_view level : {"", "sm_80"}) {
      check_linear({.encoding = encoding, .rows = {50257}, .columns = 768, .logits = true, .level = level},
                   {1, 9, 33, 200}, 97);
    }
  }
}

// Hopper sums each half of these by itself. With 8,704 columns another team has the last turn.
TEST(Linear, FewLongRows) {
  for (const Encoding& encoding : {encodings::kQ4K, encodings::kQ5K, encodings::kQ6K, encodings::kQ80,
                                   encodings::integer(4, 128, DType::f16, true)}) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      check_linear({encoding, dtype, {21, 21}, 8704, true, Activation::silu, true}, {1, 9, 33});
    }
  }
}

// On a small card a block takes several tiles, then several runs of them, and the warpgroups take every batch.
TEST(Linear, FewLongRowsOnASmallCard) {
  for (const int rows : {48, 96, 272}) {
    check_linear({.encoding = encodings::kQ4K, .rows = {rows}, .columns = 8192, .multiprocessors = 2},
                 {1, 32, rows == 272 ? 256 : 64});
  }
}

// float16 holds neither size.
TEST(Linear, HugeAndTinyActivations) {
  for (const std::string_view level : {"", "sm_80", "sm_75"}) {
    for (const Encoding& encoding :
         {dense_encoding(DType::f16), encodings::kQ4K, encodings::kQ80, encodings::mxfp4()}) {
      for (const float input_scale : {0x1p20F, 0x1p-40F}) {
        check_linear({.encoding = encoding,
                      .dtype = DType::bf16,
                      .rows = {72},
                      .columns = 512,
                      .level = level,
                      .input_scale = input_scale},
                     {1, 9, 33, 300});
      }
    }
  }
}

TEST(Linear, KeepsItsBitsWhereTheLibraryHasNoAlgorithm) {
  for (const int most_tokens : {0, 16, 128}) {
    const LibraryTrouble trouble(most_tokens);
    for (const Encoding& encoding :
         {dense_encoding(DType::bf16), encodings::kQ51, encodings::fp8(ActivationScheme::fp8)}) {
      const int refusals = trouble.refusals();
      check_linear({encoding, DType::bf16, {48, 48}, 512, true, Activation::silu}, kSmallBatches);
      check_linear({encoding, DType::bf16, {96}, 512}, kSmallBatches);
      EXPECT_GT(trouble.refusals(), refusals);
    }
  }
}

// Hopper runs the second and third side by side. Each must still see what the first wrote, and not the step before's.
TEST(Linear, NeighboursOnOneInput) {
  Program program = program_of({encodings::kQ80, DType::f16, {1024}, 7936});
  const auto add_linear = [&](ValueId in, int rows, const Encoding& encoding) {
    const ValueId out = program.add_value({.width = rows, .type = DType::f16});
    const TensorPtr weight = random_tensor("w" + std::to_string(out), rows, program.value(in).width, encoding);
    program.ops.emplace_back(Linear{.weights = {weight}, .in = in, .out = out});
    return out;
  };
  const ValueId wide = add_linear(1, 5120, encodings::kQ4K);
  const ValueId narrow = add_linear(1, 256, encodings::kQ6K);
  const ValueId last = add_linear(wide, 256, encodings::kQ4K);
  add_linear(0, 16, encodings::kQ80);  // Keeps the outputs out of the input's space.
  Rig rig(program, 300, test_card());
  Rig in_turn(program, 300, test_card("sm_80"));
  std::vector<float> inputs(size_t{300} * 7936);
  uint64_t key = 0;
  for (const int tokens : {1, 8, 32, 100, 300}) {
    for (const ValueId out : {narrow, last}) {
      for (float& input : inputs) input = noise(++key);
      rig.write(0, inputs);
      in_turn.write(0, inputs);
      EXPECT_TRUE(rig.run(out, tokens) == in_turn.run(out, tokens)) << tokens << " tokens, value " << out;
    }
  }
}

TEST(LargeLinear, LayersOfAnEightBillionModel) {
  const std::pair<Encoding, DType> formats[] = {{dense_encoding(DType::bf16), DType::bf16},
                                                {encodings::kQ4K, DType::f16},
                                                {encodings::kQ4K, DType::bf16},
                                                {encodings::kQ6K, DType::bf16},
                                                {encodings::kQ80, DType::bf16},
                                                {encodings::fp8(ActivationScheme::fp8), DType::bf16}};
  for (const auto& [encoding, dtype] : formats) {
    check_linear({encoding, dtype, {4096, 1024, 1024}, 4096}, kAllBatches, 61);
    check_linear({encoding, dtype, {4096}, 4096}, kAllBatches, 61);
    check_linear({encoding, dtype, {14336, 14336}, 4096, true, Activation::silu}, kAllBatches, 61);
    check_linear({encoding, dtype, {4096}, 14336}, kAllBatches, 61);
    check_linear({.encoding = encoding, .dtype = dtype, .rows = {128256}, .columns = 4096, .logits = true},
                 {1, 9, 33, 128, 257}, 1009);
  }
}

TEST(LargeLinear, EveryEncoding) {
  for (const Encoding& encoding : known_encodings(14336)) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      check_linear({encoding, dtype, {4096}, 14336}, {1, 9, 33, 193, 520}, 127);
    }
  }
}

TEST(LargeLinear, QuantisedPrefillRepeatsExactly) {
  const Case test{encodings::kQ4K, DType::f16, {4096}, 4096};
  Rig rig(program_of(test), 512, test_card());
  write_inputs(rig, distinct_inputs(test));
  for (const int tokens : {100, 512}) {
    const std::vector<std::byte> first = rig.run(1, tokens);
    for (int repeat = 0; repeat < 100; ++repeat)
      ASSERT_EQ(memcmp(rig.run(1, tokens).data(), first.data(), first.size()), 0);
  }
}

TEST(Embed, DecodesEveryEncodingAndSharesATiedHead) {
  constexpr int kRows = 70;
  constexpr int kColumns = 512;
  for (const Encoding& encoding : known_encodings(kColumns)) {
    for (const DType dtype : {DType::f32, DType::f16}) {
      SCOPED_TRACE(fmt::format("{} block {} {}", encoding.name, encoding.block, name_of(dtype)));
      Program program = program_of({encoding, dtype, {kRows}, kColumns});
      const TensorPtr table = std::get<Linear>(program.ops[0]).weights[0];
      const size_t head_bytes = Rig(program, 3, test_card()).allocated_bytes();
      const bool by_position = dtype == DType::f32;
      const ValueId out = program.add_value({.width = kColumns, .type = dtype});
      program.ops.emplace_back(Embed{table, by_position ? EmbedIndex::position : EmbedIndex::token, out});
      Rig rig(program, 3, test_card());
      EXPECT_EQ(rig.allocated_bytes(), head_bytes);

      const BatchTokens batch{rig.constant({69, ~1, 0}), rig.constant({5, 23}), rig.constant({8, 9, 41})};
      const std::vector<float> actual = widened(dtype, rig.run(out, 3, batch));
      const std::vector<float> all = decode_all(*table);
      const std::vector<size_t> rows = by_position ? std::vector<size_t>{8, 9, 41} : std::vector<size_t>{69, 23, 0};
      int wrong = 0;
      for (size_t i = 0; i < actual.size(); ++i) {
        const float expected = all[rows[i / kColumns] * kColumns + i % kColumns];
        const float tolerance = dtype == DType::f32 ? std::abs(expected) * 3e-7F : std::abs(expected) * 5e-4F + 6e-8F;
        wrong += std::abs(actual[i] - expected) <= tolerance ? 0 : 1;
      }
      EXPECT_EQ(wrong, 0);
    }
  }
}

}  // namespace
}  // namespace quire::cuda
