#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace quire {

// One flag of a command. Its setter is called once for each value; an Error from it is reported with the flag's name.
struct Flag {
  // A `json` value may also be given in parts: --name.key value. An `optional` one that is left out is "true".
  enum class Kind { value, optional, json, list, toggle, positional, positionals };

  std::string names;        // "--quantization,-q"
  std::string placeholder;  // "N", "PATH"
  std::string help;
  Kind kind = Kind::value;
  std::function<void(const std::string&)> set;  // A toggle gets "true" for --name and "false" for --no-name.
  std::string group = "Options";                // Its heading in the help.
  // It protects something, so a blank value, as an unset variable leaves, is refused and not taken for none.
  bool refuses_blank = false;
  // It is one of vLLM's that Quire has no use for. The help leaves it out, and no message quotes its value.
  bool is_foreign = false;
  // Called once all flags are set, in their order, whether or not this one was given.
  std::function<void()> finish;
};

using Flags = std::vector<Flag>;

// Each reads the whole of `text` or fails. An integer takes vLLM's suffixes: 1k is 1000 and 1K is 1024, and likewise
// for m, g and t.
void parse_value(const std::string& text, std::string& target);
void parse_value(const std::string& text, bool& target);
void parse_value(const std::string& text, int& target);
void parse_value(const std::string& text, int64_t& target);
void parse_value(const std::string& text, size_t& target);
void parse_value(const std::string& text, double& target);

template <typename T>
void parse_value(const std::string& text, std::optional<T>& target) {
  parse_value(text, target.emplace());
}

template <typename T>
void parse_value(const std::string& text, std::vector<T>& target) {
  parse_value(text, target.emplace_back());
}

// A setter that parses into `target`, which must outlive it.
template <typename T>
std::function<void(const std::string&)> into(T& target) {
  return [&target](const std::string& text) { parse_value(text, target); };
}

// A setter for a number from `least` to `most`.
template <typename T, typename Number>
std::function<void(const std::string&)> within(Number least, Number most, T& target) {
  return [least, most, &target](const std::string& text) {
    parse_value(text, target);
    if (target < least || target > most) fail("{} is not from {} to {}", text, least, most);
  };
}

// A setter that stores one of `names`.
std::function<void(const std::string&)> one_of(std::vector<std::string> names, std::string& target);

}  // namespace quire
