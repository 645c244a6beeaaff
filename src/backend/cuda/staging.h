#pragma once

#include <array>
#include <memory>
#include <span>

#include "backend/cuda/runtime.h"

namespace quire::cuda {

// Memory that grows when more is asked of it, and then loses its content. Growing waits for the whole device.
template <typename Bytes, Bytes (*kAllocate)(size_t)>
class Growing {
 public:
  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_) {
      capacity_ = 0;
      memory_.reset();
      memory_ = kAllocate(bytes + bytes / 2);
      capacity_ = bytes + bytes / 2;
    }
    return memory_.get();
  }

  std::byte* get() const { return memory_.get(); }

 private:
  Bytes memory_;
  size_t capacity_ = 0;
};

using GrowingDevice = Growing<DeviceBytes, allocate_device>;
using GrowingPinned = Growing<PinnedBytes, allocate_pinned>;

// Sends several arrays to the device in one copy. The host fills one pinned buffer while the other may be in flight.
class Staging {
 public:
  Staging();

  // Starts a message for the device memory at `destination`, of at most `bytes` besides the arrays' padding.
  void begin(std::byte* destination, size_t bytes);
  void send(cudaStream_t stream);

  // Room for an array, on the host, and where it will be on the device.
  template <typename T>
  struct Array {
    std::span<T> host;
    T* device = nullptr;
  };

  template <typename T>
  Array<T> append(size_t count, const T& value) {
    const Array<T> array = place<T>(count);
    std::uninitialized_fill(array.host.begin(), array.host.end(), value);
    return array;
  }

  template <typename T>
  T* append(std::span<const T> values) {
    const Array<T> array = place<T>(values.size());
    std::uninitialized_copy(values.begin(), values.end(), array.host.begin());
    return array.device;
  }

  // What the padding of one message's arrays may add to it.
  static constexpr size_t kPaddingBytes = 256;

 private:
  static constexpr size_t kAlignment = 16;

  template <typename T>
  Array<T> place(size_t count) {
    const size_t offset = used_;
    used_ += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    return {{reinterpret_cast<T*>(slots_[current_].memory.get() + offset), count},
            reinterpret_cast<T*>(destination_ + offset)};
  }

  struct Slot {
    GrowingPinned memory;
    Event sent = make_event();
  };

  std::array<Slot, 2> slots_;
  size_t current_ = 0;
  std::byte* destination_ = nullptr;
  size_t used_ = 0;
};

}  // namespace quire::cuda
