#include "backend/cuda/gemm/linear.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>

#include "backend/cuda/gemm/formats/weights.h"
#include "backend/cuda/gemm/fp8/fp8.h"
#include "backend/cuda/gemm/fp8/quantise.h"
#include "backend/cuda/gemm/library/library.h"
#include "backend/cuda/gemm/rings/ring_shape.h"
#include "backend/cuda/gemm/stream/stream_shape.h"
#include "backend/cuda/rows/operands.h"
#include "base/checked.h"
#include "program/entry_points.h"

namespace quire::cuda::gemm {
namespace {

// The batches from which the library is faster than the streaming kernel. For a quantised weight it must first pay for
// writing the weight out in 16 bits.
constexpr int kDenseLibraryTokens = 33;
constexpr int kQuantisedLibraryTokens = 193;
constexpr int kFp8LibraryTokens = 129;
constexpr int kNever = std::numeric_limits<int>::max();

// The library takes a matrix in panels of rows, which bound the scratch space for decoded weights and for sums.
constexpr size_t kMaxPanelBytes = size_t{512} << 20;
constexpr size_t kLibraryOverheadBytes = size_t{192} << 20;  // Its handle and its kernels' code.

// Offsets in the shared scratch space.
struct Scratch {
  size_t gathered = 0;
  size_t quantised = 0;
  size_t token_scales = 0;
  size_t quantised_end = 0;
  size_t decoded = 0;
  size_t sums = 0;
  size_t bytes = 0;

  size_t take(int rows, int width, DType type) {
    const size_t size = static_cast<size_t>(rows) * static_cast<size_t>(width) * size_of(type);
    return std::exchange(bytes, bytes + round_up<size_t>(size, 256));
  }
};

// The kernels that a Linear runs and the space between them, worked out without a device.
struct LinearPath {
  LinearPath(const Linear& linear, Arithmetic kind, const PackedMatrix& weights, const Program& program,
             const Capabilities& capabilities, size_t taken_scratch)
      : arithmetic(kind), scratch{.bytes = taken_scratch} {
    const ValueInfo& in = program.value(linear.in);
    const ValueInfo& out = program.value(linear.out);
    const int max_tokens = program.max_rows(linear.in);
    const bool fp8 = arithmetic == Arithmetic::fp8_mma;
    const bool dense = weights.format.levels == Levels::dense;

    gathers = !linear.weights.front()->column_order().empty() || !rows_start_on(program, linear.in, 16);
    if (gathers) scratch.gathered = scratch.take(max_tokens, round_up(in.width, 16), in.type);
    shape = {.columns = in.width, .operand_type = fp8 ? DType::f8_e4m3 : in.type};
    shape.scaled = fp8 && library_applies_scales(capabilities);
    const bool unfinished = !linear.bias.empty() || (fp8 && !shape.scaled);
    shape.sum_type = unfinished || arithmetic == Arithmetic::fp32 ? DType::f32 : out.type;

    if (arithmetic == Arithmetic::mma) ring_tokens = max_ring_tokens(weights, linear.gated, capabilities);
    if (ring_tokens >= max_tokens) return;

    // With a part of a 64-column tile left over, some of the library's kernels take that part first.
    if (arithmetic == Arithmetic::mma && in.width % 64 == 0) {
      library_tokens = dense ? kDenseLibraryTokens : kQuantisedLibraryTokens;
    }
    if (ring_tokens != 0) library_tokens = ring_tokens + 1;
    if (fp8) {
      scratch.quantised = scratch.take(max_tokens, in.width, DType::f8_e4m3);
      scratch.token_scales = scratch.take(max_tokens, 1, DType::f32);
      scratch.quantised_end = scratch.bytes;
      has_own_fp8 = shape.scaled && has_fp8_kernel(in.width, capabilities);
      library_tokens = has_own_fp8 ? kFp8LibraryTokens : 1;
    }
    if (library_tokens > max_tokens) return;

    // A whole value has padding for a tile's spare rows to land in, and a view does not.
    has_epilogue = unfinished || linear.gated || linear.activation != Activation::none || out.parent != kNoValue;
    const size_t row_bytes = std::max(dense ? 0 : static_cast<size_t>(in.width) * 2,
                                      has_epilogue ? static_cast<size_t>(max_tokens) * size_of(shape.sum_type) : 0);
    const size_t panels = ceil_div(row_bytes * kTileRows * static_cast<size_t>(weights.tiles), kMaxPanelBytes);
    shape.rows =
        kTileRows * (panels > 1 ? round_up(divide_up(weights.tiles, static_cast<int>(panels)), 16) : weights.tiles);
    if (!dense) scratch.decoded = scratch.take(shape.rows, in.width, in.type);
    if (has_epilogue) scratch.sums = scratch.take(max_tokens, shape.rows, shape.sum_type);
  }

  bool uses_library() const { return shape.rows != 0; }

