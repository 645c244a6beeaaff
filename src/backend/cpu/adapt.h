#pragma once

#include "backend/cpu/adapter_kernels.h"
#include "backend/cpu/kernel.h"

namespace quire::cpu {

std::unique_ptr<Kernel> make_adapt(const Op& op, Setup& setup, const AdapterKernels& inner);

// Where a program's adapter slots lie in its arena.
class SlotPlaces {
 public:
  explicit SlotPlaces(const AdapterSpace& space)
      : slots_(space.slots), slot_bytes_(space.slot_bytes), offset_(space.offset) {}

  void load(const Batch& batch, std::byte* arena) const;

  // Null where the sequence has no adapter.
  const std::byte* find(const BatchSequence& sequence, const std::byte* arena) const {
    return sequence.adapter < 0 ? nullptr : arena + offset_of(sequence.adapter);
  }

 private:
  size_t offset_of(int slot) const { return offset_ + static_cast<size_t>(slot) * slot_bytes_; }

  int slots_;
  size_t slot_bytes_;
  size_t offset_;
};

}  // namespace quire::cpu
