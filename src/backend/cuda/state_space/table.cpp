#include <algorithm>

#include "backend/cuda/kernel.h"
#include "backend/cuda/state_space/state_space.h"

namespace quire::cuda {
namespace {

static_assert(StateSpace::kMaxSize <= kMaxStateSpaceKeySize);

bool accepts_state_space(const StateSpace& op, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {op.out, op.query, op.key, op.value, op.step, op.gate});
}

// S may lie beyond float16's range while the outputs do not, so only bfloat16 is rounded for tensor cores.
bool accepts_chunked_state_space(const StateSpace& op, const Program& program, const Capabilities& device) {
  const auto is_aligned = [&](ValueId id) { return rows_start_on(program, id, 16); };
  return device.has_tensor_cores() && accepts_state_space(op, program, device) &&
         program.value(op.out).type == DType::bf16 &&
         has_chunked_state_space(program.value(op.key).width / op.groups, program.value(op.value).width / op.heads) &&
         std::ranges::all_of(std::initializer_list<ValueId>{op.query, op.key, op.value, op.gate, op.out}, is_aligned);
}

template <auto kLaunch>
Launcher build_state_space(const StateSpace& op, KernelBuilder& builder) {
  const StateSpaceArguments arguments{.state = load_state(builder, op.state),
                                      .heads = op.heads,
                                      .group_heads = op.heads / op.groups,
                                      .key_size = builder.matrix(op.key).width / op.groups,
                                      .value_size = builder.matrix(op.value).width / op.heads,
                                      .rates = builder.constant(op.rates),
                                      .step_bias = builder.constant(op.step_bias),
                                      .skips = builder.constant(op.skips),
                                      .min_step = op.min_step,
                                      .max_step = op.max_step,
                                      .query = builder.matrix(op.query),
                                      .key = builder.matrix(op.key),
                                      .value = builder.matrix(op.value),
                                      .step = builder.matrix(op.step),
                                      .gate = builder.matrix(op.gate),
                                      .out = builder.matrix(op.out)};
  return [arguments](const ForwardPass& pass) { kLaunch(pass, arguments); };
}

}  // namespace

void add_state_space_kernels(KernelTable& table) {
  table.add<StateSpace>({"state_space_fma", 0, "any card; a token at a time on fp32 units"}, accepts_state_space,
                        build_state_space<launch_plain_state_space>);
  table.add<StateSpace>({"state_space_mma", 1,
                         "chunks of 16 on tensor cores, for sm_80 or later, bfloat16 and a state size of 128 or 256"},
                        accepts_chunked_state_space, build_state_space<launch_chunked_state_space>);
}

}  // namespace quire::cuda
