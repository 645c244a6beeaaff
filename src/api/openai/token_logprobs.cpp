#include "api/openai/token_logprobs.h"

#include <fmt/core.h>

namespace quire::api {

std::string token_name(const Tokenizer* tokenizer, TokenId token, bool as_id) {
  return as_id ? fmt::format("token_id:{}", token) : std::string(tokenizer->bytes(token));
}

double finite_logprob(float logprob) { return logprob > -9999 ? logprob : -9999; }

void write_token_logprobs(JsonWriter& json, std::span<const ScoredToken> tokens, const Tokenizer& tokenizer,
                          bool as_ids, bool with_ids) {
  const auto begin_token = [&](TokenId token, float logprob) {
    json.begin_object()
        .member("token", token_name(&tokenizer, token, as_ids))
        .member("logprob", finite_logprob(logprob));
    if (with_ids) json.member("id", token);
    json.begin_array("bytes");
    for (const char byte : tokenizer.bytes(token)) json.value(static_cast<unsigned char>(byte));
    json.end_array();
  };
  json.begin_array();
  for (const ScoredToken& scored : tokens) {
    begin_token(scored.token, scored.logprob);
    json.begin_array("top_logprobs");
    for (const auto& [token, logprob] : scored.top) {
      begin_token(token, logprob);
      json.end_object();
    }
    json.end_array().end_object();
  }
  json.end_array();
}

}  // namespace quire::api
