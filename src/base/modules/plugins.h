#pragma once

#include <string>
#include <vector>

namespace quire {

struct Family;
struct ToolDialect;
struct ReasoningFormat;
struct NamedRule;

// What the files of one model's --plugin supply, each to be looked for before Quire's own. Other models of the process
// do not see it. Plugins are never unloaded, so the pointers stay valid.
struct Plugins {
  std::vector<const Family*> families;
  std::vector<const ToolDialect*> tool_dialects;
  std::vector<const ReasoningFormat*> reasoning_formats;
  std::vector<const NamedRule*> logits_rules;
  std::string identity;  // The files' digests, in order. Empty where there are none.
};

}  // namespace quire
