#include "runtime/memory/layout.h"

#include <algorithm>
#include <limits>

#include "base/checked.h"
#include "program/entry_points.h"

namespace quire {
namespace {

constexpr size_t kAlignment = 256;
// Rows then start on 16 bytes or better, which vector loads and tensor-core libraries need.
constexpr int kRowElements = 16;
constexpr int kForEver = std::numeric_limits<int>::max();

// The kernels during which a value's space is in use, both ends included.
struct Lifetime {
  ValueId value = kNoValue;
  int first = kForEver;
  int last = -1;
  size_t bytes = 0;
  size_t offset = 0;
};

std::vector<Lifetime> find_lifetimes(const Program& program, const ProgramLayout& layout) {
  std::vector<Lifetime> lifetimes(program.values.size());
  const auto use = [&](ValueId id, int kernel) {
    const ValueId root = root_of(program, id);
    Lifetime& lifetime = lifetimes[static_cast<size_t>(root)];
    lifetime = {root, std::min(lifetime.first, kernel), std::max(lifetime.last, kernel)};
  };
  std::vector<bool> is_written(program.values.size());
  for (int index = 0; const ChosenKernel& kernel : layout.kernels) {
    for (const Op& op : kernel.ops) {
      const OpUses uses = uses_of(op);
      for (const ValueId id : uses.inputs) use(id, index);
      for (const ValueId id : uses.outputs) {
        use(id, index);
        is_written[static_cast<size_t>(root_of(program, id))] = true;
      }
    }
    ++index;
  }

  // The host writes its inputs before the first kernel, and reads its outputs after the last. A value that an entry
  // point hands to its own next pass outlives the last too.
  const auto takes = [](const EntryPoint& entry, ValueId id) { return std::ranges::count(entry.inputs, id) > 0; };
  for (const EntryPoint& entry : layout.entries) {
    for (const ValueId id : entry.inputs) {
      if (!is_written[static_cast<size_t>(id)]) use(id, -1);
    }
    for (const ValueId id : entry.outputs) {
      const bool is_taken = std::ranges::any_of(layout.entries, [&](const EntryPoint& any) { return takes(any, id); });
      if (!is_taken || takes(entry, id)) use(id, kForEver);
    }
  }
  if (program.logits != kNoValue) use(program.logits, kForEver);

  std::erase_if(lifetimes, [&](const Lifetime& lifetime) {
    return lifetime.value == kNoValue || (lifetime.first == lifetime.last && lifetime.last != kForEver &&
                                          layout.kernels[static_cast<size_t>(lifetime.first)].row->fuses);
  });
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

size_t bytes_before(const Program& program, ValueId view) {
  return static_cast<size_t>(column_in_root(program, view)) * size_of(program.value(root_of(program, view)).type);
}

ArenaLayout lay_out_arena(const Program& program, std::vector<Lifetime> lifetimes) {
  ArenaLayout arena{.places = std::vector<ArenaLayout::Place>(program.values.size())};
  for (Lifetime& lifetime : lifetimes) {
    const ValueInfo& value = program.value(lifetime.value);
    const int stride = arena.places[static_cast<size_t>(lifetime.value)].stride = round_up(value.width, kRowElements);
    const auto rows = static_cast<size_t>(program.max_rows(lifetime.value));
    const size_t row_bytes = static_cast<size_t>(stride) * size_of(value.type);
    lifetime.bytes = round_up(checked_mul(rows, row_bytes, "the size of an activation"), kAlignment);
  }

  std::ranges::stable_sort(lifetimes, std::greater{}, &Lifetime::bytes);
  std::vector<Lifetime> placed;
  for (Lifetime& lifetime : lifetimes) {
    lifetime.offset = arena.places[static_cast<size_t>(lifetime.value)].offset = first_fit(placed, lifetime);
    placed.insert(std::ranges::upper_bound(placed, lifetime.offset, {}, &Lifetime::offset), lifetime);
    arena.adapters_offset = std::max(arena.adapters_offset, lifetime.offset + lifetime.bytes);
  }
  for (ValueId id = 0; id < std::ssize(program.values); ++id) {
    const ArenaLayout::Place root = arena[root_of(program, id)];
    arena.places[static_cast<size_t>(id)] = {root.offset + bytes_before(program, id), root.stride};
  }
  arena.bytes = arena.adapters_offset + static_cast<size_t>(program.adapters.slots) * program.adapters.slot_bytes;
  return arena;
}

}  // namespace

ProgramLayout lay_out(const Program& program, const KernelTarget& target) {
  ProgramLayout layout;
  layout.entries = entry_points(program);
  layout.kernels = choose_kernels(program, target);
  layout.arena = lay_out_arena(program, find_lifetimes(program, layout));
  layout.pages = lay_out_pages(program, target);
  return layout;
}

bool rows_start_on(const Program& program, ValueId id, size_t bytes) {
  return id == kNoValue || bytes_before(program, id) % bytes == 0;
}

}  // namespace quire
