// What the runtime and the program work out without any device.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "program/entry_points.h"
#include "program/passes.h"
#include "runtime/kernels/builder.h"
#include "runtime/steps/row_copies.h"

namespace quire {
namespace {

using testing::ElementsAre;

// It has a kernel for Scale, and one for a run of up to three of them.
struct MadeUpTarget final : KernelTarget {
  explicit MadeUpTarget(bool fuses) {
    const auto build = [](const auto& /*ops*/, KernelBuilder& builder) {
      builder.scratch(1000);
      builder.constant(std::vector<float>(3));
      return [](const BatchView& /*view*/) {};
    };
    table.add<Scale>({"one", 0, ""}, [](const auto&...) { return true; }, build);
    const auto match = [](std::span<const Op> ops, const Program& /*program*/, int /*capabilities*/) {
      return ops.size() < 2 ? 0 : std::min<size_t>(ops.size(), 3);
    };
    table.add_span<Scale>({"run", 1, ""}, match, build).fuses = fuses;
  }

  std::string name() const override { return "the made-up device"; }
  std::span<const KernelRow> kernels() const override { return table.rows; }
  size_t page_bytes(const CacheInfo& /*cache*/) const override { return 64; }
  size_t overhead_bytes(const Program& /*program*/, const CompileOptions& /*options*/, int /*pages*/) const override {
    return 0;
  }

