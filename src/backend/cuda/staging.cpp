#include "backend/cuda/staging.h"

namespace quire::cuda {

Staging::Staging() {
  constexpr size_t kUsualBytes = 1 << 20;
  for (Slot& slot : slots_) slot.memory.reserve(kUsualBytes);
}

void Staging::begin(std::byte* destination, size_t bytes) {
  current_ ^= 1;
  check(cudaEventSynchronize(slots_[current_].sent.get()), "running a step");
  slots_[current_].memory.reserve(bytes + kPaddingBytes);
  destination_ = destination;
  used_ = 0;
}

void Staging::send(cudaStream_t stream) {
  const Slot& slot = slots_[current_];
  check(cudaMemcpyAsync(destination_, slot.memory.get(), used_, cudaMemcpyHostToDevice, stream), "sending a batch");
  check(cudaEventRecord(slot.sent.get(), stream), "sending a batch");
}

}  // namespace quire::cuda
