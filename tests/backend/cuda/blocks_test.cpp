// Experts, recurrent ops and latent attention, at sizes that reach each of their kernels' shapes and edges. The common
// cases are in harness::narrow_suite().

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "backend/cuda/backend.h"
#include "backend/cuda/device.h"
#include "backend/cuda/reordered_tensor.h"
#include "checkpoint/encodings/encodings.h"
#include "checkpoint/tensors/random_tensor.h"
#include "verify/harness/cases/block_cases.h"
#include "verify/harness/cases/draft.h"
#include "verify/harness/cases/state_space_cases.h"
#include "verify/harness/reference/reference.h"

namespace quire::cuda {
namespace {

using harness::Case;
using harness::Precision;

// The card as it is, and as older ones with less shared memory or no tensor cores.
std::vector<Backend> open_levels(std::initializer_list<int> older = {}) {
  std::vector<Backend> backends;
  backends.push_back(open({}, 0));
  const int own = dynamic_cast<const CudaDevice&>(*backends.front().device).capabilities().architecture;
  for (const int level : older) {
    if (level < own) backends.push_back(open({.kernel_level = fmt::format("sm_{}", level)}, 0));
  }
  return backends;
}

constexpr Precision kHalf{DType::f16, DType::f16};
constexpr Precision kSingle{DType::f32, DType::f32};
constexpr Precision kBfloat{DType::bf16, DType::bf16};

std::string first_difference(const Case& test, const harness::Results<float>& a, const harness::Results<float>& b) {
  for (const auto& [id, numbers] : a) {
    const auto [left, right] = std::ranges::mismatch(numbers, b.at(id));
    if (left == numbers.end()) continue;
    const auto [row, column] = std::div(static_cast<int>(left - numbers.begin()), test.program.value(id).width);
    return fmt::format("row {}, column {}: {} and {}", row, column, *left, *right);
  }
  return "";
}

harness::Results<float> expect_same_bits(Backend& backend, const Case& test, std::initializer_list<int> chunks) {
  harness::Results<float> whole = harness::run(backend, test);
  for (const int chunk : chunks) {
    EXPECT_EQ(first_difference(test, whole, harness::run(backend, test, chunk)), "")
        << test.name << ", chunks of " << chunk << ", on " << backend.device->info().description;
  }
  return whole;
}

void expect_right(std::span<Backend> backends, const Case& test, std::initializer_list<int> chunks = {1, 19}) {
  const harness::Results<double> expected = harness::reference(test);
  for (Backend& backend : backends) {
    EXPECT_LE(harness::relative_error(expect_same_bits(backend, test, chunks), expected), test.tolerance)
        << test.name << ", on " << backend.device->info().description;
  }
}

Experts& experts_of(Case& test) { return std::get<Experts>(test.program.ops.back()); }

TEST(Experts, DenseOnesOfUnevenSizeAreRightInGroupsOfEverySize) {
  auto backends = open_levels({75});
  for (const Precision precision : {kHalf, kSingle}) {
    const harness::ExpertShape shape{3, 2, 531, 141, true, {530, 2}};
    expect_right(backends, harness::experts_case("uneven", precision, dense_encoding(DType::bf16), shape, {}));
  }
}

TEST(Experts, QuantisedOnesAreRightAcrossBlocksAndInAShortLastBlock) {
  auto backends = open_levels();
  for (const auto& [encoding, hidden, inner] :
       {std::tuple{encodings::kQ80, 800, 96}, {encodings::kQ4K, 768, 256}, {encodings::kQ6K, 256, 512}}) {
    const harness::ExpertShape shape{3, 2, hidden, inner, true, {110, 2}};
    expect_right(backends, harness::experts_case(std::string(encoding.name), kBfloat, encoding, shape, {}));
  }
}

TEST(Experts, EachMayHaveItsOwnColumnOrderAndDownsAnotherEncoding) {
  auto backends = open_levels({75});
  Case test = harness::experts_case("reordered", kHalf, encodings::kQ80, {4, 2, 64, 32, false, {90, 2}}, {});
  for (int step = 3; Experts::Expert & expert : std::span(experts_of(test).experts).subspan(1)) {
    expert.gate = std::make_shared<Reordered>(expert.gate, step);
    expert.up = std::make_shared<Reordered>(expert.up, step);
    step += 2;
  }
  for (int step = 5; Experts::Expert & expert : experts_of(test).experts) {
    expert.down =
        std::make_shared<Reordered>(random_tensor(expert.down->name(), 64, 32, dense_encoding(DType::f16)), step);
    step += 2;
  }
  expect_right(backends, test);
}

TEST(Experts, GiveTheSameBitsFromOneTokenToThousands) {
  const Precision precision = kBfloat;
  const harness::ExpertShape shape{128, 8, 512, 192, false, {600, 600, 600, 600, 600, 600, 700}};
  Backend backend = open({}, 0);
  expect_same_bits(backend, harness::experts_case("many", precision, dense_encoding(precision.dtype), shape, {}),
                   {1, 40});
}

// Those that Hopper has a kernel of its own for. Neither size fills its last stage or its last run of tiles.
std::vector<std::tuple<Encoding, int, int>> warpgroup_formats() {
  return {{encodings::mxfp4(), 352, 288},
          {dense_encoding(DType::bf16), 328, 136},
          {encodings::fp8(ActivationScheme::fp8, 128, 128), 640, 128}};
}

TEST(Experts, AreRightOnHopperWithTheBitsOfOlderCardsInGroupsOfEveryWidth) {
  auto backends = open_levels({80});
  for (const auto& [encoding, hidden, inner] : warpgroup_formats()) {
    // Every token goes to both experts, so a chunk's size is that of its groups.
    const harness::ExpertShape shape{2, 2, hidden, inner, true, {420}};
    const Case test = harness::experts_case(std::string(encoding.name), kBfloat, encoding, shape,
                                            {.limit = {Limiting::shifted, 0.8F}});
    expect_right(std::span(backends).first(1), test, {1, 6, 7, 16, 17, 33, 48, 49, 65, 97, 129, 161, 192, 193});
    EXPECT_EQ(first_difference(test, harness::run(backends.front(), test), harness::run(backends.back(), test)), "")
        << test.name;
  }
}

TEST(Experts, AreRightWithoutGatesAndSoftlyLimitedInGroupsOfEverySize) {
  auto backends = open_levels({80});
  for (const auto& [encoding, hidden, inner] : warpgroup_formats()) {
    for (const Experts& op : {Experts{.activation = Activation::relu_squared}, {.limit = {Limiting::soft, 0.8F, 2}}}) {
      const harness::ExpertShape shape{2, 2, hidden, inner, true, {200}};
      expect_right(backends, harness::experts_case(std::string(encoding.name), kBfloat, encoding, shape, op));
    }
  }
}

// The chunks reach each size of group, and the first leaves experts idle. There are more patches than blocks.
TEST(Experts, GiveTheBitsOfOlderCardsOnHopperWhenTheirGroupsAreUneven) {
  auto backends = open_levels({80});
  for (const auto& [encoding, hidden, inner] : warpgroup_formats()) {
    const harness::ExpertShape shape{60, 4, hidden, inner, false, {700, 700, 600}};
    const Case test = harness::experts_case(std::string(encoding.name), kBfloat, encoding, shape,
                                            {.activation = Activation::gelu_tanh, .weigh_input = true});
    const harness::Results<float> own = expect_same_bits(backends.front(), test, {10, 90, 250});
    EXPECT_EQ(first_difference(test, own, harness::run(backends.back(), test)), "") << test.name;
  }
}

// An MXFP4 scale above 1 takes another way through Hopper's decoder.
TEST(Experts, GiveTheBitsOfOlderCardsOnHopperWithScalesOfAnySize) {
  auto backends = open_levels({80});
  for (const float deviation : {1e-30F, 3.0F, 1e20F}) {
    Case test = harness::experts_case("scaled", kBfloat, encodings::mxfp4(), {2, 2, 352, 288, false, {200}}, {});
    for (Experts::Expert& expert : experts_of(test).experts) {
      expert.down = random_tensor(expert.down->name(), 352, 288, encodings::mxfp4(), deviation);
    }
    const harness::Results<float> own = expect_same_bits(backends.front(), test, {5, 40});
    EXPECT_EQ(first_difference(test, own, harness::run(backends.back(), test)), "") << deviation;
  }
}

TEST(Route, ChoosesDistinctExpertsFromEqualLogitsAndFromNan) {
  constexpr int kSlots = 6;
  Backend backend = open({}, 0);
  for (const float factor : {0.0F, NAN}) {
    harness::Draft draft("route", kSingle);
    const Scale scale{.factor = factor, .in = draft.floats(72), .out = draft.floats(72)};
    draft.program.ops.emplace_back(scale);
    const Route route{.groups = 4, .kept_groups = 2, .logits = scale.out, .out = draft.floats(2 * kSlots)};
    const std::vector<float> routes = harness::run(backend, draft.with(route)).at(route.out);
    for (size_t i = 0; i < routes.size(); ++i) {
      const size_t column = i % (size_t{2} * kSlots);
      if (column < kSlots) {
        ASSERT_EQ(routes[i], static_cast<float>(column));
      } else {
        ASSERT_EQ(std::isnan(routes[i]), std::isnan(factor));
      }
    }
  }
}

// On Hopper a step of up to 16 tokens has one kernel for the norm and the router.
TEST(Route, GivesTheSameBitsWithItsNormAndAloneAndOnOlderCards) {
  auto backends = open_levels({80});
  for (const Precision precision : {kBfloat, kHalf}) {
    for (const auto& [experts, hidden] : {std::pair{128, 2048}, {32, 2880}, {9, 144}, {70, 4096}}) {
      const harness::ExpertShape shape{experts, 4, hidden, 32, experts % 16 != 0, {70, 3}};
      const Case test = harness::mixture_case(precision, shape, {.normalise = true});
      const harness::Results<float> own = expect_same_bits(backends.front(), test, {2, 16});
      EXPECT_EQ(first_difference(test, own, harness::run(backends.back(), test)), "") << hidden;
    }
  }
}

// The library takes the whole text and Hopper's own kernel the chunks, so other kernels quantise the gate's results.
TEST(Fp8, AnMlpIsRightWhicheverKernelQuantisesItsInputs) {
  auto backends = open_levels({89});
  for (const Precision precision : {kBfloat, kHalf}) {
    for (const auto& [hidden, inner] : {std::pair{512, 1536}, {144, 208}}) {
      Case test = harness::mlp_case(precision, encodings::fp8(ActivationScheme::fp8), hidden, inner);
      test.lengths = {200, 3};
      expect_right(backends, test, {3, 70});
    }
  }
}

TEST(HeadLinear, IsRightInGroupsOfEverySize) {
  auto backends = open_levels({80});
  Case test = harness::head_linear_case(kBfloat, 3, 136, 200, 8);
  test.lengths = {270, 2};
  expect_right(backends, test);
  EXPECT_EQ(first_difference(test, harness::run(backends.front(), test), harness::run(backends.back(), test)), "");
}

TEST(Recurrent, OpsAreRightAtTheirGreatestSizes) {
  auto backends = open_levels();
  for (const Precision precision : {kBfloat, kSingle}) {
    expect_right(backends, harness::convolution_case(precision, 1300, 10, true), {1, 3, 19});
    expect_right(backends, harness::convolution_case(precision, 40, 5), {1, 3, 19});
    expect_right(backends, harness::delta_rule_case(precision, 1, 2, 256, 72, true));
    expect_right(backends, harness::delta_rule_case(precision, 2, 2, 130, 133, false));
  }
}

// Runs of 16 start on a chunk, and the others anywhere in one.
TEST(StateSpace, IsRightOnTensorCoresAndWithoutAtThePublishedSizes) {
  auto backends = open_levels({75, 86});
  for (const auto& [key_size, value_size] :
       {std::pair{128, 64}, {128, 32}, {128, 80}, {128, 16}, {256, 64}, {256, 128}}) {
    const harness::StateSpaceShape shape{4, 2, key_size, value_size, false, {150, 1, 16, 47}};
    expect_right(backends, harness::state_space_case(kBfloat, shape), {1, 3, 16, 19, 70});
  }
}

// The steps end at every place in a chunk, and the longer ones cross a block's runs of chunks.
TEST(Recurrent, TheChunkedDeltaRuleIsRightWhereverStepsEnd) {
  auto backends = open_levels();
  for (const auto& [key_heads, heads, value_size] : {std::tuple{2, 4, 128}, {1, 1, 64}, {1, 2, 192}}) {
    Case test = harness::delta_rule_case(kBfloat, key_heads, heads, 128, value_size, false);
    test.lengths = {300, 1, 16, 65};
    expect_right(backends, test, {1, 3, 7, 16, 19, 64, 131});
  }
}

// Some drafts finish a chunk, which must not reach the saved state.
TEST(Recurrent, RejectedDraftsLeaveNoTraceInAChunkedState) {
  Backend backend = open({}, 0);
  Case test = harness::delta_rule_case(kBfloat, 1, 2, 128, 128, false);
  test.lengths = {200, 40};
  const harness::Results<float> whole = harness::run(backend, test);
  for (const auto& [chunk, drafts] : {std::pair{1, 3}, {3, 16}, {16, 1}, {60, 9}}) {
    EXPECT_EQ(first_difference(test, whole, harness::run(backend, test, chunk, drafts)), "")
        << chunk << " and " << drafts;
  }
}

// The state neither lasts so long that it gathers errors, nor falls so fast that its decays' ratios overflow.
TEST(Recurrent, TheChunkedDeltaRuleIsRightAtAnyRateOfDecay) {
  auto backends = open_levels();
  Case test = harness::delta_rule_case(kBfloat, 1, 4, 128, 64, false);
  std::get<DeltaRule>(test.program.ops.back()).rates = std::vector{0.0F, 1e-3F, 16.0F, 1e30F};
  test.lengths = {3000};
  expect_right(backends, test, {1001});
}

TEST(Attention, GivesTheSameBitsWhenAKernelOfItsOwnMergesTheTiles) {
  Backend backend = open({}, 0);
  for (const int size : {64, 128, 192, 256}) {
    harness::AttentionShape shape{2, 1, size, 16, true, {2700, 130}};
    shape.sinks = true;
    expect_same_bits(backend, harness::attention_case(kBfloat, DType::bf16, shape), {4});
  }
}

TEST(Attention, WideHeadsGiveTheBitsOfOlderCardsOnHopper) {
  auto backends = open_levels({80});
  for (const Precision precision : {kBfloat, kHalf}) {
    for (const int size : {256, 160}) {
      // There are more blocks of rows than the card has multiprocessors.
      const Case test = harness::attention_case(precision, precision.dtype, {16, 2, size, 32, true, {900, 300, 5}});
      const harness::Results<float> own = expect_same_bits(backends.front(), test, {333});
      EXPECT_EQ(first_difference(test, own, harness::run(backends.back(), test)), "") << test.name;
    }
  }
}

// The first run has more blocks than the kernel for few takes, and fewer once the short sequences have ended.
TEST(StateSpace, GivesTheSameBitsInFewBlocksAndInMany) {
  Backend backend = open({}, 0);
  expect_same_bits(backend, harness::state_space_case(kBfloat, {64, 8, 128, 64, false, {90, 70, 3, 5, 2}}), {7, 32});
}

TEST(LatentAttention, IsRightForAnyNumberOfHeadsAndTypeOfCache) {
  auto backends = open_levels({80, 86});
  const Precision precision = kBfloat;
  for (const DType cache : {precision.dtype, DType::f16, DType::f8_e4m3, DType::i8}) {
    expect_right(backends, harness::attention_case(precision, cache, harness::latent_shape(2, 64, 512, {135, 1, 6})));
  }
  for (const int heads : {40, 128}) {
    const harness::AttentionShape shape = harness::latent_shape(heads, 64, 512, {21, 2});
    expect_right(backends, harness::attention_case(precision, precision.dtype, shape), {1});
  }
}

TEST(LatentAttention, GivesTheSameBitsWhetherOrNotBlocksShareAToken) {
  const Precision precision = kBfloat;
  for (Backend& backend : open_levels({86})) {
    for (const int heads : {16, 20}) {
      const harness::AttentionShape shape = harness::latent_shape(heads, 64, 512, {410});
      expect_same_bits(backend, harness::attention_case(precision, precision.dtype, shape), {3, 65});
    }
  }
  // The merge has a path of its own for 48 pieces or more.
  const harness::AttentionShape far = harness::latent_shape(2, 64, 512, {6300});
  expect_same_bits(open_levels().front(), harness::attention_case(precision, precision.dtype, far), {2});
}

}  // namespace
}  // namespace quire::cuda
