#include <algorithm>
#include <limits>

#include "base/checked.h"
#include "program/passes.h"

namespace quire {
namespace {

constexpr size_t kAlignment = 256;

// The ops during which a value's space is in use, both ends included.
struct Lifetime {
  ValueId value = kNoValue;
  bool used = false;
  bool rewritten = false;
  int first = -1;
  int last = std::numeric_limits<int>::max();
  size_t bytes = 0;
  size_t offset = 0;
};

std::vector<Lifetime> find_lifetimes(Program& program) {
  std::vector<Lifetime> lifetimes(program.values.size());
  const auto use = [&](ValueId id) -> Lifetime& {
    const ValueId root = root_of(program, id);
    Lifetime& lifetime = lifetimes[static_cast<size_t>(root)];
    lifetime.value = root;
    lifetime.used = true;
    return lifetime;
  };
  for (size_t index = 0; index < program.ops.size(); ++index) {
    const Operands operands = operands_of(program.ops[index]);
    for (const ValueId* id : operands.outputs) {
      Lifetime& lifetime = use(*id);
      lifetime.rewritten = lifetime.first >= 0;
      if (!lifetime.rewritten) lifetime.first = static_cast<int>(index);
    }
    for (const ValueId* id : operands.inputs) use(*id).last = static_cast<int>(index);
  }
  if (program.logits != kNoValue) use(program.logits).last = std::numeric_limits<int>::max();
  for (Lifetime& lifetime : lifetimes) {
    if (lifetime.rewritten) lifetime.last = std::numeric_limits<int>::max();
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return !lifetime.used; });
  return lifetimes;
}

// The lowest offset at which `next` collides with none of `placed`, which is sorted by offset.
size_t first_fit(const std::vector<Lifetime>& placed, const Lifetime& next) {
  size_t offset = 0;
  for (const Lifetime& other : placed) {
    if (other.last < next.first || next.last < other.first) continue;
    if (offset + next.bytes <= other.offset) break;
    offset = std::max(offset, other.offset + other.bytes);
  }
  return offset;
}

void place_views(Program& program) {
  for (ValueInfo& view : program.values) {
    if (view.parent == kNoValue) continue;
    int column = 0;
    const ValueInfo* root = &view;
    for (; root->parent != kNoValue; root = &program.value(root->parent)) column += root->first_column;
    view.offset = root->offset + static_cast<size_t>(column) * size_of(root->type);
    view.stride = root->stride;
  }
}

}  // namespace

void lay_out(Program& program, int max_tokens, int max_outputs) {
  program.max_tokens = max_tokens;
  program.max_outputs = max_outputs;
  program.arena_bytes = 0;

  std::vector<Lifetime> lifetimes = find_lifetimes(program);
  for (Lifetime& lifetime : lifetimes) {
    ValueInfo& value = program.values[static_cast<size_t>(lifetime.value)];
    // Rows start on 32 bytes or better, which vector loads and tensor-core libraries need.
    value.stride = round_up(value.width, 16);
    const auto rows = static_cast<size_t>(value.rows == Rows::tokens ? max_tokens : max_outputs);
    const size_t row_bytes = static_cast<size_t>(value.stride) * size_of(value.type);
    lifetime.bytes = round_up(checked_mul(rows, row_bytes, "the size of an activation"), kAlignment);
  }

  std::ranges::stable_sort(lifetimes, std::greater{}, &Lifetime::bytes);
  std::vector<Lifetime> placed;
  for (Lifetime& lifetime : lifetimes) {
    lifetime.offset = first_fit(placed, lifetime);
    placed.insert(std::ranges::upper_bound(placed, lifetime.offset, {}, &Lifetime::offset), lifetime);
    program.values[static_cast<size_t>(lifetime.value)].offset = lifetime.offset;
    program.arena_bytes = std::max(program.arena_bytes, lifetime.offset + lifetime.bytes);
  }
  program.adapters.offset = program.arena_bytes;
  program.arena_bytes = program.adapters.offset_of(program.adapters.slots);
  place_views(program);
}

}  // namespace quire
