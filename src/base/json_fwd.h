#pragma once

#include <nlohmann/json_fwd.hpp>

namespace quire {

// Objects keep their keys' order, as Python's do. Headers include this file; only sources include "base/json.h".
using Json = nlohmann::ordered_json;

}  // namespace quire
