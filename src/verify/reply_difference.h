#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "base/token.h"

namespace quire::verify {

using TokenBytes = std::function<std::string_view(TokenId)>;

// Says where a reply first differs from a saved one, or is empty. Ids, times and usage play no part, nor does anything
// that `saved` lacks. Where `rerun` has token ids, the answer names the token.
std::string reply_difference(const Json& saved, const Json& rerun, const TokenBytes& bytes_of);

}  // namespace quire::verify
