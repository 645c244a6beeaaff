#pragma once

#include <vector>

#include "backend/batch.h"
#include "backend/cuda/adapters/work.h"
#include "backend/cuda/staging.h"
#include "program/program.h"

namespace quire::cuda {

// Fills adapters' slots, and sorts a batch's rows by adapter. It does nothing for a program that takes none.
class AdapterSender {
 public:
  AdapterSender(const AdapterSpace& space, std::byte* arena);

  // The most that append() adds to a message.
  static size_t message_bytes(int slots, size_t tokens, size_t outputs);
  size_t message_bytes(size_t tokens, size_t outputs) const { return message_bytes(slots_, tokens, outputs); }

  void load(const Batch& batch, cudaStream_t stream) const;

  // `tokens` and `outputs` count a graph's padding too. The arrays' sizes depend on them alone.
  const AdapterWork* append(const Batch& batch, size_t tokens, size_t outputs, Staging& staging);

 private:
  AdapterGroups append_groups(const std::vector<int32_t>& slot_of_row, size_t padded_rows, Staging& staging);

  int slots_;
  size_t slot_bytes_;
  std::byte* first_slot_;
  std::vector<int32_t> token_slots_;
  std::vector<int32_t> output_slots_;
  std::vector<int> next_place_;
  AdapterWork work_;
};

}  // namespace quire::cuda
