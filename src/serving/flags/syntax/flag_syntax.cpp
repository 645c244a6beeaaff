#include "serving/flags/syntax/flag_syntax.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "base/suggestion.h"

namespace quire {
namespace {

void set_dotted(Json& root, const std::string& name, std::string path, const std::string& value) {
  const bool appends = path.ends_with('+');
  if (appends) path.pop_back();
  Json* place = &root;
  for (const std::string& key : split(path, '.')) {
    if (!place->is_null() && !place->is_object()) fail("{}.{}: '{}' is not inside an object", name, path, key);
    place = &(*place)[key];
  }
  if (!appends) {
    *place = json_or_text(value);
    return;
  }
  if (!place->is_null() && !place->is_array()) fail("{}.{} is not a list", name, path);
  for (const std::string& item : split(value, ',')) place->push_back(json_or_text(item));
}

// As for Python's argparse, a negative number is a value, and so is a text with a space. "--name=a b" is still a flag.
bool looks_like_flag(const std::string& argument) {
  if (argument.size() < 2 || argument[0] != '-' || argument.find_first_of(" \n") < argument.find('=')) return false;
  return argument[1] == '-' || std::isalpha(static_cast<unsigned char>(argument[1])) != 0;
}

// The value of the flag at `index`, which moves on where that is the next argument. CLI11 would take a flag for one.
std::string take_value(const std::vector<std::string>& arguments, size_t& index) {
  const std::string& argument = arguments[index];
  if (const size_t equals = argument.find('='); equals != std::string::npos) return argument.substr(equals + 1);
  if (index + 1 == arguments.size()) fail("{} needs a value", argument);
  if (looks_like_flag(arguments[index + 1])) {
    fail(
        "{0} needs a value, but a flag follows it, as when a variable is unset; a value that starts with a dash is "
        "written {0}=VALUE",
        argument);
  }
  return arguments[++index];
}

// CLI11 reads "[a,b]" as two values, and for a list of none it takes the next argument.
bool is_empty_list(const std::string& value) {
  return value.starts_with('[') && value.ends_with(']') && value.find_first_not_of(',', 1) == value.size() - 1;
}

// "-O3" is "-O=3". Letters alone, as in "-ngl", are more likely the name of another program's flag.
std::string with_value_apart(const Flags& flags, const std::string& argument) {
  const size_t end = std::min(argument.find_first_not_of("abcdefghijklmnopqrstuvwxyz-", 2), argument.size());
  if (argument[1] == '-' || end == argument.size() || argument[end] == '=') return argument;
  if (end > 2 && find_flag(flags, argument.substr(0, end)) != nullptr) return argument;
  const Flag* flag = find_flag(flags, argument.substr(0, 2));
  return flag != nullptr && flag->kind == Flag::Kind::value ? argument.substr(0, 2) + "=" + argument.substr(2)
                                                            : argument;
}

}  // namespace

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

std::string with_dashes(std::string name) {
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

Json json_or_text(const std::string& text) { return Json::accept(text) ? parse_json(text, "a value") : Json(text); }

std::vector<std::string> names_of(const Flag& flag) { return split(flag.names, ','); }

const Flag* find_flag(const Flags& flags, const std::string& name) {
  for (const Flag& flag : flags) {
    const std::vector<std::string> names = names_of(flag);
    if (std::find(names.begin(), names.end(), name) != names.end()) return &flag;
  }
  return nullptr;
}

SpeltFlag resolve_flag(const Flags& flags, const std::string& name) {
  if (const Flag* flag = find_flag(flags, name)) return {flag};
  std::vector<std::string> known;
  std::map<std::string, SpeltFlag> longer;
  for (const Flag& flag : flags) {
    const std::vector<std::string> names = names_of(flag);
    for (const std::string& each : names) {
      known.push_back(each);
      if (name.starts_with("--") && each.starts_with(name)) longer[names.front()] = {&flag};
    }
    if (flag.kind != Flag::Kind::toggle) continue;
    const std::string& negation = known.emplace_back("--no-" + names.front().substr(2));
    if (negation == name) return {&flag, true};
    if (name.starts_with("--no-") && negation.starts_with(name)) longer[negation] = {&flag, true};
  }
  if (longer.size() == 1) return longer.begin()->second;
  if (!longer.empty()) {
    std::vector<std::string> names;
    for (const auto& each : longer) names.push_back(each.first);
    fail("{} could be {:.300}", name, fmt::format("{}", fmt::join(names, " or ")));
  }
  const std::string suggestion = did_you_mean(name, known);
  fail("there is no flag {}{}", name, suggestion.empty() ? "; --help lists them" : suggestion);
}

std::vector<std::string> normalize_arguments(const Flags& flags, std::vector<std::string> arguments) {
  using enum Flag::Kind;
  std::vector<std::string> plain;
  std::map<std::string, Json> objects;
  bool has_only_values = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::string& argument = arguments[i];
    has_only_values |= argument == "--";
    if (!has_only_values && argument.starts_with("--") && !looks_like_flag(argument)) {
      // What follows the name may be a secret.
      fail("{} and its value are one argument; give them as two, or join them with =",
           argument.substr(0, argument.find_first_of(" \n")));
    }
    if (has_only_values || !looks_like_flag(argument)) {
      plain.push_back(argument);
      continue;
    }
    if (argument == "-h" || argument == "--help" || argument.starts_with("--help=")) return {"--help"};
    argument = with_value_apart(flags, argument);
    const size_t equals = std::min(argument.find('='), argument.size());
    const size_t dot = std::min(argument.find('.'), equals);
    const auto [flag, negated] = resolve_flag(flags, with_dashes(argument.substr(0, dot)));
    const std::string name = names_of(*flag).front();
    if (dot < equals && flag->kind != json) fail("{} does not take JSON, so it has no keys", name);
    if (flag->kind == toggle) {
      plain.push_back((negated ? "--no-" + name.substr(2) : name) + argument.substr(dot));
      continue;
    }
    const bool is_bare = equals == argument.size() && (i + 1 == arguments.size() || looks_like_flag(arguments[i + 1]));
    const std::string text = flag->kind == optional && is_bare ? "true" : take_value(arguments, i);
    if (flag->kind != json) {
      if (flag->kind == list && is_empty_list(text)) fail("{} needs a value, and {} has none", name, text);
      plain.insert(plain.end(), {name, text});
    } else if (dot < equals) {
      set_dotted(objects[name], name, argument.substr(dot + 1, equals - dot - 1), text);
    } else {
      objects[name] = flag->is_foreign ? json_or_text(text) : parse_json(text, name);
    }
  }
  for (const auto& [name, object] : objects) plain.insert(plain.begin(), name + "=" + dump_json(object));
  return plain;
}

}  // namespace quire
