#include "backend/cuda/ranks/table.h"

#include <algorithm>

#include "backend/combiner.h"
#include "backend/cuda/operand_types.h"
#include "backend/cuda/ranks/carrier.h"
#include "backend/cuda/ranks/merge.h"

namespace quire::cuda {
namespace {

// NCCL's own code and buffers. An estimate that errs high.
constexpr size_t kNcclBytes = size_t{3} << 29;

void plan_carrier(Planner& planner) {
  const Links* links = planner.options.links;
  if (links != nullptr && !links->shares_a_card()) planner.shared_overhead["NCCL"] = kNcclBytes;
}

std::set<int> peers_in(const Program& program, int own) {
  std::set<int> peers;
  for (const Op& op : program.ops) {
    if (const auto* combine = std::get_if<Combine>(&op)) peers.insert(combine->ranks.begin(), combine->ranks.end());
    if (const auto* handover = std::get_if<Handover>(&op)) peers.insert(handover->peer);
  }
  peers.erase(own);
  return peers;
}

// One for the whole program, or none where the rank is alone.
std::shared_ptr<Carrier> load_carrier(Loader& loader) {
  Links* links = loader.options().links;
  if (links == nullptr) return nullptr;
  return loader.shared<Carrier>(links, [&]() -> std::shared_ptr<Carrier> {
    if (links->shares_a_card()) return carry_through_host(*links);
    return open_nccl(*links, peers_in(loader.program(), links->rank()), loader.queue().stream);
  });
}

std::byte* bytes_of(const Matrix& matrix) { return static_cast<std::byte*>(matrix.data); }

bool accepts_combine(const Op& op, const Program& program, const Capabilities& device) {
  const auto& combine = std::get<Combine>(op);
  return have_one_type(program, device, {combine.out, combine.in}) && combine.ranks.size() <= kMaxParts;
}

void plan_combine(const Op& op, Planner& planner) {
  plan_carrier(planner);
  planner.need_scratch(Combiner(std::get<Combine>(op), planner.program, planner.options.links).scratch_bytes());
}

Launch load_combine(const Op& op, Loader& loader) {
  const auto& combine = std::get<Combine>(op);
  return [combiner = Combiner(combine, loader.program(), loader.options().links), carrier = load_carrier(loader),
          sums = combine.sums, in = loader.matrix(combine.in), out = loader.matrix(combine.out),
          scratch = loader.scratch()](const Step& step) {
    const auto carry = [&](const std::vector<Parcel>& sends, const std::vector<Parcel>& receives) {
      if (!sends.empty() || !receives.empty()) carrier->carry(sends, receives, step.queue.stream);
    };
    const Combiner::Moves moves = combiner.moves(bytes_of(in), bytes_of(out), scratch, step.rows(out));
    carry(moves.sends, moves.receives);
    if (const Combiner::Merge& merge = moves.merge; merge.rows > 0) {
      MergeArguments arguments{.count = static_cast<int>(merge.parts.size()), .sums = sums, .part = in, .out = out};
      std::ranges::copy(merge.parts, arguments.data);
      arguments.out.data = bytes_of(out) + size_of(out.type) * merge.first_row * out.stride;
      launch_merge(step.queue, arguments, merge.rows);
    }
    carry(moves.merged_sends, moves.merged_receives);
  };
}

bool accepts_handover(const Op& /*op*/, const Program& /*program*/, const Capabilities& /*device*/) { return true; }

void plan_handover(const Op& /*op*/, Planner& planner) { plan_carrier(planner); }

Launch load_handover(const Op& op, Loader& loader) {
  const auto& handover = std::get<Handover>(op);
  const ValueId moved = handover.in == kNoValue ? handover.out : handover.in;
  return [carrier = load_carrier(loader), peer = handover.peer, value = loader.program().value(moved),
          in = bytes_of(loader.matrix(handover.in)), out = bytes_of(loader.matrix(handover.out))](const Step& step) {
    const size_t bytes = bytes_of_rows(value, value.rows == Rows::tokens ? step.tokens : step.outputs);
    if (!carrier) {
      check(cudaMemcpyAsync(out, in, bytes, cudaMemcpyDeviceToDevice, step.queue.stream), "copying on the GPU");
      return;
    }
    const Parcel sent{peer, in, bytes};
    const Parcel received{peer, out, bytes};
    carrier->carry({&sent, in == nullptr ? 0U : 1U}, {&received, out == nullptr ? 0U : 1U}, step.queue.stream);
  };
}

}  // namespace

std::span<const Kernel> rank_kernels() {
  static constexpr Kernel kKernels[] = {
      {"combine",
       Combine::kName,
       0,
       accepts_combine,
       {plan_combine, load_combine},
       "NCCL or MPI moves the parts, and this adds them in rank order, in fp32"},
      {"handover", Handover::kName, 0, accepts_handover, {plan_handover, load_handover}, "NCCL or MPI moves the rows"},
  };
  return kKernels;
}

}  // namespace quire::cuda
