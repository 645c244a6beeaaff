#pragma once

#include <string>
#include <string_view>

namespace quire {

// The bytes in "data:TYPE;base64,...". The type is not read, since clients often give the wrong one.
std::string decode_data_url(std::string_view url);

std::string to_data_url(std::string_view bytes);

}  // namespace quire
