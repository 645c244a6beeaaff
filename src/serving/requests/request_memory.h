#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace quire {

// The host memory that open requests hold together: their bodies, their queued choices and their replies. The KV cache
// is planned apart. Any thread may call it.
class RequestMemory {
 public:
  // Without a limit it only counts.
  explicit RequestMemory(std::optional<size_t> limit) : limit_(limit.value_or(SIZE_MAX)) {}

  size_t limit() const { return limit_; }
  size_t used() const { return used_; }
  uint64_t refusals() const { return refusals_; }

  size_t most_for_one() const;
  // Fails with ErrorKind::invalid where one request could not have so much even alone.
  void check_fits(size_t bytes) const;

 private:
  friend class MemoryLease;

  size_t limit_;
  std::atomic<size_t> used_ = 0;
  std::atomic<uint64_t> refusals_ = 0;
};

// One holder's part of a RequestMemory, which must outlive it. As memory runs short, large leases are refused first,
// then new ones, and last the growth of small ones, so that an ordinary reply outlasts whatever filled the server.
class MemoryLease {
 public:
  MemoryLease() = default;  // It counts nowhere, and is never refused.
  explicit MemoryLease(RequestMemory& memory) : memory_(&memory) {}
  MemoryLease(MemoryLease&& other) noexcept;
  MemoryLease& operator=(MemoryLease&& other) noexcept;
  ~MemoryLease() { shrink(0); }

  size_t bytes() const { return bytes_; }

  // For work that has not begun. Fails as check_fits() does, or with ErrorKind::exhausted where others hold the room.
  void admit(size_t bytes);
  // For work under way. It fails likewise, but later. A lease that is refused stays as it was.
  void resize(size_t bytes);
  void grow(size_t bytes) { resize(bytes_ + bytes); }
  // Keeps no more than `bytes`.
  void shrink(size_t bytes) noexcept;

 private:
  void take(size_t bytes, bool is_new);

  RequestMemory* memory_ = nullptr;
  size_t bytes_ = 0;
};

// The default of --max-request-memory, from the memory that this process may use.
size_t default_request_memory();

}  // namespace quire
