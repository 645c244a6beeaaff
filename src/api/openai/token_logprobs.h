#pragma once

#include <span>
#include <string>

#include "engine/request.h"
#include "serving/input/json_writer.h"
#include "text/tokenizer/tokenizer.h"

namespace quire::api {

// Raw bytes, which need not be valid UTF-8, or with `as_id` such as "token_id:42". Only that needs no tokenizer.
std::string token_name(const Tokenizer* tokenizer, TokenId token, bool as_id);

// JSON has no infinity.
double finite_logprob(float logprob);

// The list of tokens, each with its alternatives, that chat completions and responses have.
void write_token_logprobs(JsonWriter& json, std::span<const ScoredToken> tokens, const Tokenizer& tokenizer,
                          bool as_ids, bool with_ids = false);

}  // namespace quire::api
