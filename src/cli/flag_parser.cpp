#include "cli/flag_parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/error.h"

namespace quire {
namespace {

void declare(CLI::App& app, const Flag& flag) {
  const auto set = [&flag](const std::string& text) {
    try {
      flag.set(text);
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", flag.names.substr(0, flag.names.find(',')), error.what());
    }
  };
  CLI::Option* option = nullptr;
  if (flag.kind == Flag::Kind::toggle) {
    const auto toggle = [set](int64_t count) { set(count > 0 ? "true" : "false"); };
    option = app.add_flag_function(flag.names + ",!--no-" + flag.names.substr(2), toggle, flag.help);
  } else {
    const auto set_each = [set](const CLI::results_t& values) {
      std::ranges::for_each(values, set);
      return true;
    };
    option = app.add_option(flag.names, CLI::callback_t(set_each), flag.help)->type_name(flag.placeholder);
  }
  if (flag.kind == Flag::Kind::list) {
    option->expected(1, -1)->allow_extra_args();
  } else if (flag.kind != Flag::Kind::positional) {
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }
}

}  // namespace

bool parse_flags(const std::string& command, const std::string& heading, const std::string& example, const Flags& flags,
                 std::vector<std::string> arguments) {
  CLI::App app(heading, command);
  app.footer("Example:\n  " + example);
  app.get_formatter()->column_width(40);
  for (const Flag& flag : flags) declare(app, flag);

  for (std::string& argument : arguments) {
    if (argument.starts_with("--")) std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  }
  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return false;
  } catch (const CLI::ParseError& error) {
    fail("{}; see `{} --help`", error.what(), command);
  }
  return true;
}

}  // namespace quire
