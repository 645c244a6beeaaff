#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "serving/requests/random_id.h"

namespace quire {

// The seeds of requests that bring none. Any thread may call it.
class SeedSource {
 public:
  explicit SeedSource(std::optional<int64_t> start) : state_(start ? static_cast<uint64_t>(*start) : random_bits()) {}

  void restart(int64_t start) { state_ = static_cast<uint64_t>(start); }

  // Below 2^53, so that a client in any language can send it back.
  int64_t draw() {
    // An odd step visits every seed once. The sampler hashes its seed, so neighbours give unrelated noise.
    return static_cast<int64_t>(state_.fetch_add(0x9E3779B97F4A7C15) % (uint64_t{1} << 53));
  }

 private:
  std::atomic<uint64_t> state_;
};

}  // namespace quire
