#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace quire {

// Copying, printing and comparing a tree all recurse, so no deeper one is ever built.
inline constexpr int kMaxJsonDepth = 128;

// Parses in time linear in the text. `what` names the text in errors. Prefer these functions to the library's: its
// parser takes quadratic time on a large ordered object, and both are slow to compile.
Json parse_json(std::string_view text, std::string_view what);

// Also accepts the bare NaN and Infinity that Python writes into configs.
Json read_json_file(const std::filesystem::path& path);

// Empties a tree. The library's destructor allocates as much as the widest list takes, and ends the process if it
// cannot; after this it needs nothing.
void dismantle(Json& value) noexcept;

// Compact text. Invalid UTF-8 becomes U+FFFD.
std::string dump_json(const Json& value);

// The member `key`, or nullptr where it is absent or null, or `object` is not an object.
const Json* find_member(const Json& object, std::string_view key);

}  // namespace quire
