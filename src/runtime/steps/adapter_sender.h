#pragma once

#include <optional>
#include <vector>

#include "program/program.h"
#include "runtime/steps/staging.h"

namespace quire {

// Fills adapters' slots, and sorts a batch's rows by adapter. It does nothing for a program that takes none.
class AdapterSender {
 public:
  AdapterSender(DeviceQueue& queue, const AdapterSpace& space, std::byte* first_slot)
      : queue_(queue),
        slots_(space.slots),
        slot_bytes_(space.slot_bytes),
        first_slot_(first_slot),
        part_(space.is_part ? std::optional(space) : std::nullopt) {}

  // The most that append() adds to a message.
  static size_t message_bytes(int slots, size_t tokens, size_t outputs);
  size_t message_bytes(size_t tokens, size_t outputs) const { return message_bytes(slots_, tokens, outputs); }

  void check(const Batch& batch) const;
  // Sets the view's groups, whose sizes depend on its counts alone.
  void append(const Batch& batch, Staging& staging, BatchView& view);

 private:
  std::byte* address_of(int32_t slot) const { return first_slot_ + static_cast<size_t>(slot) * slot_bytes_; }
  AdapterGroups append_groups(const std::vector<int32_t>& slot_of_row, int padded_rows, Staging& staging);

  DeviceQueue& queue_;
  int slots_;
  size_t slot_bytes_;
  std::byte* first_slot_;
  std::optional<AdapterSpace> part_;  // Set where a slot holds this rank's part of an image.
  std::vector<int32_t> token_slots_;
  std::vector<int32_t> output_slots_;
  std::vector<int> next_place_;
};

}  // namespace quire
