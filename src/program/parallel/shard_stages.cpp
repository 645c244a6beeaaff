#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "program/parallel/shard.h"

namespace quire {
namespace {

// The first and the last op that use something.
struct Span {
  size_t first = SIZE_MAX;
  size_t last = 0;

  void include(size_t op) { *this = {std::min(first, op), std::max(last, op)}; }
  bool crosses(size_t cut) const { return first < cut && cut <= last; }
};

// A place between two layers: before op `op`, with `layers` behind it.
struct Cut {
  size_t op = 0;
  int layers = 0;
};

// A convolution with SiLU prepares a recurrence's inputs, and one without takes the place of attention.
bool is_mixer(const Op& op) {
  const auto* convolution = std::get_if<ShortConvolution>(&op);
  return convolution != nullptr ? convolution->activation == Activation::none : traits_of(op).mixes_tokens;
}

class Layers {
 public:
  explicit Layers(Program& program)
      : program_(program), values_(program.values.size()), caches_(program.caches.size()) {
    for (size_t index = 0; index < program.ops.size(); ++index) {
      Op& op = program.ops[index];
      const Operands operands = operands_of(op);
      for (const auto& ids : {operands.inputs, operands.outputs}) {
        for (const ValueId* id : ids) values_[static_cast<size_t>(root_of(program, *id))].include(index);
      }
      for (const int* cache : operands.caches) caches_[static_cast<size_t>(*cache)].include(index);
      if (is_mixer(op)) mixers_.push_back(index);
    }
  }

  std::vector<ValueId> live_at(size_t cut) const {
    std::vector<ValueId> live;
    for (size_t id = 0; id < values_.size(); ++id) {
      if (values_[id].crosses(cut)) live.push_back(static_cast<ValueId>(id));
    }
    return live;
  }

  // The first op of each stage, and the end. The stages have about as many layers.
  std::vector<size_t> deal(int stages) const {
    std::vector<Cut> cuts;
    for (size_t layer = 1; layer < mixers_.size(); ++layer) {
      if (const auto cut = cut_between(mixers_[layer - 1], mixers_[layer])) {
        cuts.push_back({*cut, static_cast<int>(layer)});
      }
    }
    if (std::ssize(cuts) < stages - 1) {
      fail("--pipeline-parallel-size {} cannot divide the model's {} layers{}; the sizes that can are 1 to {}", stages,
           mixers_.size(), cuts.size() + 1 < mixers_.size() ? ", some of which share a cache" : "", cuts.size() + 1);
    }
    std::vector<size_t> starts = {0};
    auto next = cuts.begin();
    for (int stage = 1; stage < stages; ++stage) {
      const auto miss = [&](const Cut& cut) { return std::abs(cut.layers * stages - stage * std::ssize(mixers_)); };
      next = std::ranges::min_element(next, cuts.end() - (stages - 1 - stage), {}, miss);
      starts.push_back((next++)->op);
    }
    starts.push_back(program_.ops.size());
    return starts;
  }

 private:
  // Before the last of the norms at which the least would be handed over.
  std::optional<size_t> cut_between(size_t first, size_t last) const {
    std::optional<size_t> best;
    int least = INT32_MAX;
    for (size_t cut = first + 1; cut < last; ++cut) {
      if (!std::holds_alternative<Norm>(program_.ops[cut]) && !traits_of(program_.ops[cut]).opens_block) continue;
      if (std::ranges::any_of(caches_, [&](const Span& cache) { return cache.crosses(cut); })) continue;
      int width = 0;
      for (const ValueId id : live_at(cut)) width += program_.value(id).width;
      if (width > least) continue;
      least = width;
      best = cut;
    }
    return best;
  }

  const Program& program_;
  std::vector<Span> values_;
  std::vector<Span> caches_;
  std::vector<size_t> mixers_;  // Each layer's attention or recurrence.
};

// Drops the entries that no op names.
template <typename Info>
void keep_used(std::vector<Info>& infos, const std::vector<int*>& fields) {
  std::vector<Info> kept;
  std::map<int, int> places;
  for (int* field : fields) {
    const auto [entry, is_new] = places.try_emplace(*field, static_cast<int>(kept.size()));
    if (is_new) kept.push_back(infos[static_cast<size_t>(*field)]);
    *field = entry->second;
  }
  infos = std::move(kept);
}

// The whole model's groups are runs of layers, so a stage would fill some and leave others empty.
void spread_over_groups(Program& program) {
  std::vector<int64_t> loads(program.cache_groups.size());
  for (CacheInfo& cache : program.caches) {
    auto best = static_cast<size_t>(cache.group);
    for (size_t group = 0; group < loads.size(); ++group) {
      if (program.cache_groups[group] == cache.retention && loads[group] < loads[best]) best = group;
    }
    cache.group = static_cast<int>(best);
    loads[best] += int64_t{cache.slots()} * cache.kv_heads * cache.head_size;
  }
}

}  // namespace

Program pipeline_stage(Program program, const Pipeline& pipeline, int rank) {
  if (pipeline.stages == 1) return program;
  const Layers layers(program);
  const std::vector<size_t> starts = layers.deal(pipeline.stages);
  const auto stage = static_cast<size_t>(pipeline.stage_of(rank));

  std::vector<Op> ops;
  for (const ValueId id : layers.live_at(starts[stage])) {
    ops.emplace_back(Handover{.peer = rank + pipeline.tensor, .out = id});
  }
  for (size_t index = starts[stage]; index < starts[stage + 1]; ++index) {
    auto* combine = std::get_if<Combine>(&ops.emplace_back(std::move(program.ops[index])));
    if (combine == nullptr) continue;
    for (int& member : combine->ranks) member += rank - rank % pipeline.tensor;
  }
  for (const ValueId id : layers.live_at(starts[stage + 1])) {
    ops.emplace_back(Handover{.peer = rank - pipeline.tensor, .in = id});
  }
  program.ops = std::move(ops);
  if (rank >= pipeline.tensor) program.logits = kNoValue;
  std::vector<int*> caches;
  std::vector<int*> states;
  for (Op& op : program.ops) {
    const Operands operands = operands_of(op);
    caches.insert(caches.end(), operands.caches.begin(), operands.caches.end());
    if (operands.state != nullptr) states.push_back(operands.state);
  }
  keep_used(program.caches, caches);
  keep_used(program.states, states);
  spread_over_groups(program);
  return program;
}

}  // namespace quire