  Arithmetic arithmetic;
  bool gathers = false;
  int ring_tokens = 0;          // The most.
  int library_tokens = kNever;  // The fewest.
  bool has_own_fp8 = false;
  bool has_epilogue = false;
  LibraryShape shape;
  Scratch scratch;
};

class LoadedLinear {
 public:
  // It leaves the first `taken_scratch` bytes of the scratch space alone.
  LoadedLinear(const Linear& linear, Arithmetic arithmetic, const Weights& weights, const RunningProduct& before,
               KernelBuilder& builder, size_t taken_scratch = 0)
      : capabilities_(capabilities_of(builder)),
        path_(linear, arithmetic, weights.packer().layout(), builder.program, capabilities_, taken_scratch),
        scratch_(builder.scratch(path_.scratch.bytes)),
        order_(weights.load_column_order(builder)),
        product_{.weights = weights.load(builder),
                 .in = builder.matrix(linear.in),
                 .epilogue = {builder.matrix(linear.out), path_.shape.sum_type,
                              builder.constant(weights.packer().in_stored_order(linear.bias), linear.bias.name),
                              linear.activation, linear.gated}} {
    if (!path_.gathers) before_ = before;
    if (!path_.uses_library()) return;
    builder.expect_overhead("cuBLASLt", kLibraryOverheadBytes);
    if (!builder.has_device()) return;
    library_ =
        builder.shared<Library>(&kLibraryOverheadBytes, [&] { return std::make_shared<Library>(capabilities_); });
    library_->prepare(path_.shape, path_.library_tokens, builder.program.max_rows(linear.in), queue_of(builder));
  }

  RunningProduct running() const { return {product_, path_.gathers ? 0 : path_.ring_tokens}; }

  // Where an FP8 product has its input, and the end of that in the scratch space.
  QuantisedRows quantised() const {
    return {{scratch_ + path_.scratch.quantised, product_.in.width, product_.in.width, DType::f8_e4m3},
            reinterpret_cast<float*>(scratch_ + path_.scratch.token_scales)};
  }
  size_t quantised_end() const { return path_.scratch.quantised_end; }

  // Whether another kernel may fill quantised() for this batch.
  bool takes_quantised(int tokens) const {
    return path_.arithmetic == Arithmetic::fp8_mma && !path_.gathers && (path_.has_own_fp8 || has_library(tokens));
  }

  // Whether one kernel can finish this batch's sums and quantise them.
  bool can_quantise_output(int tokens) const {
    const Epilogue& epilogue = product_.epilogue;
    return has_library(tokens) && epilogue.gated && size_of(path_.shape.sum_type) == 2 &&
           path_.shape.rows == 2 * epilogue.out.width && epilogue.out.width <= kMaxGatedQuantiseWidth;
  }

  // The output goes to `next` alone, if that is given.
  void operator()(const ForwardPass& pass, bool is_quantised = false, const QuantisedRows* next = nullptr) const {
    Product product = product_;
    product.tokens = pass.rows(product.in);
    if (path_.gathers) {
      const Matrix& in = product_.in;
      product.in = {scratch_ + path_.scratch.gathered, in.width, round_up(in.width, 16), in.type};
      launch_gather(pass.queue, in, order_, product.tokens, product.in);
    }
    if (path_.arithmetic == Arithmetic::fp32) return launch_simt(pass.queue, product);
    if (product.tokens <= path_.ring_tokens) return use_rings(pass.queue, product);
    if (path_.arithmetic == Arithmetic::fp8_mma) {
      if (!path_.has_own_fp8 && !has_library(product.tokens)) return launch_simt(pass.queue, product);
      if (!is_quantised) launch_quantise(pass.queue, product.in, product.tokens, quantised());
      product.in = quantised().codes;
    }
    if (has_library(product.tokens)) return use_library(pass.queue, product, next);
    if (path_.has_own_fp8) return launch_fp8(pass.queue, product, quantised().scales, capabilities_);
    launch_stream(pass.queue, product, choose_stream_shape(product.weights, product.tokens, capabilities_));
  }

 private:
  void use_rings(const Queue& queue, const Product& product) const {
    if (product.tokens > before_.ring_tokens)
      return launch_ring(queue, product, choose_ring_shape(product, capabilities_));
    Product before = before_.product;
    before.tokens = product.tokens;
    const RingShape leader = choose_ring_shape(before, capabilities_);
    launch_ring(queue, product, choose_ring_shape(product, capabilities_, &leader));
  }

  bool has_library(int tokens) const { return tokens >= path_.library_tokens && library_->serves(path_.shape, tokens); }

