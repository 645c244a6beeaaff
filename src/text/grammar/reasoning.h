#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/token_constraint.h"
#include "text/tokenizer/tokenizer.h"

namespace quire {

// How a reply reasons before it answers.
struct ReasoningRule {
  // "<think>", where the reply may open with it or answer at once. Empty where the prompt has opened the reasoning.
  std::string start;
  std::string end;            // "</think>"
  std::optional<int> budget;  // After this many tokens of reasoning, the tokens of `end` are forced.
};

// Leaves the reasoning free and holds the rest of the reply to `answer`, which may be null. A few newlines may stand
// between the two. While `answer` waits, `stop_tokens` are banned, so that a finished reply always has its answer.
std::unique_ptr<TokenConstraint> constrain_after_reasoning(std::shared_ptr<const Tokenizer> tokenizer,
                                                           const ReasoningRule& rule,
                                                           std::unique_ptr<TokenConstraint> answer,
                                                           const std::vector<TokenId>& stop_tokens);

}  // namespace quire
