#include "backend/cuda/adapters/table.h"

#include <algorithm>

#include "backend/cuda/adapters/adapt.h"
#include "base/checked.h"

namespace quire::cuda {
namespace {

bool all_operands(const Adapt& adapt, auto holds) {
  return holds(adapt.in) && holds(adapt.out) && std::ranges::all_of(adapt.targets, holds, &Adapt::Target::base);
}

// A head's logits are in fp32 whatever its input.
bool accepts_fma(const Adapt& adapt, const Program& program, const Capabilities& /*device*/) {
  const DType out = program.value(adapt.out).type;
  const auto is_like_out = [&](ValueId id) { return program.value(id).type == out; };
  return std::ssize(adapt.targets) <= kMaxAdaptTargets && have_one_type(program, {adapt.out}) &&
         (adapt.in == kNoValue || program.value(adapt.in).type == program.adapters.type) &&
         (out == program.adapters.type || out == DType::f32) &&
         std::ranges::all_of(adapt.targets, is_like_out, &Adapt::Target::base);
}

bool accepts_mma(const Adapt& adapt, const Program& program, const Capabilities& device) {
  const auto is_in_whole_chunks = [&](ValueId id) {
    return column_in_root(program, id) % 8 == 0 && program.value(id).width % 8 == 0;
  };
  return device.has_tensor_cores() && adapt.in != kNoValue && program.value(adapt.out).type != DType::f32 &&
         accepts_fma(adapt, program, device) && all_operands(adapt, is_in_whole_chunks);
}

Launcher build_alone(const Adapt& adapt, KernelBuilder& builder) { return build_adapt(adapt, 0, builder); }

}  // namespace

Launcher build_adapt(const Adapt& adapt, int followed_rows, KernelBuilder& builder) {
  const Program& program = builder.program;
  const bool uses_mma = accepts_mma(adapt, program, capabilities_of(builder));
  const AdapterSite& site = program.adapters.sites[static_cast<size_t>(adapt.targets.front().index)];
  AdaptArguments loaded{.target_count = static_cast<int>(adapt.targets.size()),
                        .activation = adapt.activation,
                        .gated = adapt.gated,
                        .type = program.adapters.type,
                        .in = builder.matrix(adapt.in),
                        .first_token = site.first_column,
                        .tokens = site.inputs(),
                        .slices = uses_mma ? ceil_div(program.value(adapt.in).width, kSliceColumns) : 1,
                        .rank_stride = round_up(program.adapters.max_rank, kRankTile)};
  const int floats = loaded.target_count * loaded.slices * loaded.rank_stride;
  loaded.low = reinterpret_cast<float*>(
      builder.scratch(sizeof(float) * static_cast<size_t>(floats) * static_cast<size_t>(program.max_tokens)));
  Matrix out = builder.matrix(adapt.out);
  for (AdaptTarget* next = loaded.targets; const Adapt::Target& target : adapt.targets) {
    const Matrix base = builder.matrix(target.base);
    out.width = base.width;
    *next++ = {target.index, base, out};
    if (!adapt.gated) out.data = static_cast<std::byte*>(out.data) + size_of(out.type) * static_cast<size_t>(out.width);
  }
  return [loaded, followed_rows, uses_mma](const ForwardPass& pass) {
    AdaptArguments arguments = loaded;
    arguments.follows = pass.rows(loaded.in) <= followed_rows;
    arguments.work = loaded.in.per_output ? pass.output_adapters : pass.token_adapters;
    arguments.batch = pass.batch;
    (uses_mma ? launch_adapt_mma : launch_adapt_fma)(pass.queue, arguments);
  };
}

void add_adapter_kernels(KernelTable& table) {
  table.add<Adapt>({"adapt_fma", 0, "any card; fp32"}, accepts_fma, build_alone);
  table.add<Adapt>({"adapt_mma", 1, "sm_80; tensor cores on 16-bit A and B"}, accepts_mma, build_alone);
}

}  // namespace quire::cuda
