#pragma once

#include <string_view>

#include "text/grammar/automaton.h"

namespace quire::grammar {

enum class Anchoring { whole_text, anywhere };

// ECMAScript and Python disagree on `.`, `$`, `\d`, `\s` and `\w`, and a client may check a reply with either.
enum class Reading { surely_matches, possibly_matches };

// The texts that `pattern` matches. Fails, naming the construct, on lookaround, back-references and the like.
Automaton compile_regex(std::string_view pattern, Anchoring anchoring = Anchoring::whole_text,
                        Reading reading = Reading::surely_matches);

}  // namespace quire::grammar
