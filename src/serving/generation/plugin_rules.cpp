#include "serving/generation/plugin_rules.h"

#include "base/json.h"
#include "serving/input/request_error.h"
#include "serving/plugins/plugin.h"

namespace quire {
namespace {

// So that sums of biases stay finite.
constexpr float kGreatestRuleBias = 1e30F;

template <typename Call>
auto naming_rule(std::string_view name, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    fail(error.kind(), "the logits rule {}: {}", name, error.what());
  } catch (const std::exception& error) {
    fail(ErrorKind::internal, "the logits rule {}: {}", name, error.what());
  }
}

LogitChanges checked_changes(LogitChanges changes, int vocabulary) {
  const auto check = [&](TokenId token) {
    if (token < 0 || token >= vocabulary) {
      fail(ErrorKind::internal, "{} is not a token id from 0 to {}", token, vocabulary - 1);
    }
  };
  for (const TokenId token : changes.allowed) check(token);
  for (const auto& [token, bias] : changes.biases) {
    check(token);
    if (!(bias <= kGreatestRuleBias))
      fail(ErrorKind::internal, "a bias is {}, not at most {}", bias, kGreatestRuleBias);
  }
  return changes;
}

}  // namespace

std::vector<LogitsRule> start_rules(const ServedModel& model, const GenerationRequest& request) {
  const std::vector<const NamedRule*>& all = model.options().checkpoint.plugins.logits_rules;
  if (all.empty()) return {};
  const Json* given = request.rule_arguments.json();
  const Config arguments(std::make_shared<Json>(given != nullptr ? *given : Json::object()), "vllm_xargs");
  const int vocabulary = model.info().vocabulary;
  const RuleRequest told{arguments, vocabulary, [&](std::string_view text) {
                           return model.text().tokenizer("a logits rule")->encode(text, false);
                         }};
  std::vector<LogitsRule> rules;
  for (const NamedRule* named : all) {
    // The request's choices share it.
    auto rule = std::make_shared<const LogitsRule>(naming_rule(named->name, [&] { return named->start(told); }));
    if (!*rule) continue;
    if (request.beam_search) reject("use_beam_search", "cannot be combined with the logits rule {}", named->name);
    rules.emplace_back([rule, named, vocabulary](std::span<const TokenId> prompt, std::span<const TokenId> reply) {
      return naming_rule(named->name, [&] { return checked_changes((*rule)(prompt, reply), vocabulary); });
    });
  }
  return rules;
}

}  // namespace quire
