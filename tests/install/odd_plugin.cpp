// What the example lacks: a family that replaces one of Quire's, a reasoning format, and a rule that can misbehave.

#include <quire/plugin.h>

#include <cmath>
#include <cstdlib>

using namespace quire;

static Value hot_llama(Builder& b, const Config& c) {
  log_warning("this Llama is the plugin's");
  Decoder d(b, c);
  d.logit_scale = 0.5;
  return d.run(Decoder::attention_block(d.rotating_heads()), d.mlp_block());
}

static LogitsRule dictate(const RuleRequest& request) {
  if (!request.arguments.has("say")) return {};
  const std::string text = request.arguments.text("say");
  return [text, tokens = request.encode(text), end = request.vocabulary](auto /*prompt*/, auto reply) -> LogitChanges {
    if (text == "stray token") return {.allowed = {end}};
    if (text == "no number") return {.biases = {{0, NAN}}};
    if (text == "throw") throw std::out_of_range("thrown");
    return {.allowed = {tokens[reply.size() % tokens.size()]}};
  };
}

QUIRE_PLUGIN(plugin) {
  plugin.families.push_back({.architecture = "LlamaForCausalLM", .record = hot_llama});
  plugin.reasoning_formats.push_back({.names = {"muse"}, .opens = {"<muse>"}, .closes = {"</muse>"}});
  plugin.logits_rules.push_back({.name = "dictate", .start = dictate});
  if (std::getenv("ODD_PLUGIN_IS_BROKEN") != nullptr) plugin.tool_dialects.push_back({.names = {"formless"}});
}
