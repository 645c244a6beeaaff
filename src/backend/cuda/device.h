#pragma once

#include <vector>

#include "backend/cuda/capabilities.h"
#include "backend/cuda/runtime.h"
#include "backend/open.h"

namespace quire::cuda {

class CudaBuffer final : public Buffer {
 public:
  explicit CudaBuffer(size_t bytes) : memory_(allocate_device(bytes)), size_(bytes) {}

  void* handle() const override { return memory_.get(); }
  size_t size() const override { return size_; }

  // Says that the buffer holds pages in stripes: the first `widths[0]` bytes of every page, then the next `widths[1]`
  // of every page, and so on. The widths add up to a page.
  void stripe(std::vector<size_t> widths);

  // Copies between the host and one page, or any range of a buffer that has no stripes.
  void start_copy(const HostRange& range, cudaMemcpyKind kind, cudaStream_t stream) const;

 private:
  DeviceBytes memory_;
  size_t size_;
  std::vector<size_t> stripes_;
};

// An `integrated` card (GB10, Jetson) lives in the host's memory.
DeviceInfo describe_card(int index, std::string_view name, const Capabilities& card, bool integrated);

class CudaDevice final : public Device {
 public:
  CudaDevice(const BackendOptions& options, int index);

  const DeviceInfo& info() const override { return info_; }
  DeviceMemory memory() const override;
  std::unique_ptr<Buffer> allocate(size_t bytes) override;
  void upload(Buffer& to, size_t offset, std::span<const std::byte> from) override;
  void download(const Buffer& from, size_t offset, std::span<std::byte> to) override;
  void fill(Buffer& buffer, size_t offset, size_t bytes, uint8_t value) override;
  std::shared_ptr<std::byte[]> allocate_host(size_t bytes) override;
  std::unique_ptr<PendingCopy> start_upload(Buffer& to, std::span<const HostRange> ranges) override;
  std::unique_ptr<PendingCopy> start_download(const Buffer& from, std::span<const HostRange> ranges) override;

  int index() const { return index_; }
  const Capabilities& capabilities() const { return capabilities_; }
  Queue queue() const { return {stream_.get(), capabilities_.has_dependent_launch()}; }

  // Makes this the calling thread's device. Every entry point starts with it, since any thread may be the caller.
  void select() const;
  void wait() const;

 private:
  int index_;
  Capabilities capabilities_;
  DeviceInfo info_;
  Stream stream_;
  Stream download_stream_;
};

}  // namespace quire::cuda
