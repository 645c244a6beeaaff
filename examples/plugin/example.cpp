// A family, a tool dialect and a logits rule: quire serve bigcode/starcoder2-3b --plugin build-plugin/libexample.so

#include <quire/plugin.h>

#include <algorithm>
#include <cmath>

using namespace quire;

// StarCoder2 is Llama with layer norms, biases, a window and an MLP that has no gate.
static Value starcoder2(Builder& b, const Config& c) {
  Decoder d(b, c);
  d.style = {.kind = NormKind::layer, .epsilon = real(c, "norm_epsilon"), .bias = true};
  const bool bias = c.flag("use_bias");
  AttentionOptions options = d.rotating_heads();
  options.qkv_bias = options.output_bias = bias;
  options.retention = d.window_if(c.has("sliding_window"));
  const auto feed = [&](const Scope& layer, int /*index*/, Value x) {
    x = linear(layer["mlp"]["c_fc"], x, c.size("intermediate_size"), {.bias = bias, .activation = d.activation});
    return linear(layer["mlp"]["c_proj"], x, d.hidden, {.bias = bias});
  };
  return d.run(Decoder::attention_block(options), feed);
}

// With "vllm_xargs": {"no_repeat_ngram_size": 3}, no run of three tokens comes twice.
static LogitsRule no_repeats(const RuleRequest& request) {
  if (!request.arguments.has("no_repeat_ngram_size")) return {};
  const auto size = static_cast<size_t>(request.arguments.size("no_repeat_ngram_size"));
  return [size](std::span<const TokenId> prompt, std::span<const TokenId> reply) {
    std::vector<TokenId> text(prompt.begin(), prompt.end());
    text.insert(text.end(), reply.begin(), reply.end());
    LogitChanges changes;
    for (size_t first = 0; first + size <= text.size(); ++first) {
      const bool leads = std::ranges::equal(std::span(text).subspan(first, size - 1), std::span(text).last(size - 1));
      if (leads) changes.biases.emplace_back(text[first + size - 1], -INFINITY);
    }
    return changes;
  };
}

QUIRE_PLUGIN(plugin) {
  plugin.families.push_back({.architecture = "Starcoder2ForCausalLM",
                             .record = starcoder2,
                             .defaults = R"({"norm_epsilon": 1e-5, "use_bias": true, "num_key_value_heads": 2,
                                             "hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": true,
                                             "max_position_embeddings": 4096})"});
  // <run weather>{"city": "Oslo"}</run>
  plugin.tool_dialects.push_back({.names = {"run"},
                                  .clues = {{"<run ", "</run>"}},
                                  .forms = {{.head = "<run {name}>", .codec = Codec::object, .tail = "</run>"}}});
  plugin.logits_rules.push_back({.name = "no_repeats", .start = no_repeats});
}
