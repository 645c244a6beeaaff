#include "models/towers/tower.h"

#include <algorithm>

#include "base/error.h"
#include "program/entry_points.h"
#include "program/passes.h"

namespace quire {
namespace {

// Whatever follows from a MergeRows has a row for each output.
void mark_merged_rows(Program& program) {
  const auto is_merged = [&](ValueId id) { return program.value(root_of(program, id)).rows == Rows::outputs; };
  for (const Op& op : program.ops) {
    const OpUses uses = uses_of(op);
    if (!std::holds_alternative<MergeRows>(op) && std::ranges::none_of(uses.inputs, is_merged)) continue;
    for (const ValueId id : uses.outputs) program.values[static_cast<size_t>(id)].rows = Rows::outputs;
  }
  for (ValueId id = 0; id < std::ssize(program.values); ++id) {
    if (is_merged(id)) program.values[static_cast<size_t>(id)].rows = Rows::outputs;
  }
}

// A frame passes a layer all at once, so no later op reads that layer's keys and values.
void share_one_cache(Program& program) {
  for (Op& op : program.ops) {
    for (int* cache : operands_of(op).caches) *cache = 0;
  }
  program.caches.resize(std::min<size_t>(program.caches.size(), 1));
}

void cut_at_layers(Program& program) {
  std::vector<EntryPoint> entries = {{.name = "patches"}};
  for (size_t index = 0; index < program.ops.size(); ++index) {
    const Op& op = program.ops[index];
    if (std::holds_alternative<PrepareAttention>(op) || std::holds_alternative<NearAttention>(op)) {
      entries.push_back({.name = fmt::format("layer {}", entries.size() - 1), .first_op = index});
    }
    entries.back().end_op = index + 1;
  }
  declare_entry_points(program, std::move(entries));
}

}  // namespace

bool Tower::is_windowed(int entry) const { return window > 0 && std::ranges::count(whole_layers, entry - 1) == 0; }

Tower record_tower(TowerFunction record, Checkpoint& checkpoint, const Config& config, Numerics numerics) {
  // A tower is small beside its model and suffers more from rounding, so neither its cache nor, at load, its weights
  // are narrowed as the model's are.
  numerics.cache = numerics.dtype;
  numerics.role = MatrixRole::table;
  Builder builder(checkpoint, numerics);
  Tower tower;
  const Value output = record(builder, config, tower);
  tower.inputs.present = true;
  if (const int hidden = config.size("hidden_size"); output.width() != hidden * (1 + tower.inputs.stacked_layers)) {
    fail("{}: the tower gives rows of {}, but the model's hidden_size is {}", config.origin(),
         output.width() / (1 + tower.inputs.stacked_layers), hidden);
  }
  tower.output = output.id;
  Program& program = tower.program = std::move(builder.program());
  for (const Op& op : program.ops) {
    const auto* feed = std::get_if<Feed>(&op);
    if (feed != nullptr && feed->source == 0) tower.row_width = program.value(feed->out).width;
  }
  mark_merged_rows(program);
  merge_projections(program);
  fuse(program);
  pad_mlps(program);
  share_one_cache(program);
  cut_at_layers(program);
  return tower;
}

}  // namespace quire
