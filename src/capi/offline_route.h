#pragma once

#include <string_view>

namespace quire::api {
struct Endpoint;
}

namespace quire::capi {

// Generates from one prompt or conversation, and replies with all that vLLM's RequestOutput holds, which OpenAI's
// shapes have no place for. docs/c-api.md describes it.
inline constexpr std::string_view kOfflineRoute = "/offline/generate";

const api::Endpoint& offline_endpoint();

}  // namespace quire::capi
