#pragma once

#include "backend/cpu/pages.h"
#include "backend/cpu/queue.h"
#include "backend/cpu/tier.h"
#include "backend/device.h"

namespace quire::cpu {

// Its handle is its address.
class CpuBuffer final : public Buffer {
 public:
  explicit CpuBuffer(size_t bytes) : pages_(bytes) {}
  void* handle() const override { return pages_.data(); }
  size_t size() const override { return pages_.size(); }

 private:
  Pages pages_;
};

std::span<std::byte> bytes_of(const Buffer& buffer);

class CpuDevice final : public Device {
 public:
  CpuDevice(Tier tier, int threads);

  Tier tier() const { return tier_; }
  Queue& queue() { return queue_; }

  const DeviceInfo& info() const override { return info_; }
  DeviceMemory memory() const override;
  std::unique_ptr<Buffer> allocate(size_t bytes) override;
  void upload(Buffer& to, size_t offset, std::span<const std::byte> from) override;
  void download(const Buffer& from, size_t offset, std::span<std::byte> to) override;
  void fill(Buffer& buffer, size_t offset, size_t bytes, uint8_t value) override;
  std::unique_ptr<PendingCopy> start_upload(Buffer& to, std::span<const HostRange> ranges) override;
  std::unique_ptr<PendingCopy> start_download(const Buffer& from, std::span<const HostRange> ranges) override;

 private:
  Tier tier_;
  DeviceInfo info_;
  Queue queue_;
};

}  // namespace quire::cpu
