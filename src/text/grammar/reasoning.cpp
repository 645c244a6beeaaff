#include "text/grammar/reasoning.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "text/grammar/token_mask.h"

namespace quire {
namespace {

using grammar::is_allowed;
using grammar::set_allowed;

constexpr size_t kMaxNewlines = 2;

bool is_newlines(std::string_view text) { return text.find_first_not_of('\n') == std::string_view::npos; }

// Follows the reply's text rather than its ids, since a marker may be one token or be spelt by several.
class AfterReasoning final : public TokenConstraint {
 public:
  AfterReasoning(std::shared_ptr<const Tokenizer> tokenizer, ReasoningRule rule,
                 std::unique_ptr<TokenConstraint> answer, std::vector<TokenId> stop_tokens)
      : tokenizer_(std::move(tokenizer)),
        rule_(std::move(rule)),
        answer_(std::move(answer)),
        stop_tokens_(std::move(stop_tokens)),
        phase_(rule_.start.empty() ? Phase::reasoning : Phase::opening) {
    for (TokenId id = 0; id < tokenizer_->size(); ++id) {
      const std::string_view text = tokenizer_->bytes(id);
      if (text.empty()) continue;
      if (text.size() <= kMaxNewlines && is_newlines(text)) newline_tokens_.push_back(id);
      if (answer_ && text.find(rule_.end.back()) < text.size() - 1) overrunning_tokens_.push_back(id);
    }
  }

  bool fill_mask(std::span<uint32_t> mask) override {
    if (phase_ == Phase::reasoning) return fill_reasoning_mask(mask);
    if (!answer_) return false;
    if (phase_ == Phase::answer) return answer_->fill_mask(mask);

    if (phase_ == Phase::opening && !text_.empty()) {
      std::ranges::fill(mask, 0);
    } else if (!answer_->fill_mask(mask)) {
      std::ranges::fill(mask, ~0U);
    }
    if (phase_ == Phase::opening) {
      set_allowed(mask, marker_token(rule_.start), true);
    } else {
      answer_mask_.assign(mask.begin(), mask.end());
      for (const TokenId token : newline_tokens_) {
        if (newlines_ + tokenizer_->bytes(token).size() <= kMaxNewlines) set_allowed(mask, token, true);
      }
    }
    return true;
  }

  void accept(TokenId token) override {
    const std::string_view bytes = tokenizer_->bytes(token);
    if (phase_ == Phase::opening) return accept_opening(token, bytes);
    if (phase_ == Phase::reasoning) return accept_reasoning(bytes);
    if (!answer_) return;
    if (phase_ == Phase::gap && !is_allowed(answer_mask_, token)) {
      newlines_ += bytes.size();
      return;
    }
    phase_ = Phase::answer;
    answer_->accept(token);
  }

  bool mark() override {
    mark_ = {phase_, text_, reasoning_tokens_, newlines_};
    return !answer_ || answer_->mark();
  }

  void rewind() override {
    std::tie(phase_, text_, reasoning_tokens_, newlines_) = mark_;
    if (answer_) answer_->rewind();
  }

  std::vector<TokenId> forced_tokens(int most) override {
    return phase_ == Phase::answer && answer_ ? answer_->forced_tokens(most) : std::vector<TokenId>{};
  }

 private:
  enum class Phase { opening, reasoning, gap, answer };

  // The longest token that goes on with `marker`.
  TokenId marker_token(std::string_view marker) const {
    const std::string_view text = marker.substr(text_.size());
    TokenId longest = -1;
    size_t size = 0;
    for (TokenId id = 0; id < tokenizer_->size(); ++id) {
      const std::string_view bytes = tokenizer_->bytes(id);
      // Of two with one text, the later is the added token or the piece, and the earlier a byte fallback.
      if (bytes.empty() || bytes.size() < size || !text.starts_with(bytes)) continue;
      longest = id;
      size = bytes.size();
    }
    if (longest < 0) fail("no token starts the reasoning marker \"{}\"", text);
    return longest;
  }

  bool fill_reasoning_mask(std::span<uint32_t> mask) const {
    if (rule_.budget && reasoning_tokens_ >= *rule_.budget) {
      std::ranges::fill(mask, 0);
      set_allowed(mask, marker_token(rule_.end), true);
      return true;
    }
    if (!answer_) return false;
    std::ranges::fill(mask, ~0U);
    for (const TokenId token : stop_tokens_) set_allowed(mask, token, false);
    // A token that ran on past the marker would start the answer unchecked.
    std::string text = text_;
    for (const TokenId token : overrunning_tokens_) {
      text.replace(text_.size(), std::string::npos, tokenizer_->bytes(token));
      const size_t end = text.find(rule_.end);
      if (end == std::string::npos) continue;
      const std::string_view rest = std::string_view(text).substr(end + rule_.end.size());
      if (rest.size() > kMaxNewlines || !is_newlines(rest)) set_allowed(mask, token, false);
    }
    return true;
  }

  // A token that could start either the marker or the answer is taken for the marker, after which both can follow.
  void accept_opening(TokenId token, std::string_view bytes) {
    if (answer_ && token != marker_token(rule_.start)) {
      phase_ = Phase::answer;
      return answer_->accept(token);
    }
    text_ += bytes;
    if (!answer_) text_.erase(0, text_.find_first_not_of(" \n"));
    if (text_.starts_with(rule_.start)) {
      phase_ = Phase::reasoning;
      text_.clear();
    } else if (!rule_.start.starts_with(text_)) {
      phase_ = Phase::answer;
    }
  }

  void accept_reasoning(std::string_view bytes) {
    ++reasoning_tokens_;
    text_ += bytes;
    if (const size_t end = text_.find(rule_.end); end != std::string::npos) {
      phase_ = Phase::gap;
      newlines_ = text_.size() - end - rule_.end.size();
      return;
    }
    size_t start = 0;
    while (!rule_.end.starts_with(std::string_view(text_).substr(start))) ++start;
    text_.erase(0, start);
  }

  std::shared_ptr<const Tokenizer> tokenizer_;
  ReasoningRule rule_;
  std::unique_ptr<TokenConstraint> answer_;
  std::vector<TokenId> stop_tokens_;
  std::vector<TokenId> newline_tokens_;
  std::vector<TokenId> overrunning_tokens_;  // Those that go on after the last byte of `end`.

  Phase phase_;
  std::string text_;  // The part of the awaited marker that has been written.
  int reasoning_tokens_ = 0;
  size_t newlines_ = 0;
  std::vector<uint32_t> answer_mask_;  // Of the answer's first token, so no rewind() changes it.
  std::tuple<Phase, std::string, int, size_t> mark_;
};

}  // namespace

std::unique_ptr<TokenConstraint> constrain_after_reasoning(std::shared_ptr<const Tokenizer> tokenizer,
                                                           const ReasoningRule& rule,
                                                           std::unique_ptr<TokenConstraint> answer,
                                                           const std::vector<TokenId>& stop_tokens) {
  if (rule.end.empty()) fail(ErrorKind::internal, "a reasoning rule has no end marker");
  return std::make_unique<AfterReasoning>(std::move(tokenizer), rule, std::move(answer), stop_tokens);
}

}  // namespace quire
