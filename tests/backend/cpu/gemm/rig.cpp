#include "rig.h"

#include <algorithm>
#include <cmath>

namespace quire::cpu {
namespace {

constexpr int kMargin = 3;  // Floats on each side of a row, which also leave it unaligned.
constexpr size_t kScratchGuard = 4096;
constexpr std::byte kNanByte{0xFF};

}  // namespace

GemmRig::GemmRig(Linear linear, const RigOptions& options, bool with_embed) : pool_(options.threads) {
  program_.dtype = options.dtype;
  program_.max_tokens = options.max_tokens;
  int64_t outputs = 0;
  for (const TensorPtr& weight : linear.weights) outputs += weight->rows();
  linear.in = in_ = add_view(static_cast<int>(linear.weights.front()->columns()));
  linear.out = out_ = add_view(static_cast<int>(linear.gated ? outputs / 2 : outputs));

  const CompileOptions compile_options;
  Setup setup{program_, compile_options, options.tier, options.threads};
  const auto make = [&](const Op& op) {
    auto kernel = select_kernel(gemm_kernels(), op, program_, options.tier, "cpu").launcher(op, setup);
    kernel->load(pool_);
    return kernel;
  };
  if (with_embed) embed_ = make(Embed{.table = linear.weights.front(), .out = in_});
  linear_ = make(linear);
  weight_bytes_ = setup.weight_bytes;
  note_ = setup.note;
  scratch_ = Pages(setup.scratch_bytes + kScratchGuard);
}

ValueId GemmRig::add_view(int width) {
  const int stride = width + 2 * kMargin;
  const size_t offset = program_.arena_bytes + kMargin * sizeof(float);
  program_.arena_bytes += sizeof(float) * stride * program_.max_tokens;
  return program_.add_value({.width = width, .offset = offset, .stride = stride});
}

std::vector<float> GemmRig::multiply(std::span<const float> inputs) {
  return run(*linear_, {.tokens = std::vector<TokenId>(inputs.size() / program_.value(in_).width)}, inputs, out_);
}

std::vector<float> GemmRig::embed(const std::vector<TokenId>& tokens) {
  return run(*embed_, {.tokens = tokens}, {}, in_);
}

std::vector<float> GemmRig::run(const Kernel& kernel, const Batch& batch, std::span<const float> inputs, ValueId out) {
  std::vector<float> arena(program_.arena_bytes / sizeof(float), NAN);
  std::fill_n(scratch_.data(), scratch_.size(), kNanByte);
  const Step step{batch, {}, reinterpret_cast<std::byte*>(arena.data()), {}, scratch_.data(), pool_};
  const Matrix in = step.matrix(program_.value(in_));
  const size_t width = in.width;
  const auto input_rows = static_cast<int>(inputs.size() / width);
  for (int row = 0; row < input_rows; ++row) std::copy_n(&inputs[row * width], width, in.row(row));

  kernel.run(step);

  const Matrix result = step.matrix(program_.value(out));
  std::vector<float> values;
  for (int row = 0; row < result.rows; ++row) {
    values.insert(values.end(), result.row(row), result.row(row) + result.width);
    std::fill_n(result.row(row), result.width, NAN);
  }
  for (int row = 0; row < input_rows; ++row) std::fill_n(in.row(row), width, NAN);
  const std::byte* end = scratch_.data() + scratch_.size();
  if (!std::all_of(arena.begin(), arena.end(), [](float value) { return std::isnan(value); }) ||
      std::count(end - kScratchGuard, end, kNanByte) != kScratchGuard) {
    fail(ErrorKind::internal, "the kernel wrote outside its output and its scratch space");
  }
  return values;
}

}  // namespace quire::cpu
