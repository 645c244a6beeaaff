#include "serving/flags/syntax/flag_parser.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/error.h"
#include "serving/flags/syntax/flag_syntax.h"

namespace quire {
namespace {

void set(const Flag& flag, const std::string& text) {
  try {
    if (flag.refuses_blank && text.find_first_not_of(" \t\r\n") == std::string::npos) {
      fail("the value is blank, as that of an unset variable is; give one, or leave the flag out");
    }
    flag.set(text);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", names_of(flag).front(), error.what());
  }
}

void finish(const Flags& flags) {
  for (const Flag& flag : flags) {
    if (flag.finish) flag.finish();
  }
}

bool is_among(const Flag& flag, const std::vector<std::string>& arguments) {
  const std::string name = names_of(flag).front();
  const std::string negation = "--no-" + name.substr(2);
  return std::ranges::any_of(arguments, [&](const std::string& argument) {
    return argument.starts_with(name) || argument.starts_with(negation);
  });
}

void declare(CLI::App& app, const Flag& flag) {
  // CLI11 has no names such as "-tp"; normalize_arguments replaces them.
  std::string names;
  std::string help = flag.help;
  for (const std::string& name : names_of(flag)) {
    if (name.size() > 2 && name[0] == '-' && name[1] != '-') {
      help += "; also " + name;
    } else {
      names += (names.empty() ? "" : ",") + name;
    }
  }
  CLI::Option* option = nullptr;
  if (flag.kind == Flag::Kind::toggle) {
    const auto toggle = [&flag](int64_t count) { set(flag, count > 0 ? "true" : "false"); };
    option = app.add_flag_function(names + ",!--no-" + names_of(flag).front().substr(2), toggle, help);
  } else {
    const auto set_each = [&flag](const CLI::results_t& values) {
      for (const std::string& value : values) set(flag, value);
      return true;
    };
    option = app.add_option(names, CLI::callback_t(set_each), help)->type_name(flag.placeholder);
  }
  option->group(flag.group);
  if (flag.kind == Flag::Kind::list || flag.kind == Flag::Kind::positionals) {
    option->expected(1, -1)->allow_extra_args();
  } else if (flag.kind != Flag::Kind::positional) {
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }
}

// What the command line gave wins, a model named without --model included.
void apply_settings(const CLI::App& app, const std::vector<Setting>& settings) {
  for (const auto& [flag, values] : settings) {
    const std::string name = names_of(*flag).front();
    const CLI::Option* option = app.get_option_no_throw(name);
    if ((option != nullptr && option->count() > 0) || (name == "--model" && app.count("MODEL") > 0)) continue;
    for (const std::string& value : values) set(*flag, value);
  }
}

}  // namespace

bool parse_flags(const std::string& command, const std::string& heading, const std::string& example, const Flags& flags,
                 std::vector<std::string> arguments, decltype(&read_config_file) read_config) {
  CLI::App app(heading, command);
  app.footer("Example:\n  " + example);
  app.get_formatter()->column_width(40);
  std::string config_file;
  Flags all = flags;
  if (read_config != nullptr) {
    all.push_back({.names = "--config",
                   .placeholder = "PATH",
                   .help = "A YAML file of flags; the command line wins",
                   .set = into(config_file),
                   .refuses_blank = true});
  }
  arguments = normalize_arguments(all, std::move(arguments));
  for (const Flag& flag : all) {
    if (!flag.is_foreign || is_among(flag, arguments)) declare(app, flag);
  }
  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return false;
  } catch (const CLI::ExtrasError&) {
    fail("no flag takes '{}'; see `{} --help`", fmt::join(app.remaining(), " "), command);
  } catch (const CLI::ParseError& error) {
    fail("{}; see `{} --help`", error.what(), command);
  }
  if (!config_file.empty()) apply_settings(app, read_config(flags, config_file));
  finish(flags);
  return true;
}

void set_flags(const Flags& flags, const std::vector<Setting>& settings) {
  for (const auto& [flag, values] : settings) {
    for (const std::string& value : values) set(*flag, value);
  }
  finish(flags);
}

}  // namespace quire