  int capabilities = 0;
  KernelTableOf<MadeUpTarget, BatchView> table;
};

constexpr size_t kValueBytes = 256;

// Op i makes value i + 1 of value i.
Program chain_of(int count) {
  Program program{.max_tokens = 1, .max_outputs = 1};
  program.add_value({.width = 64});
  for (ValueId in = 0; in < count; ++in) {
    program.ops.emplace_back(Scale{.in = in, .out = program.add_value({.width = 64})});
  }
  return program;
}

std::vector<size_t> span_sizes(const Program& program) {
  std::vector<size_t> sizes;
  for (const ChosenKernel& kernel : choose_kernels(program, MadeUpTarget(false))) sizes.push_back(kernel.ops.size());
  return sizes;
}

TEST(Spans, TakeRunsOfOpsButNeverCrossAnEntryPoint) {
  Program program = chain_of(7);
  EXPECT_THAT(span_sizes(program), ElementsAre(3, 3, 1));
  declare_entry_points(program, {{"model", 0, 2}, {"context", 2, 6}, {"draft", 3, 7}});
  EXPECT_THAT(span_sizes(program), ElementsAre(2, 1, 3, 1));
}

TEST(Spans, KeepAllTheirOperandsApart) {
  const Program program = chain_of(3);
  EXPECT_EQ(lay_out(program, MadeUpTarget(false)).arena.bytes, 4 * kValueBytes);
}

TEST(Spans, ThatFuseTakeNoSpaceForWhatNobodyElseReads) {
  Program program = chain_of(3);
  EXPECT_EQ(lay_out(program, MadeUpTarget(true)).arena.bytes, 2 * kValueBytes);
  program.ops.emplace_back(Scale{.in = 1, .out = program.add_value({.width = 64})});
  const ArenaLayout arena = lay_out(program, MadeUpTarget(true)).arena;
  EXPECT_NE(arena[1].stride, 0);
  EXPECT_EQ(arena[2].stride, 0);
}

TEST(Needs, AreWhatTheKernelsAskFor) {
  const Program program = chain_of(4);
  const MadeUpTarget target(false);
  const Measurement measured = measure(program, {}, target, lay_out(program, target));
  EXPECT_EQ(measured.needs.weight_bytes, 2 * 3 * sizeof(float));
  EXPECT_EQ(measured.scratch_bytes, 1000U);
  ASSERT_EQ(measured.needs.kernels.size(), 2U);
  EXPECT_EQ(measured.needs.kernels[0].op, "scale + scale + scale");
  EXPECT_EQ(measured.needs.kernels[1].kernel, "one");
}

TEST(Needs, NameAnOpWithNoKernel) {
  Program program = chain_of(0);
  program.ops.emplace_back(Add{0, 0, program.add_value({.width = 64})});
  EXPECT_THAT([&] { lay_out(program, MadeUpTarget(false)); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("the made-up device has no kernel for add")));
}

TEST(EntryPoints, SayWhatTheyTakeAndLeave) {
  Program program = chain_of(4);
  program.ops.emplace_back(Rotations{.frequencies = {1}, .out = program.add_value({.width = 2}), .axes = {2}});
  declare_entry_points(program, {{"model", 0, 2}, {"draft", 2, 5}});
  const EntryPoint& model = program.entries.at(0);
  const EntryPoint& draft = program.entries.at(find_entry_point(program, "draft"));
  EXPECT_THAT(model.inputs, ElementsAre(0));
  EXPECT_THAT(model.outputs, ElementsAre(2));
  EXPECT_EQ(model.position_axes, 0);
  EXPECT_THAT(draft.inputs, ElementsAre(2));
  EXPECT_THAT(draft.outputs, ElementsAre(4, 5));
  EXPECT_EQ(draft.position_axes, 3);
  EXPECT_THROW(find_entry_point(program, "tower"), Error);
}

TEST(Passes, ALastConvolutionStillSeesEveryToken) {
  Program program = chain_of(0);
  program.states = {{1, ShortConvolution::kChannels}};
  const ValueId mixed = program.add_value({.width = 64});
  program.logits = program.add_value({.width = 64});
  program.ops = {ShortConvolution{.taps = 2, .in = 0, .out = mixed}, Scale{.in = mixed, .out = program.logits}};
  select_outputs_early(program);
  EXPECT_EQ(program.value(mixed).rows, Rows::tokens);
  EXPECT_EQ(program.value(program.logits).rows, Rows::outputs);
}

// Stored KV entries are found by a hash of this text.
TEST(Description, KeepsItsReleasedWording) {
  const TensorPtr w = random_tensor("w", 2, 4, dense_encoding(DType::f32));
  const WeightVector v(3);
  Program program;
  program.add_value({.width = 4});
  program.ops = {Embed{w, EmbedIndex::position},
                 Add{0, 0, 0},
                 Scale{0.1F, 30},
                 Shuffle{{2, 0}},
                 Norm{NormKind::layer, 1e-5F, 2, v},
                 Linear{{w, w}, v, Activation::silu, true},
                 Adapt{{{7, 0}}, Activation::silu, true},
                 HeadLinear{{w}},
                 Gate{},
                 Route{Scoring::sigmoid, v, 4, 2, 1, true, 2.5F},
                 Experts{std::vector(2, Experts::Expert{w, w, w, v}), Activation::silu, {Limiting::shifted, 7}},
                 Rotations{{1, 0.5F}},
                 PrepareAttention{1, 8, v, {}, 1e-6F, true, 0.1F, 9},
                 Attention{1, 8, 0.125F, 50, v},
                 ShortConvolution{2, 4, v},
                 DeltaRule{3, 2, 4, v, v},
                 Gather{},
                 SelectOutputs{}};
  const std::string t = "w[2x4 F32 block 0 activations 0] ";
  EXPECT_EQ(describe(program),
            "dtype float32\n"
            "embed ->: " +
                t +
                "by 1\n"
                "add %0[4 float32] %0[4 float32] -> %0[4 float32]: \n"
                "scale ->: factor 0.1 cap 30\n"
                "shuffle ->: 2 0\n"
                "norm ->: kind 1 epsilon 1e-05 groups 2 weight 3 bias 0\n"
                "linear ->: " +
                t + t +
                "bias 3 activation 1 gated true\n"
                "adapt %0[4 float32] ->: activation 1 gated true\n"
                "head_linear ->: " +
                t +
                "\n"
                "gate ->: activation 1\n"
                "route ->: scoring 1 bias 3 groups 4 2 1 normalise true scale 2.5 0\n"
                "experts ->: 2 of " +
                t + t + t +
                "biases 3 0 activation 1 limit 7 weigh_input false\n"
                "rotations ->: 1 0.5 scale 1\n"
                "prepare_attention ->: cache 1 heads 8 norms 3 0 epsilon 1e-06 interleaved true growth 0.1 9\n"
                "attention ->: cache 1 heads 8 scale 0.125 cap 50 sinks 3 bidirectional false\n"
                "short_convolution ->: state 2 taps 4\n"
                "delta_rule ->: state 3 heads 2 4\n"
                "gather ->: \n"
                "select_outputs ->: \n");
}

TEST(RowCopies, ThreadsShareManyRowsAndMissNone) {
  constexpr size_t kRows = 101;
  constexpr size_t kRowBytes = 150'001;
  std::string from;
  for (size_t row = 0; row < kRows; ++row) from.append(kRowBytes, static_cast<char>(row + 1));
  std::string to(from.size(), 0);
  std::vector<RowCopy> copies;
  for (size_t row = 0; row < kRows; ++row)
    copies.push_back({&to[(kRows - 1 - row) * kRowBytes], &from[row * kRowBytes]});
  copy_rows(copies, kRowBytes);
  EXPECT_TRUE(to == std::string(from.rbegin(), from.rend()));
}

}  // namespace
}  // namespace quire
