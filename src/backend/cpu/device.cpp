#include "backend/cpu/device.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "backend/cpu/cache_layout.h"
#include "backend/host_resources.h"
#include "base/error.h"

namespace quire::cpu {
namespace {

std::byte* checked_range(const Buffer& buffer, size_t offset, size_t bytes) {
  if (offset > buffer.size() || bytes > buffer.size() - offset) {
    fail(ErrorKind::internal, "{} bytes at offset {} lie outside a buffer of {}", bytes, offset, buffer.size());
  }
  return bytes_of(buffer).data() + offset;
}

// The queue must outlive it.
class QueuedCopy final : public PendingCopy {
 public:
  struct Move {
    std::span<const std::byte> from;
    std::byte* to;
  };

  QueuedCopy(Queue& queue, std::vector<Move> copies) {
    // The promise breaks where the queue drops the task.
    auto promise = std::make_shared<std::promise<void>>();
    ended_ = promise->get_future();
    queue.enqueue([this, promise, copies = std::move(copies)](ThreadPool& pool) {
      pool.for_each(static_cast<int>(copies.size()), [&](int item, int) {
        const Move& copy = copies[static_cast<size_t>(item)];
        std::ranges::copy(copy.from, copy.to);
      });
      done_ = true;
      promise->set_value();
    });
  }
  ~QueuedCopy() override { ended_.wait(); }

  bool is_done() override { return done_; }

 private:
  std::atomic<bool> done_ = false;
  std::future<void> ended_;
};

}  // namespace

std::span<std::byte> bytes_of(const Buffer& buffer) {
  return {static_cast<std::byte*>(buffer.handle()), buffer.size()};
}

CpuDevice::CpuDevice(Tier tier, int threads)
    : tier_(tier),
      info_{.description = fmt::format("cpu, {}, {} thread{}", name_of(tier), threads, threads == 1 ? "" : "s"),
            .numerics = "cpu",
            .page_layout = "cpu 1",
            .shares_host_memory = true,
            .keeps_float32_activations = true,
            .page_tokens = kTile},
      queue_(threads) {}

DeviceMemory CpuDevice::memory() const { return usable_memory(); }

std::unique_ptr<Buffer> CpuDevice::allocate(size_t bytes) { return std::make_unique<CpuBuffer>(bytes); }

void CpuDevice::upload(Buffer& to, size_t offset, std::span<const std::byte> from) {
  queue_.run([&](ThreadPool&) { std::ranges::copy(from, checked_range(to, offset, from.size())); });
}

void CpuDevice::download(const Buffer& from, size_t offset, std::span<std::byte> to) {
  queue_.run([&](ThreadPool&) { std::copy_n(checked_range(from, offset, to.size()), to.size(), to.data()); });
}

std::unique_ptr<PendingCopy> CpuDevice::start_upload(Buffer& to, std::span<const HostRange> ranges) {
  std::vector<QueuedCopy::Move> copies;
  for (const auto& [offset, host] : ranges) copies.push_back({host, checked_range(to, offset, host.size())});
  return std::make_unique<QueuedCopy>(queue_, std::move(copies));
}

std::unique_ptr<PendingCopy> CpuDevice::start_download(const Buffer& from, std::span<const HostRange> ranges) {
  std::vector<QueuedCopy::Move> copies;
  for (const auto& [offset, host] : ranges) {
    copies.push_back({{checked_range(from, offset, host.size()), host.size()}, host.data()});
  }
  return std::make_unique<QueuedCopy>(queue_, std::move(copies));
}

void CpuDevice::fill(Buffer& buffer, size_t offset, size_t bytes, uint8_t value) {
  queue_.run([&](ThreadPool&) { std::fill_n(checked_range(buffer, offset, bytes), bytes, std::byte{value}); });
}

}  // namespace quire::cpu
