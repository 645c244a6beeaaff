#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "text/tokenizer/tokenizer.h"

struct pcre2_real_code_8;

namespace quire {

// A compiled pattern over valid UTF-8. Threads may share it, and copies are cheap.
class Pattern {
 public:
  // In Oniguruma's syntax, as tokenizer.json has it. Fails on a construct that PCRE2 would read differently.
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  // The first match at or after `from`.
  std::optional<ByteRange> find(std::string_view text, size_t from) const;

  // Calls `visit(range, is_match)` for each match and each gap between matches, in order.
  template <typename Visit>
  void partition(std::string_view text, const Visit& visit) const {
    size_t done = 0;
    for (size_t from = 0; from < text.size();) {
      const std::optional<ByteRange> match = find(text, from);
      if (!match) break;
      if (done < match->begin) visit(ByteRange{done, match->begin}, false);
      visit(*match, true);
      done = match->end;
      from = match->begin < match->end ? done : after_character(text, done);
    }
    if (done < text.size()) visit(ByteRange{done, text.size()}, false);
  }

 private:
  Pattern(std::string_view expression, unsigned options);
  static size_t after_character(std::string_view text, size_t position);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace quire
