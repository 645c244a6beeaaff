#include <algorithm>
#include <utility>

#include "backend/cuda/gemm/formats/fixed_formats.h"
#include "backend/cuda/gemm/rings/ring_shape.h"
#include "backend/cuda/grouped/stack.h"
#include "backend/cuda/rows/operands.h"
#include "base/checked.h"

namespace quire::cuda {
namespace grouped {
namespace {

enum class Multiplier : uint8_t { plain, dense, quantised };

Multiplier multiplier_for(const Stack& stack, bool tensor_cores) {
  if (!tensor_cores) return Multiplier::plain;
  return stack.is_dense() ? Multiplier::dense : Multiplier::quantised;
}

void multiply(Multiplier multiplier, const Queue& queue, const Product& product) {
  if (multiplier == Multiplier::plain) return launch_plain(queue, product);
  multiplier == Multiplier::dense ? launch_dense(queue, product) : launch_quantised(queue, product);
}

// `usual` is how many pairs a matrix is likely to have.
int group_size_for(Multiplier multiplier, int usual) {
  if (multiplier == Multiplier::plain) return kPlainGroupSize;
  if (usual <= kSmallGroup) return kSmallGroup;
  if (multiplier == Multiplier::quantised) return kLargeQuantisedGroup;
  return usual <= 2 * kMediumGroup ? kMediumGroup : kLargeGroup;
}

// A larger group reads the weights less often, but leaves less shared memory for those that are on their way.
int warpgroup_size_for(const Grouping& grouping) {
  const int mean = gemm::divide_up(grouping.tokens * grouping.slots, grouping.matrices);
  if (mean <= 6) return kSmallWarpgroupGroup;
  return mean <= 48 ? kMediumWarpgroupGroup : kLargeWarpgroupGroup;
}

bool has_tensor_cores(const Program& program, ValueId in, const Capabilities& device) {
  return device.has_tensor_cores() && program.dtype != DType::f32 && program.value(in).type == program.dtype;
}

std::vector<Stack::Layer> gates_and_ups(const Experts& op) {
  std::vector<Stack::Layer> layers;
  for (const Experts::Expert& expert : op.experts) layers.push_back({expert.gate_and_up(), expert.gate_up_bias});
  return layers;
}

std::vector<Stack::Layer> downs(const Experts& op) {
  std::vector<Stack::Layer> layers;
  for (const Experts::Expert& expert : op.experts) layers.push_back({{expert.down}, expert.down_bias});
  return layers;
}

// An Experts op's matrices and the space between its kernels, worked out without a device.
struct ExpertsLayout {
  // A row for each token in the scratch space, which holds `width` numbers for each slot.
  struct Buffer {
    size_t offset = 0;
    int width = 0;  // 0 if it is not needed.
  };

  ExpertsLayout(const Experts& op, const Program& program)
      : gate_up(gates_and_ups(op), program),
        down(downs(op), program),
        type(program.value(op.in).type),
        max_tokens(program.max_rows(op.in)),
        slots(program.value(op.routes).width / 2) {
    const auto inner = static_cast<int>(op.experts.front().up->rows());
    if (gate_up.has_column_orders() || !rows_start_on(program, op.in, 16))
      gathered_in = buffer(program.value(op.in).width);
    if (down.has_column_orders()) gathered_hidden = buffer(inner);
    hidden = buffer(inner);
    results = buffer(program.value(op.out).width);
    pairs = take(sizeof(int32_t) * max_pairs());
    groups = take(sizeof(Group) * (max_pairs() + op.experts.size()));
    counters = take(sizeof(int32_t) * Grouping::kCounters);
  }

  size_t max_pairs() const { return static_cast<size_t>(max_tokens) * static_cast<size_t>(slots); }
  size_t take(size_t bytes) { return std::exchange(scratch_bytes, scratch_bytes + round_up<size_t>(bytes, 256)); }
  Buffer buffer(int width) {
    return {take(max_pairs() * static_cast<size_t>(round_up(width, 8)) * size_of(type)), width};
  }
  PairRows place(const Buffer& buffer, std::byte* scratch) const {
    const int step = round_up(buffer.width, 8);
    return {{scratch + buffer.offset, buffer.width, slots * step, type}, step};
  }

