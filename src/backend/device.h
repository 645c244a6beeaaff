#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/dtype.h"

namespace quire {

struct DeviceInfo {
  std::string description;  // For the log: "cuda:0, NVIDIA H100 80GB HBM3 (sm_90)", "cpu, avx2, 2 threads".
  // What about this device changes results: its architecture and library versions. Part of the fingerprint.
  std::string numerics;
  bool is_accelerator = false;
  bool shares_host_memory = false;
  bool has_bfloat16 = true;
  bool keeps_float32_activations = false;  // Whatever --dtype says; only the cache is then narrow.
  int page_tokens = 16;                    // Tokens in one page of the cache.
};

struct DeviceMemory {
  size_t total = 0;
  size_t available = 0;
};

// Memory on a device. Its handle means something only to the backend that made it.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual void* handle() const = 0;
  virtual size_t size() const = 0;
};

// A device has one queue. Copies and fills run after all that is enqueued, and return when they are done.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual DeviceMemory memory() const = 0;

  // The content is unspecified.
  virtual std::unique_ptr<Buffer> allocate(size_t bytes) = 0;
  virtual void upload(Buffer& to, size_t offset, std::span<const std::byte> from) = 0;
  virtual void download(const Buffer& from, size_t offset, std::span<std::byte> to) = 0;
  virtual void fill(Buffer& buffer, size_t offset, size_t bytes, uint8_t value) = 0;
};

}  // namespace quire
