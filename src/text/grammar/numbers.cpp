#include "text/grammar/numbers.h"

#include <array>
#include <charconv>

#include "base/json.h"
#include "text/grammar/regex.h"

namespace quire::grammar {
namespace {

int sign_of(int difference) { return (difference > 0) - (difference < 0); }

// Reads a number from the left and compares it with a bound.
class Comparison {
 public:
  explicit Comparison(const Json& bound) {
    std::string text = plain_decimal(bound);
    negative_ = text.starts_with('-');
    text.erase(0, negative_ ? 1 : 0);
    const size_t point = text.find('.');
    whole_ = text.substr(0, point);
    if (point != std::string::npos) fraction_ = text.substr(point + 1);
  }

  // `wanted` is asked about the sign of the number less the bound.
  Automaton numbers(const std::function<bool(int)>& wanted) const {
    return Automaton::explore({0, 0, 0, 0}, [&](const Automaton::Key& key, const Automaton::Link& link) {
      const int negative = key[0];
      const int in_fraction = key[1];
      const int read = key[2];   // Digits of this part, as far as they matter.
      const int order = key[3];  // Of the magnitudes so far.
      const std::string& digits = in_fraction ? fraction_ : whole_;
      const int size = static_cast<int>(digits.size());
      for (char digit = '0'; digit <= '9'; ++digit) {
        const auto code = static_cast<char32_t>(digit);
        if (read >= size && !in_fraction) {
          link({code, code}, {negative, 0, size, 1});
        } else {
          const int next_order = order != 0 ? order : sign_of(digit - (read < size ? digits[read] : '0'));
          link({code, code}, {negative, in_fraction, std::min(read + 1, size), next_order});
        }
      }
      const int settled = read < size && (!in_fraction || order == 0) ? -1 : order;
      if (!in_fraction) link({'.', '.'}, {negative, 1, 0, settled});
      if (key == Automaton::Key{0, 0, 0, 0}) link({'-', '-'}, {1, 0, 0, 0});
      const int magnitude = settled == 0 && !in_fraction && !fraction_.empty() ? -1 : settled;
      const int direction = negative ? -1 : 1;
      return wanted((negative == 1) == negative_ ? direction * magnitude : direction);
    });
  }

 private:
  bool negative_;
  std::string whole_;
  std::string fraction_;  // It does not end in a zero.
};

}  // namespace

std::string plain_decimal(const Json& number) {
  if (number == 0) return "0";
  if (!number.is_number_float()) return dump_json(number);
  std::array<char, 400> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), number.get<double>(), std::chars_format::fixed).ptr};
}

const Automaton& integers() {
  static const Automaton all = compile_regex(R"(0|-?[1-9]\d*)");
  return all;
}

const Automaton& non_integers() {
  static const Automaton all = compile_regex(R"(-?(0|[1-9]\d*)\.\d*[1-9]\d*)");
  return all;
}

const Automaton& exact_numbers() {
  static const Automaton all =
      integers() | (compile_regex(R"(-?[\d.]{3,16})") & (compile_regex(R"((0|-?[1-9]\d*)\.0+)") | non_integers()));
  return all;
}

Automaton numbers_beyond(const Json& bound, Side side, bool inclusive) {
  return Comparison(bound).numbers(
      [&](int sign) { return sign == 0 ? inclusive : (sign > 0) == (side == Side::above); });
}

Automaton multiples_of(int divisor) {
  return integers() & Automaton::explore({0}, [&](const Automaton::Key& remainder, const Automaton::Link& link) {
           for (char32_t digit = '0'; digit <= '9'; ++digit) {
             link({digit, digit}, {(remainder[0] * 10 + static_cast<int>(digit - '0')) % divisor});
           }
           if (remainder[0] == 0) link({'-', '-'}, remainder);
           return remainder[0] == 0;
         });
}

}  // namespace quire::grammar