  Stack gate_up;
  Stack down;
  DType type;
  int max_tokens;
  int slots;
  Buffer gathered_in;
  Buffer gathered_hidden;
  Buffer hidden;
  Buffer results;
  size_t pairs = 0;
  size_t groups = 0;
  size_t counters = 0;
  size_t scratch_bytes = 0;
};

// One of an expert's two products, with the gathering of its input where that is needed.
struct Projection {
  Projection(const Stack& stack, bool tensor_cores, const PairRows& in, const PairRows& gathered, const PairRows& out,
             KernelBuilder& builder)
      : multiplier(multiplier_for(stack, tensor_cores)),
        source(in),
        orders(stack.load_column_orders(builder)),
        product(stack.load(builder)) {
    product.in = gathered.rows.width > 0 ? gathered : in;
    product.out = out;
    suits_warpgroups = tensor_cores && capabilities_of(builder).has_warpgroup_mma() && has_warpgroup_kernel(product);
  }

  bool gathers() const { return product.in.rows.data != source.rows.data; }

  // Launches the gathering, and gives the product that is to follow.
  Product prepare(const Queue& queue, const Grouping& grouping) const {
    if (gathers()) launch_gather(queue, grouping, source, orders, product.in);
    Product grouped = product;
    grouped.grouping = grouping;
    return grouped;
  }

  void launch(const Queue& queue, const Grouping& grouping) const {
    multiply(multiplier, queue, prepare(queue, grouping));
  }

  Multiplier multiplier;
  PairRows source;
  const int32_t* orders;
  Product product;
  bool suits_warpgroups = false;
};

class LoadedExperts {
 public:
  LoadedExperts(const Experts& op, const ExpertsLayout& layout, std::byte* scratch, bool tensor_cores,
                KernelBuilder& builder)
      : grouping_{.slots = layout.slots,
                  .matrices = static_cast<int>(op.experts.size()),
                  .routes = builder.matrix(op.routes),
                  .groups = reinterpret_cast<Group*>(scratch + layout.groups),
                  .pairs = reinterpret_cast<int32_t*>(scratch + layout.pairs),
                  .first_expert = op.first_expert,
                  .counters = reinterpret_cast<int32_t*>(scratch + layout.counters)},
        gate_up_(layout.gate_up, tensor_cores, {builder.matrix(op.in)}, layout.place(layout.gathered_in, scratch),
                 layout.place(layout.hidden, scratch), builder),
        down_(layout.down, tensor_cores, gate_up_.product.out, layout.place(layout.gathered_hidden, scratch),
              layout.place(layout.results, scratch), builder),
        out_(builder.matrix(op.out)),
        multiprocessors_(capabilities_of(builder).multiprocessors),
        uses_warpgroups_(gate_up_.suits_warpgroups && down_.suits_warpgroups) {
    gate_up_.product.weighs = op.weigh_input;
    gate_up_.product.gated = op.has_gates();
    gate_up_.product.activation = op.activation;
    gate_up_.product.limit = op.limit;
  }

  void operator()(const ForwardPass& pass, const SumAndNorm* after = nullptr) const {
    Grouping grouping = grouping_;
    grouping.tokens = pass.rows(out_);
    grouping.group_size = uses_warpgroups_ ? warpgroup_size_for(grouping) : mma_size_for(grouping);
    const Queue& queue = pass.queue;
    if (grouping.is_sorted()) launch_sort(queue, grouping);
    if (uses_warpgroups_) {
      launch_warpgroups(queue, gate_up_.prepare(queue, grouping), {.multiprocessors = multiprocessors_});
      launch_warpgroups(queue, down_.prepare(queue, grouping),
                        {.multiprocessors = multiprocessors_, .counter = 1, .follows = !down_.gathers()});
    } else {
      gate_up_.launch(queue, grouping);
      down_.launch(queue, grouping);
    }
    const bool weighs = !gate_up_.product.weighs;
    after == nullptr ? launch_sum(queue, grouping, down_.product.out, weighs, out_)
                     : launch_sum_and_norm(queue, grouping, down_.product.out, weighs, *after);
  }

 private:
  int mma_size_for(const Grouping& grouping) const {
    // Twice the mean, since some experts are busier than others.
    const int usual = std::min(grouping.tokens, 2 * grouping.tokens * grouping.slots / grouping.matrices);
    return std::min(group_size_for(gate_up_.multiplier, usual), group_size_for(down_.multiplier, usual));
  }

