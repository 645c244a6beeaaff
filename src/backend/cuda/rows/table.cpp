#include "backend/cuda/gemm/formats/weights.h"
#include "backend/cuda/gemm/linear.h"
#include "backend/cuda/rows/operands.h"
#include "backend/cuda/rows/router.h"
#include "base/checked.h"

namespace quire::cuda {
namespace {

bool accepts_shuffle(const Shuffle& shuffle, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {shuffle.out, shuffle.left, shuffle.right});
}

auto build_shuffle(const Shuffle& shuffle, KernelBuilder& builder) {
  std::vector<int32_t> padded = shuffle.columns;
  padded.resize(round_up(padded.size(), size_t{8}));
  return
      [columns = builder.constant(padded), left = builder.matrix(shuffle.left), right = builder.matrix(shuffle.right),
       out = builder.matrix(shuffle.out)](const ForwardPass& pass) { launch_shuffle(pass, columns, left, right, out); };
}

bool accepts_route(const Route& route, const Program& program, const Capabilities& /*device*/) {
  const ValueInfo& logits = program.value(route.logits);
  return have_one_type(program, {route.out, route.logits}) && logits.type == DType::f32 && logits.width <= kMaxExperts;
}

RouteArguments load_route_arguments(const Route& route, KernelBuilder& builder) {
  return {.scoring = route.scoring,
          .bias = builder.constant(route.bias),
          .groups = route.groups,
          .kept_groups = route.kept_groups,
          .group_leaders = route.group_leaders,
          .normalise = route.normalise,
          .scale = route.scale,
          .expert_scales = builder.constant(route.expert_scales),
          .by_token = builder.constant(route.by_token),
          .logits = builder.matrix(route.logits),
          .out = builder.matrix(route.out)};
}

// A Route and its Experts may be followed by the Gate and the last product of a shared expert, which need neither.
size_t match_route(std::span<const Op> ops, const Program& program, const Capabilities& device) {
  const auto& route = std::get<Route>(ops.front());
  if (!accepts_route(route, program, device)) return 0;
  if (ops.size() < 5 || !device.has_warpgroup_mma() || !std::holds_alternative<Add>(ops[4])) return 1;
  const auto* experts = std::get_if<Experts>(&ops[1]);
  const auto* gate = std::get_if<Gate>(&ops[2]);
  const auto* down = std::get_if<Linear>(&ops[3]);
  if (experts == nullptr || gate == nullptr || down == nullptr || down->in != gate->out) return 1;
  const auto is_earlier = [&](ValueId id) {
    return id == kNoValue || (root_of(program, id) != root_of(program, route.out) &&
                              root_of(program, id) != root_of(program, experts->out));
  };
  const Tensor& weights = *down->weights.front();
  const bool is_mma = program.dtype != DType::f32 && program.value(down->in).type == program.dtype &&
                      have_one_type(program, {down->in, down->out}) && gemm::can_pack(weights.encoding()) &&
                      !gemm::uses_fp8_products(weights, program, device);
  const bool has_same_rows = program.value(route.out).rows == program.value(down->out).rows;
  return is_mma && has_same_rows && is_earlier(gate->gate) && is_earlier(gate->up) ? 4 : 1;
}

// One warp routes a token, so the shared expert goes first, and the routing runs beside its product.
Launcher build_route(std::span<const Op> ops, KernelBuilder& builder) {
  const RouteArguments arguments = load_route_arguments(std::get<Route>(ops.front()), builder);
  if (ops.size() == 1) return [arguments](const ForwardPass& pass) { launch_route(pass, arguments); };
  const Launch experts = builder.choose_part(ops[1]).build(ops.subspan(1, 1), builder);
  const Launch gate = builder.choose_part(ops[2]).build(ops.subspan(2, 1), builder);
  builder.choose_part(ops[3]);
  const gemm::BuiltLinear down = gemm::build_linear(std::get<Linear>(ops[3]), gemm::Arithmetic::mma, {}, builder);
  return [=](const ForwardPass& pass) {
    gate(pass);
    down.launch(pass);
    pass.rows(arguments.out) <= down.running.ring_tokens ? launch_route_beside(pass, arguments)
                                                         : launch_route(pass, arguments);
    experts(pass);
  };
}

bool accepts_sparse_mixer(const SparseMixer& mixer, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {mixer.out, mixer.logits}) && program.value(mixer.logits).type == DType::f32;
}

auto build_sparse_mixer(const SparseMixer& mixer, KernelBuilder& builder) {
  return [margin = mixer.margin, logits = builder.matrix(mixer.logits),
          out = builder.matrix(mixer.out)](const ForwardPass& pass) { launch_sparse_mixer(pass, margin, logits, out); };
}

bool accepts_norm(const Norm& norm, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {norm.out, norm.in, norm.addend, norm.sum}) &&
         program.value(norm.out).width / norm.groups <= kMaxNormWidth;
}

auto build_norm(const Norm& norm, KernelBuilder& builder) {
  return [arguments = load_norm_arguments(norm, builder)](const ForwardPass& pass) { launch_norm(pass, arguments); };
}

