#include "backend/cuda/kernel.h"
#include "backend/cuda/operand_types.h"
#include "backend/cuda/rows/rows.h"
#include "base/checked.h"

namespace quire::cuda {
namespace {

void needs_nothing(const Op& /*op*/, Planner& /*planner*/) {}

bool accepts_add(const Op& op, const Program& program, const Capabilities& device) {
  const auto& add = std::get<Add>(op);
  return have_one_type(program, device, {add.out, add.left, add.right});
}

Launch load_add(const Op& op, Loader& loader) {
  const auto& add = std::get<Add>(op);
  return [left = loader.matrix(add.left), right = loader.matrix(add.right),
          out = loader.matrix(add.out)](const Step& step) { launch_add(step, left, right, out); };
}

bool accepts_gate(const Op& op, const Program& program, const Capabilities& device) {
  const auto& gate = std::get<Gate>(op);
  return have_one_type(program, device, {gate.out, gate.up}) && have_one_type(program, device, {gate.gate});
}

Launch load_gate(const Op& op, Loader& loader) {
  const auto& gate = std::get<Gate>(op);
  return [activation = gate.activation, gates = loader.matrix(gate.gate), ups = loader.matrix(gate.up),
          out = loader.matrix(gate.out)](const Step& step) { launch_gate(step, activation, gates, ups, out); };
}

bool accepts_scale(const Op& op, const Program& program, const Capabilities& device) {
  const auto& scale = std::get<Scale>(op);
  return have_one_type(program, device, {scale.out}) && have_one_type(program, device, {scale.in});
}

Launch load_scale(const Op& op, Loader& loader) {
  const auto& scale = std::get<Scale>(op);
  return [scale, in = loader.matrix(scale.in), out = loader.matrix(scale.out)](const Step& step) {
    launch_scale(step, scale.factor, scale.cap, in, out);
  };
}

bool accepts_shuffle(const Op& op, const Program& program, const Capabilities& device) {
  const auto& shuffle = std::get<Shuffle>(op);
  return have_one_type(program, device, {shuffle.out, shuffle.left, shuffle.right});
}

void plan_shuffle(const Op& op, Planner& planner) {
  planner.weight_bytes += sizeof(int32_t) * std::get<Shuffle>(op).columns.size();
}

Launch load_shuffle(const Op& op, Loader& loader) {
  const auto& shuffle = std::get<Shuffle>(op);
  std::vector<int32_t> padded = shuffle.columns;
  padded.resize(round_up(padded.size(), size_t{8}));
  return [columns = loader.constant(padded), left = loader.matrix(shuffle.left), right = loader.matrix(shuffle.right),
          out = loader.matrix(shuffle.out)](const Step& step) { launch_shuffle(step, columns, left, right, out); };
}

bool accepts_route(const Op& op, const Program& program, const Capabilities& device) {
  const auto& route = std::get<Route>(op);
  const ValueInfo& logits = program.value(route.logits);
  return have_one_type(program, device, {route.out, route.logits}) && logits.type == DType::f32 &&
         logits.width <= kMaxExperts;
}

void plan_route(const Op& op, Planner& planner) {
  const auto& route = std::get<Route>(op);
  planner.weight_bytes += sizeof(float) * (route.bias.size() + route.expert_scales.size());
}

Launch load_route(const Op& op, Loader& loader) {
  const auto& route = std::get<Route>(op);
  const RouteArguments arguments{.scoring = route.scoring,
                                 .bias = loader.constant(route.bias),
                                 .groups = route.groups,
                                 .kept_groups = route.kept_groups,
                                 .group_leaders = route.group_leaders,
                                 .normalise = route.normalise,
                                 .scale = route.scale,
                                 .expert_scales = loader.constant(route.expert_scales),
                                 .logits = loader.matrix(route.logits),
                                 .out = loader.matrix(route.out)};
  return [arguments](const Step& step) { launch_route(step, arguments); };
}

bool accepts_norm(const Op& op, const Program& program, const Capabilities& device) {
  const auto& norm = std::get<Norm>(op);
  return have_one_type(program, device, {norm.out, norm.in, norm.addend, norm.sum}) &&
         program.value(norm.out).width / norm.groups <= kMaxNormWidth;
}

void plan_norm(const Op& op, Planner& planner) {
  const auto& norm = std::get<Norm>(op);
  planner.weight_bytes += sizeof(float) * (norm.weight.size() + norm.bias.size());
}

Launch load_norm(const Op& op, Loader& loader) {
  const auto& norm = std::get<Norm>(op);
  const NormArguments arguments{.centres = norm.kind == NormKind::layer,
                                .epsilon = norm.epsilon,
                                .groups = norm.groups,
                                .width = loader.matrix(norm.out).width / norm.groups,
                                .weight = loader.constant(norm.weight),
                                .bias = loader.constant(norm.bias),
                                .in = loader.matrix(norm.in),
                                .addend = loader.matrix(norm.addend),
                                .sum = loader.matrix(norm.sum),
                                .out = loader.matrix(norm.out)};
  return [arguments](const Step& step) { launch_norm(step, arguments); };
}

bool accepts_rotations(const Op& op, const Program& program, const Capabilities& /*device*/) {
  return program.value(std::get<Rotations>(op).out).type == DType::f32;
}

Launch load_rotations(const Op& op, Loader& loader) {
  const auto& rotations = std::get<Rotations>(op);
  return [frequencies = loader.constant(rotations.frequencies), scale = rotations.scale,
          out = loader.matrix(rotations.out)](const Step& step) { launch_rotations(step, frequencies, scale, out); };
}

bool accepts_gather(const Op& op, const Program& program, const Capabilities& device) {
  const auto& gather = std::get<Gather>(op);
  return have_one_type(program, device, {gather.out, gather.in});
}

Launch load_gather(const Op& op, Loader& loader) {
  const auto& gather = std::get<Gather>(op);
  return [in = loader.matrix(gather.in), out = loader.matrix(gather.out)](const Step& step) {
    launch_gather(step, in, out);
  };
}

bool accepts_select(const Op& op, const Program& program, const Capabilities& device) {
  const auto& select = std::get<SelectOutputs>(op);
  return have_one_type(program, device, {select.out, select.in});
}

Launch load_select(const Op& op, Loader& loader) {
  const auto& select = std::get<SelectOutputs>(op);
  return [in = loader.matrix(select.in), out = loader.matrix(select.out)](const Step& step) {
    launch_select_outputs(step, in, out);
  };
}

}  // namespace

std::span<const Kernel> row_kernels() {
  static constexpr Kernel kKernels[] = {
      {"add_rows", Add::kName, 0, accepts_add, {needs_nothing, load_add}, "any card"},
      {"gate_rows", Gate::kName, 0, accepts_gate, {needs_nothing, load_gate}, "any card"},
      {"scale_rows", Scale::kName, 0, accepts_scale, {needs_nothing, load_scale}, "any card"},
      {"shuffle_rows", Shuffle::kName, 0, accepts_shuffle, {plan_shuffle, load_shuffle}, "any card"},
      {"route", Route::kName, 0, accepts_route, {plan_route, load_route}, "any card"},
      {"norm", Norm::kName, 0, accepts_norm, {plan_norm, load_norm}, "any card; adds the residual in the same pass"},
      {"rotations", Rotations::kName, 0, accepts_rotations, {needs_nothing, load_rotations}, "any card"},
      {"gather_rows", Gather::kName, 0, accepts_gather, {needs_nothing, load_gather}, "any card"},
      {"select_rows", SelectOutputs::kName, 0, accepts_select, {needs_nothing, load_select}, "any card"},
  };
  return kKernels;
}

}  // namespace quire::cuda
