#include "base/base64.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cstdint>

#include "base/checked.h"

namespace quire {

std::string from_base64(std::string_view text, std::string_view what) {
  std::string clean(text);
  std::erase_if(clean, [](char c) { return c == '\n' || c == '\r' || c == ' ' || c == '\t'; });
  clean.erase(clean.find_last_not_of('=') + 1);
  std::ranges::replace(clean, '-', '+');
  std::ranges::replace(clean, '_', '/');
  const size_t digits = clean.size();
  clean.resize(round_up<size_t>(digits, 4), 'A');
  std::string bytes(clean.size() / 4 * 3, '\0');
  if (digits % 4 == 1 || clean.find('=') != std::string::npos ||
      EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()), reinterpret_cast<const uint8_t*>(clean.data()),
                      checked_cast<int>(clean.size(), what)) < 0) {
    fail("{} is not base64", what);
  }
  bytes.resize(digits * 3 / 4);
  return bytes;
}

std::string to_base64(std::span<const std::byte> bytes) {
  std::string text(ceil_div<size_t>(bytes.size(), 3) * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), reinterpret_cast<const uint8_t*>(bytes.data()),
                  checked_cast<int>(bytes.size(), "the size of the data"));
  return text;
}

}  // namespace quire
