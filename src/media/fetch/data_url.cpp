#include "media/fetch/data_url.h"

#include "base/base64.h"
#include "base/error.h"

namespace quire {

std::string decode_data_url(std::string_view url) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos || !url.substr(0, comma).ends_with(";base64")) {
    fail("a data: URL must have the form data:TYPE;base64,DATA");
  }
  return from_base64(url.substr(comma + 1), "its data");
}

std::string to_data_url(std::string_view bytes) { return "data:;base64," + to_base64(std::as_bytes(std::span(bytes))); }

}  // namespace quire