  Grouping grouping_;
  Projection gate_up_;
  Projection down_;
  Matrix out_;
  int multiprocessors_;
  bool uses_warpgroups_;
};

bool accepts_experts(const Experts& experts, const Program& program, const Capabilities& /*device*/) {
  const bool gates_itself = experts.activation == Activation::silu || experts.activation == Activation::gelu_tanh;
  const bool activates = experts.has_gates() ? gates_itself : experts.activation == Activation::relu_squared;
  return activates && have_one_type(program, {experts.out, experts.in}) &&
         program.value(experts.routes).type == DType::f32 && Stack::can_stack(gates_and_ups(experts)) &&
         Stack::can_stack(downs(experts));
}

bool accepts_tensor_experts(const Experts& experts, const Program& program, const Capabilities& device) {
  return has_tensor_cores(program, experts.in, device) && accepts_experts(experts, program, device);
}

bool accepts_weight_only_experts(const Experts& experts, const Program& program, const Capabilities& device) {
  const Experts::Expert& first = experts.experts.front();
  return first.up->encoding().activations == ActivationScheme::unquantized &&
         first.down->encoding().activations == ActivationScheme::unquantized &&
         accepts_tensor_experts(experts, program, device);
}

template <bool kTensorCores>
LoadedExperts build_experts(const Experts& experts, KernelBuilder& builder) {
  const ExpertsLayout layout(experts, builder.program);
  return {experts, layout, builder.scratch(layout.scratch_bytes), kTensorCores, builder};
}

// Of two operands of which one is `known`, the other. None if neither is.
ValueId other_operand(ValueId left, ValueId right, ValueId known) {
  if (left != known && right != known) return kNoValue;
  return left == known ? right : left;
}

// The experts, perhaps the addition of a shared expert, and a norm that adds the result to the residual.
size_t match_experts_and_norm(std::span<const Op> ops, const Program& program, const Capabilities& device) {
  const auto& experts = std::get<Experts>(ops.front());
  const Add* add = ops.size() > 1 ? std::get_if<Add>(&ops[1]) : nullptr;
  const size_t count = add != nullptr ? 3 : 2;
  const Norm* norm = whole_row_norm(ops, count - 1, kMaxSumNormWidth, program);
  if (norm == nullptr) return 0;
  const ValueId sum = add != nullptr ? add->out : experts.out;
  const auto is_earlier = [&](ValueId id) {
    return id != kNoValue && root_of(program, id) != root_of(program, experts.out) &&
           root_of(program, id) != root_of(program, sum);
  };
  const bool adds_shared = add == nullptr || (is_earlier(other_operand(add->left, add->right, experts.out)) &&
                                              have_one_type(program, {add->out, add->left, add->right}));
  const bool adds_residual = is_earlier(other_operand(norm->in, norm->addend, sum));
  return adds_shared && adds_residual && accepts_tensor_experts(experts, program, device) ? count : 0;
}

auto build_experts_and_norm(std::span<const Op> ops, KernelBuilder& builder) {
  for (const Op& op : ops) builder.choose_part(op);
  const auto& experts = std::get<Experts>(ops.front());
  const Add* add = std::get_if<Add>(&ops[1]);
  const auto& norm = std::get<Norm>(ops.back());
  const LoadedExperts loaded = build_experts<true>(experts, builder);
  SumAndNorm after{.norm = load_norm_arguments(norm, builder), .routed = builder.matrix(experts.out)};
  if (add != nullptr) after.shared = builder.matrix(other_operand(add->left, add->right, experts.out));
  if (norm.in == (add != nullptr ? add->out : experts.out)) std::swap(after.norm.in, after.norm.addend);
  return [loaded, after](const ForwardPass& pass) { loaded(pass, &after); };
}

std::vector<Stack::Layer> heads_of(const HeadLinear& linear) {
  std::vector<Stack::Layer> layers;
  for (const TensorPtr& weight : linear.weights) layers.push_back({{weight}});
  return layers;
}

bool accepts_heads(const HeadLinear& linear, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {linear.out, linear.in}) && Stack::can_stack(heads_of(linear));
}

bool accepts_tensor_heads(const HeadLinear& linear, const Program& program, const Capabilities& device) {
  const auto runs_are_aligned = [&](ValueId id) {
    return rows_start_on(program, id, 16) && program.value(id).width / std::ssize(linear.weights) % 8 == 0;
  };
  return accepts_heads(linear, program, device) && has_tensor_cores(program, linear.in, device) &&
         runs_are_aligned(linear.in) && runs_are_aligned(linear.out);
}

// For a few tokens a warp of the grouped kernel is slow to decode a whole tile, where the chain kernel has teams that
// share it. That one takes a stack in a common format as one matrix, and gives the same bits unless it halves its sums.
class ChainedHeads {
 public:
  ChainedHeads(const HeadLinear& linear, const gemm::PackedMatrix& one, const KernelBuilder& builder)
      : capabilities_(capabilities_of(builder)), head_tiles_(one.tiles) {
    const auto heads = static_cast<int>(linear.weights.size());
    const Matrix out = builder.matrix(linear.out);
    product_ = {.weights = one, .in = builder.matrix(linear.in), .epilogue = {out, out.type}};
    product_.weights.tiles *= heads;
    suits_ = gemm::is_fixed(one.format) && gemm::max_ring_tokens(product_.weights, false, capabilities_) > 0 &&
             product_.in.width == heads * one.columns && out.width == product_.weights.tiles * gemm::kTileRows;
  }

