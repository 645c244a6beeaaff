#include "backend/cuda/uploader.h"

#include <algorithm>
#include <optional>

namespace quire::cuda {

std::span<std::byte> UploadLane::stage(size_t bytes) {
  check(cudaEventRecord(slots_[current_].drained.get(), stream()), "uploading weights");
  current_ ^= 1;
  Slot& slot = slots_[current_];
  check(cudaEventSynchronize(slot.drained.get()), "uploading weights");
  if (bytes > slot.capacity) {
    // With room to spare, since freeing pinned memory waits for the whole device.
    const size_t capacity = std::max(bytes + bytes / 2, 2 * kPieceBytes);
    slot.memory = allocate_pinned(capacity);
    slot.capacity = capacity;
  }
  return {slot.memory.get(), bytes};
}

void UploadLane::copy(void* to, std::span<const std::byte> staged) {
  check(cudaMemcpyAsync(to, staged.data(), staged.size(), cudaMemcpyHostToDevice, stream()), "uploading weights");
}

Uploader::Uploader(int device, int threads) : max_threads_(static_cast<size_t>(threads)), device_(device) {}

Uploader::~Uploader() {
  const std::lock_guard lock(mutex_);
  tasks_.clear();
  stopping_ = true;
  wake_.notify_all();
}

void Uploader::submit(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  // A thread's pinned buffers take longer to make than a few tasks take to run.
  constexpr size_t kBacklogPerThread = 8;
  if (threads_.size() < max_threads_ && tasks_.size() > kBacklogPerThread * threads_.size()) {
    threads_.emplace_back([this] { work(); });
  }
  wake_.notify_one();
}

void Uploader::finish() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return tasks_.empty() && busy_ == 0; });
  if (error_) std::rethrow_exception(error_);
}

void Uploader::work() {
  std::optional<UploadLane> lane;
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    ++busy_;
    lock.unlock();
    try {
      check(cudaSetDevice(device_), "selecting the GPU");
      if (!lane) lane.emplace();
      while (const Task task = take()) task(*lane);
      check(cudaStreamSynchronize(lane->stream()), "uploading weights");
      lock.lock();
    } catch (...) {
      lock.lock();
      if (!error_) error_ = std::current_exception();
      tasks_.clear();
    }
    --busy_;
    idle_.notify_all();
  }
}

Uploader::Task Uploader::take() {
  const std::lock_guard lock(mutex_);
  if (tasks_.empty()) return nullptr;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace quire::cuda
