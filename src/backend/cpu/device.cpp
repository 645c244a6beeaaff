#include "backend/cpu/device.h"

#include <algorithm>

#include "backend/cpu/cache_layout.h"
#include "backend/cpu/resources.h"
#include "base/error.h"

namespace quire::cpu {
namespace {

std::byte* checked_range(const Buffer& buffer, size_t offset, size_t bytes) {
  if (offset > buffer.size() || bytes > buffer.size() - offset) {
    fail(ErrorKind::internal, "{} bytes at offset {} lie outside a buffer of {}", bytes, offset, buffer.size());
  }
  return bytes_of(buffer).data() + offset;
}

}  // namespace

std::span<std::byte> bytes_of(const Buffer& buffer) {
  return {static_cast<std::byte*>(buffer.handle()), buffer.size()};
}

CpuDevice::CpuDevice(Tier tier, int threads)
    : tier_(tier),
      info_{.description = fmt::format("cpu, {}, {} thread{}", name_of(tier), threads, threads == 1 ? "" : "s"),
            .numerics = "cpu",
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

void CpuDevice::fill(Buffer& buffer, size_t offset, size_t bytes, uint8_t value) {
  queue_.run([&](ThreadPool&) { std::fill_n(checked_range(buffer, offset, bytes), bytes, std::byte{value}); });
}

}  // namespace quire::cpu
