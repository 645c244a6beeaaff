#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/logits_rule.h"
#include "base/terminal/log_sink.h"
#include "models/blocks/decoder.h"
#include "models/family.h"
#include "text/dialects/records.h"

#if defined(_GLIBCXX_DEBUG) || !_GLIBCXX_USE_CXX11_ABI
#error "A plugin shares containers with Quire, so it needs libstdc++ without _GLIBCXX_DEBUG or the old ABI"
#endif

// What a plugin is written against; it is installed as <quire/plugin.h>. See docs/plugins.md.
namespace quire {

// What a logits rule is told of a request. It lasts only for the call.
struct RuleRequest {
  const Config& arguments;  // The request's `vllm_xargs`.
  int vocabulary = 0;
  std::function<std::vector<TokenId>(std::string_view text)> encode;  // It adds no special tokens.
};

struct NamedRule {
  std::string_view name;
  // Called for each request that generates, on any thread. It returns an empty rule to leave the request alone, or
  // fails to refuse it.
  std::function<LogitsRule(const RuleRequest& request)> start;
};

// Every string_view in it must be of text that lasts, as a literal does.
struct Plugin {
  std::vector<Family> families;
  std::vector<ToolDialect> tool_dialects;
  std::vector<ReasoningFormat> reasoning_formats;
  std::vector<NamedRule> logits_rules;
};

// "quire-plugin-interface: ", Quire's version, and a digest of the headers that a plugin sees.
const char* plugin_interface();

// A plugin exports this function. It hands its log to `log`, fills `plugin` and returns its plugin_interface().
using PluginEntry = const char* (*)(void (*log)(LogLevel, std::string_view), Plugin& plugin);

}  // namespace quire

// Starts the one function that fills a plugin: QUIRE_PLUGIN(plugin) { plugin.families.push_back(...); }
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a parameter's name.
#define QUIRE_PLUGIN(name)                                                     \
  static void quire_fill_plugin(quire::Plugin&);                               \
  extern "C" [[gnu::visibility("default")]] const char* quire_open_plugin(     \
      void (*log)(quire::LogLevel, std::string_view), quire::Plugin& plugin) { \
    quire::set_log_sink(log);                                                  \
    quire_fill_plugin(plugin);                                                 \
    return quire::plugin_interface();                                          \
  }                                                                            \
  static void quire_fill_plugin(quire::Plugin& name)
// NOLINTEND(bugprone-macro-parentheses)
