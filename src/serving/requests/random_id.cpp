#include "serving/requests/random_id.h"

#include <unistd.h>

#include "base/error.h"

namespace quire {

uint64_t random_bits() {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0) fail(ErrorKind::internal, "the system gave no random bytes");
  return bits;
}

std::string random_id() { return fmt::format("{:016x}{:016x}", random_bits(), random_bits()); }

}  // namespace quire