size_t match_router(std::span<const Op> ops, const Program& program, const Capabilities& device) {
  const Norm* norm = whole_row_norm(ops, 0, kMaxRouterWidth, program);
  if (norm == nullptr || ops.size() < 3 || !device.has_warpgroup_mma()) return 0;
  const auto* linear = std::get_if<Linear>(&ops[1]);
  const auto* route = std::get_if<Route>(&ops[2]);
  if (linear == nullptr || route == nullptr || linear->in != norm->out || route->logits != linear->out) return 0;
  const ValueInfo& in = program.value(linear->in);
  const Tensor& weights = *linear->weights.front();
  const bool is_plain = linear->weights.size() == 1 && weights.encoding().kind == EncodingKind::dense &&
                        weights.column_order().empty() && !linear->gated && linear->activation == Activation::none;
  return is_plain && in.type == program.dtype && size_of(in.type) == 2 && in.width % gemm::kStepColumns == 0 &&
                 weights.rows() <= kMaxRouterExperts && accepts_route(*route, program, device)
             ? 3
             : 0;
}

auto build_router(std::span<const Op> ops, KernelBuilder& builder) {
  for (const Op& op : ops) builder.choose_part(op);
  const NormArguments norm = load_norm_arguments(std::get<Norm>(ops[0]), builder);
  const gemm::BuiltLinear linear = gemm::build_linear(std::get<Linear>(ops[1]), gemm::Arithmetic::mma, {}, builder);
  const gemm::Product& product = linear.running.product;
  const RouterArguments arguments{norm, product.weights, product.epilogue.bias,
                                  load_route_arguments(std::get<Route>(ops[2]), builder)};
  return [arguments, multiply = linear.launch](const ForwardPass& pass) {
    if (pass.rows(arguments.route.out) <= kMaxRouterTokens) return launch_router(pass, arguments);
    launch_norm(pass, arguments.norm);
    multiply(pass);
    launch_route(pass, arguments.route);
  };
}

bool accepts_rotations(const Rotations& rotations, const Program& program, const Capabilities& /*device*/) {
  return program.value(rotations.out).type == DType::f32;
}

auto build_rotations(const Rotations& rotations, KernelBuilder& builder) {
  return [frequencies = builder.constant(rotations.frequencies), axes = builder.constant(rotations.axes),
          scale = rotations.scale, out = builder.matrix(rotations.out)](const ForwardPass& pass) {
    launch_rotations(pass, frequencies, axes, scale, out);
  };
}

bool accepts_gather(const Gather& gather, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {gather.out, gather.in});
}

auto build_gather(const Gather& gather, KernelBuilder& builder) {
  return [in = builder.matrix(gather.in), out = builder.matrix(gather.out)](const ForwardPass& pass) {
    launch_gather(pass, in, out);
  };
}

bool accepts_select(const SelectOutputs& select, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {select.out, select.in});
}

auto build_select(const SelectOutputs& select, KernelBuilder& builder) {
  return [in = builder.matrix(select.in), out = builder.matrix(select.out)](const ForwardPass& pass) {
    launch_select_outputs(pass, in, out);
  };
}

bool accepts_merge(const MergeRows& merge, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {merge.out, merge.in});
}

auto build_merge(const MergeRows& merge, KernelBuilder& builder) {
  return [in = builder.matrix(merge.in), out = builder.matrix(merge.out)](const ForwardPass& pass) {
    launch_merge_rows(pass, in, out);
  };
}

bool accepts_feed(const Feed& feed, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {feed.out, feed.in});
}

auto build_feed(const Feed& feed, KernelBuilder& builder) {
  return [feed, in = builder.matrix(feed.in), out = builder.matrix(feed.out)](const ForwardPass& pass) {
    launch_feed(pass, pass.feeds[feed.source], feed.first_column, feed.adds, in, out);
  };
}

}  // namespace

const Norm* whole_row_norm(std::span<const Op> ops, size_t index, int most_width, const Program& program) {
  const Norm* norm = index < ops.size() ? std::get_if<Norm>(&ops[index]) : nullptr;
  if (norm == nullptr || norm->groups != 1 || !accepts_norm(*norm, program, {})) return nullptr;
  const int width = program.value(norm->out).width;
  return width > kMaxNarrowNorm && width <= most_width ? norm : nullptr;
}

NormArguments load_norm_arguments(const Norm& norm, KernelBuilder& builder) {
  return {.centres = norm.kind == NormKind::layer,
          .epsilon = norm.epsilon,
          .groups = norm.groups,
          .width = builder.matrix(norm.out).width / norm.groups,
          .weight = builder.constant(norm.weight),
          .bias = builder.constant(norm.bias),
          .in = builder.matrix(norm.in),
          .addend = builder.matrix(norm.addend),
          .sum = builder.matrix(norm.sum),
          .out = builder.matrix(norm.out)};
}

void add_row_kernels(KernelTable& table) {
  table.add<Shuffle>({"shuffle_rows", 0, "any card"}, accepts_shuffle, build_shuffle);
  table.add_span<Route>({"route", 0, "any card; on sm_90, beside a shared expert's last product"}, match_route,
                        build_route);
  table.add<SparseMixer>({"sparse_mixer", 0, "any card"}, accepts_sparse_mixer, build_sparse_mixer);
  table.add<Norm>({"norm", 0, "any card; adds the residual in the same pass"}, accepts_norm, build_norm);
  table.add_span<Norm>({"norm_and_route", 1, "sm_90; for a few tokens one kernel runs a norm and the router after it"},
                       match_router, build_router);
  table.add<Rotations>({"rotations", 0, "any card"}, accepts_rotations, build_rotations);
  table.add<Gather>({"gather_rows", 0, "any card"}, accepts_gather, build_gather);
  table.add<SelectOutputs>({"select_rows", 0, "any card"}, accepts_select, build_select);
  table.add<MergeRows>({"merge_rows", 0, "any card"}, accepts_merge, build_merge);
  table.add<Feed>({"feed_rows", 0, "any card"}, accepts_feed, build_feed);
}

}  // namespace quire::cuda
