#pragma once

#include <cstdint>
#include <string>

#include "base/json_fwd.h"
#include "text/grammar/automaton.h"

// Sets of JSON numbers, by their spelling without an exponent.
namespace quire::grammar {

// A whole number has no point.
std::string plain_decimal(const Json& number);

const Automaton& integers();
const Automaton& non_integers();
// Integers, and other numbers of at most 15 digits. As doubles they keep their order, so none rounds onto a bound.
const Automaton& exact_numbers();

enum class Side { below, above };
Automaton numbers_beyond(const Json& bound, Side side, bool inclusive);
Automaton multiples_of(int divisor);

}  // namespace quire::grammar
