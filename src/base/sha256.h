#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct SHA256state_st;

namespace quire {

using Digest = std::array<uint8_t, 32>;

class Sha256 {
 public:
  Sha256();
  Sha256& update(std::span<const std::byte> bytes);
  Sha256& update(std::string_view text) { return update(std::as_bytes(std::span(text))); }
  Digest finish();

 private:
  std::unique_ptr<SHA256state_st, void (*)(SHA256state_st*)> context_;
};

std::string to_hex(std::span<const uint8_t> bytes);

}  // namespace quire
