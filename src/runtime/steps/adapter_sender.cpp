#include "runtime/steps/adapter_sender.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "program/adapters.h"

namespace quire {
namespace {

// Each slot, and the lack of one, may leave a group all but empty.
size_t most_groups(int slots, size_t rows) {
  return std::min(rows, (rows + static_cast<size_t>(slots + 1) * (kGroupRows - 1)) / kGroupRows);
}

}  // namespace

size_t AdapterSender::message_bytes(int slots, size_t tokens, size_t outputs) {
  return slots == 0 ? 0 : sizeof(AdapterGroup) * (most_groups(slots, tokens) + most_groups(slots, outputs));
}

void AdapterSender::check(const Batch& batch) const {
  if (slots_ == 0) return;
  for (const auto& [slot, image] : batch.adapter_loads) {
    if (slot < 0 || slot >= slots_ || (!part_ && image->size() > slot_bytes_)) {
      fail(ErrorKind::internal, "an adapter of {} bytes does not fit slot {}", image->size(), slot);
    }
  }
  for (const BatchSequence& sequence : batch.sequences) {
    if (sequence.adapter < -1 || sequence.adapter >= slots_) {
      fail(ErrorKind::internal, "a sequence names the adapter slot {} of {}", sequence.adapter, slots_);
    }
  }
}

void AdapterSender::append(const Batch& batch, Staging& staging, BatchView& view) {
  if (slots_ == 0) return;
  for (const auto& [slot, image] : batch.adapter_loads) {
    const auto own = part_ ? std::make_shared<const std::vector<std::byte>>(own_part(*part_, *image)) : image;
    staging.keep(own);
    queue_.copy_to_device(address_of(slot), *own);
  }
  token_slots_.clear();
  for (const BatchSequence& sequence : batch.sequences) {
    token_slots_.insert(token_slots_.end(), static_cast<size_t>(sequence.token_count), sequence.adapter);
  }
  output_slots_.clear();
  for (const int32_t token : batch.outputs) output_slots_.push_back(token_slots_[static_cast<size_t>(token)]);
  view.token_adapters = append_groups(token_slots_, view.tokens, staging);
  view.output_adapters = append_groups(output_slots_, view.outputs, staging);
}

// A counting sort, in which each slot's rows start a new group.
AdapterGroups AdapterSender::append_groups(const std::vector<int32_t>& slot_of_row, int padded_rows, Staging& staging) {
  next_place_.assign(static_cast<size_t>(slots_) + 1, 0);
  const auto next_place = [&](int32_t slot) -> int& { return next_place_.begin()[slot + 1]; };
  for (const int32_t slot : slot_of_row) ++next_place(slot);
  for (int first = 0; int& count : next_place_) first += round_up(std::exchange(count, first), kGroupRows);

  const auto groups = staging.append_filled(most_groups(slots_, static_cast<size_t>(padded_rows)), AdapterGroup{});
  for (int32_t row = 0; const int32_t slot : slot_of_row) {
    const int place = next_place(slot)++;
    AdapterGroup& group = groups.host[static_cast<size_t>(place / kGroupRows)];
    if (slot >= 0) group.slot = address_of(slot);
    group.rows[place % kGroupRows] = row++;
  }
  return {groups.device, static_cast<int>(groups.host.size())};
}

}  // namespace quire
