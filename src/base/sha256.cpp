#include "base/sha256.h"

#include <fmt/core.h>
#include <openssl/sha.h>

// EVP's digests use state that OpenSSL frees at exit, when an engine may still be hashing pages. These have none.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace quire {

Sha256::Sha256() : context_(new SHA256_CTX, [](SHA256_CTX* context) { delete context; }) {
  SHA256_Init(context_.get());
}

Sha256& Sha256::update(std::span<const std::byte> bytes) {
  SHA256_Update(context_.get(), bytes.data(), bytes.size());
  return *this;
}

Digest Sha256::finish() {
  Digest digest{};
  SHA256_Final(digest.data(), context_.get());
  return digest;
}

std::string to_hex(std::span<const uint8_t> bytes) {
  std::string text;
  for (const uint8_t byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace quire

#pragma GCC diagnostic pop