  void use_library(const Queue& queue, const Product& product, const QuantisedRows* next) const {
    LibraryOperands operands{.in = product.in, .tokens = product.tokens};
    if (path_.arithmetic == Arithmetic::fp8_mma) operands.token_scales = quantised().scales;
    const int panel_tiles = path_.shape.rows / kTileRows;
    for (int tile = 0; tile < product.weights.tiles; tile += panel_tiles) {
      multiply_panel(queue, operands, tile, std::min(panel_tiles, product.weights.tiles - tile), next);
    }
  }

  void multiply_panel(const Queue& queue, LibraryOperands operands, int first_tile, int tiles,
                      const QuantisedRows* next) const {
    const PackedMatrix& weights = product_.weights;
    const LibraryShape& shape = path_.shape;
    const int first_row = first_tile * kTileRows;
    if (weights.format.levels == Levels::dense) {
      operands.weights = weights.data + int64_t{first_tile} * weights.tile_bytes;
    } else {
      launch_dequantise(queue, weights, first_tile, tiles, shape.operand_type, scratch_ + path_.scratch.decoded);
      operands.weights = scratch_ + path_.scratch.decoded;
    }
    if (shape.scaled) operands.row_scales = weights.row_scales + first_row;

    const Matrix& out = product_.epilogue.out;
    operands.sums = {scratch_ + path_.scratch.sums, tiles * kTileRows, shape.rows, shape.sum_type};
    if (!path_.has_epilogue) {
      operands.sums.data = static_cast<std::byte*>(out.data) + static_cast<size_t>(first_row) * size_of(out.type);
      operands.sums.stride = out.stride;
    }
    library_->multiply(shape, operands, queue);
    if (!path_.has_epilogue) return;
    if (next != nullptr)
      return launch_gate_and_quantise(queue, operands.sums, operands.tokens, product_.epilogue, *next);
    const bool unscaled = path_.arithmetic == Arithmetic::fp8_mma && !shape.scaled;
    const PendingScales scales = unscaled ? PendingScales{weights.row_scales, operands.token_scales} : PendingScales{};
    launch_epilogue(queue, operands.sums, first_tile, operands.tokens, scales, product_.epilogue);
  }

  Capabilities capabilities_;
  LinearPath path_;
  std::byte* scratch_;
  const int32_t* order_;
  Product product_;
  RunningProduct before_;
  std::shared_ptr<Library> library_;
};

// Whether one op alone reads it.
bool has_one_reader(const Program& program, ValueId id) {
  const auto is_it = [&](ValueId other) { return root_of(program, other) == root_of(program, id); };
  const auto reads = [&](const Op& op) { return std::ranges::any_of(uses_of(op).inputs, is_it); };
  const auto leaves = [&](const EntryPoint& entry) { return std::ranges::any_of(entry.outputs, is_it); };
  return std::ranges::count_if(program.ops, reads) == 1 && std::ranges::none_of(entry_points(program), leaves);
}

}  // namespace

BuiltLinear build_linear(const Linear& linear, Arithmetic arithmetic, const RunningProduct& before,
                         KernelBuilder& builder) {
  const Weights weights(linear.weights, linear.gated, builder.program, capabilities_of(builder));
  const LoadedLinear loaded(linear, arithmetic, weights, before, builder);
  return {loaded, loaded.running()};
}

Launcher build_fp8_run(std::span<const Op> ops, KernelBuilder& builder) {
  for (const Op& op : ops) builder.choose_part(op);
  const auto load = [&](const Op& op, size_t taken_scratch) {
    const auto& linear = std::get<Linear>(op);
    const Weights weights(linear.weights, linear.gated, builder.program, capabilities_of(builder));
    return LoadedLinear(linear, Arithmetic::fp8_mma, weights, {}, builder, taken_scratch);
  };
  const NormArguments norm = load_norm_arguments(std::get<Norm>(ops[0]), builder);
  NormArguments fused_norm = norm;
  if (has_one_reader(builder.program, std::get<Norm>(ops[0]).out)) fused_norm.out = {};
  const auto second = ops.size() > 2 ? std::make_shared<const LoadedLinear>(load(ops[2], 0)) : nullptr;
  const LoadedLinear first = load(ops[1], second ? second->quantised_end() : 0);
  const bool hands_over = second && has_one_reader(builder.program, std::get<Linear>(ops[1]).out);
  return [norm, fused_norm, first, second, hands_over](const ForwardPass& pass) {
    const int tokens = pass.rows(norm.out);
    const bool fuses_norm = first.takes_quantised(tokens);
    fuses_norm ? launch_norm_and_quantise(pass.queue, fused_norm, tokens, first.quantised()) : launch_norm(pass, norm);
    const bool fuses_gate = hands_over && first.can_quantise_output(tokens) && second->takes_quantised(tokens);
    const QuantisedRows between = fuses_gate ? second->quantised() : QuantisedRows{};
    first(pass, fuses_norm, fuses_gate ? &between : nullptr);
    if (second) (*second)(pass, fuses_gate);
  };
}

}  // namespace quire::cuda::gemm
