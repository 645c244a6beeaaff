#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace quire {

// Takes either alphabet, with or without padding and line breaks. `what` names the text in errors.
std::string from_base64(std::string_view text, std::string_view what);

std::string to_base64(std::span<const std::byte> bytes);

}  // namespace quire