  // Returns whether it has taken the pass.
  bool launch(const ForwardPass& pass) const {
    if (!suits_) return false;
    gemm::Product product = product_;
    product.tokens = pass.rows(product.in);
    gemm::RingShape shape = gemm::choose_ring_shape(product, capabilities_);
    if (shape.warpgroups || shape.cluster != 1 || shape.parts != 1 || head_tiles_ % shape.tiles != 0) return false;
    shape.head_tiles = head_tiles_;
    gemm::launch_ring(pass.queue, product, shape);
    return true;
  }

 private:
  Capabilities capabilities_;
  int head_tiles_;
  gemm::Product product_;
  bool suits_ = false;
};

template <bool kTensorCores>
Launcher build_heads(const HeadLinear& linear, KernelBuilder& builder) {
  const auto heads = static_cast<int>(linear.weights.size());
  const auto runs_of = [&](ValueId id) {
    Matrix rows = builder.matrix(id);
    rows.width /= heads;
    return PairRows{rows, rows.width};
  };
  const Stack stack(heads_of(linear), builder.program);
  const Projection projection(stack, kTensorCores, runs_of(linear.in), {}, runs_of(linear.out), builder);
  const int multiprocessors = capabilities_of(builder).multiprocessors;
  const ChainedHeads chained(linear, projection.product.weights, builder);
  return [projection, chained, heads, multiprocessors](const ForwardPass& pass) {
    if (kTensorCores && chained.launch(pass)) return;
    Grouping grouping{.tokens = pass.rows(projection.product.out.rows), .slots = heads, .matrices = heads};
    if (projection.suits_warpgroups) {
      grouping.group_size = warpgroup_size_for(grouping);
      launch_warpgroups(pass.queue, projection.prepare(pass.queue, grouping),
                        {.multiprocessors = multiprocessors, .follows = true});
    } else {
      grouping.group_size = group_size_for(projection.multiplier, grouping.tokens);
      projection.launch(pass.queue, grouping);
    }
  };
}

}  // namespace
}  // namespace grouped

void add_grouped_kernels(KernelTable& table) {
  table.add<Experts>(
      {"experts_fma", 0,
       "exact weights and unquantised activations on fp32 units, since tensor cores need sm_80 and a 16-bit --dtype"},
      grouped::accepts_experts, grouped::build_experts<false>);
  table.add<Experts>({"experts_mma_widened", 1,
                      "tokens are grouped by expert for 16-bit tensor cores; activations stay in 16 bits, though the "
                      "checkpoint names narrower ones"},
                     grouped::accepts_tensor_experts, grouped::build_experts<true>);
  table.add<Experts>(
      {"experts_mma", 2,
       "tokens are grouped by expert for 16-bit tensor cores; quantised weights are decoded as they are read"},
      grouped::accepts_weight_only_experts, grouped::build_experts<true>);
  table.add_span<Experts>({"experts_and_norm", 3, "the kernel that adds the experts' results also runs the next norm"},
                          grouped::match_experts_and_norm, grouped::build_experts_and_norm);
  table.add<HeadLinear>({"heads_fma", 0, "any card; fp32 units"}, grouped::accepts_heads, grouped::build_heads<false>);
  table.add<HeadLinear>({"heads_mma", 1, "16-bit tensor cores, for sm_80 or later and heads in steps of 8"},
                        grouped::accepts_tensor_heads, grouped::build_heads<true>);
}

}  // namespace quire::cuda
