#include "models/blocks/decoder.h"

#include "base/error.h"
#include "models/blocks/classifier.h"

namespace quire {

// A checkpoint of the bare model, as embedders are saved, lacks the outer module's name.
Decoder::Decoder(Builder& b, const Config& c) : Decoder(b, c, b[b["embed_tokens"].has("weight") ? "" : "model"], {}) {
  embedding = model["embed_tokens"].matrix(c.size("vocab_size"), hidden, MatrixRole::table);
}

Decoder::Decoder(Builder& b, const Config& c, Scope root, TensorPtr table)
    : builder(b),
      config(c),
      model(std::move(root)),
      hidden(c.size("hidden_size")),
      layers(c.size("num_hidden_layers")),
      embedding(std::move(table)),
      style{.epsilon = real(c, "rms_norm_eps", 1e-6)},
      activation(activation_named(c, c.has("hidden_activation") ? "hidden_activation" : "hidden_act", "silu")) {}

Value Decoder::run(const Block& mix, const Block& feed) const {
  Value x = start();
  for (int index = 0; index < layers; ++index) {
    x = run_layer(enter(index, x), index, x, mix, feed);
    if (index < builder.numerics().media.stacked_layers) {
      x = builder.record(Feed{.first_column = (index + 1) * hidden, .adds = true, .in = x.id}, hidden);
    }
  }
  return finish(x);
}

Value Decoder::run_layer(const Scope& own, int index, Value x, const Block& mix, const Block& feed) const {
  x += scaled(mix(own, index, normed(own["input_layernorm"], x)), residual_scale);
  return x += scaled(feed(own, index, normed(own["post_attention_layernorm"], x)), residual_scale);
}

Scope Decoder::enter(int index, Value x) const {
  builder.program().streams.push_back(x.id);
  return model["layers"][index];
}

Value Decoder::start() const {
  const Value x = scaled(embed(builder, embedding), embedding_scale);
  return builder.numerics().media.present ? builder.record(Feed{.in = x.id}, hidden) : x;
}

Value Decoder::finish(Value x, const std::string& norm_name) const { return head(x, normed(model[norm_name], x)); }

Value Decoder::head(Value stream, Value x) const {
  builder.program().streams.push_back(stream.id);
  builder.program().last_hidden = x.id;
  const bool tied = config.flag("tie_word_embeddings", false);
  const Scope head = builder["lm_head"];
  return task_output(
      x, config, [&] { return scaled(output_head(head, x, embedding, tied, head_bias), logit_scale, logit_cap); },
      [&] {
        return tied && !head.has("weight") ? embedding
                                           : head.matrix(config.size("vocab_size"), hidden, MatrixRole::table);
      });
}

AttentionOptions Decoder::heads() const {
  const int count = config.size("num_attention_heads");
  if (count > hidden) fail("{}: num_attention_heads is {}, more than hidden_size", config.origin(), count);
  const bool bias = config.flag("attention_bias", false);
  return {.heads = count,
          .kv_heads = config.size("num_key_value_heads", count),
          .head_size = config.size("head_dim", hidden / count),
          .media_both_ways = builder.numerics().media.both_ways,
          .norm = style,
          .qkv_bias = bias,
          .output_bias = bias};
}

AttentionOptions Decoder::rotating_heads() const {
  AttentionOptions options = heads();
  options.rotations = rope(builder, config, options.head_size);
  return options;
}

Retention Decoder::window_if(bool is_sliding) const {
  return {.window = is_sliding ? config.size("sliding_window") : 0};
}

Value Decoder::mlp(const Scope& scope, Value x) const {
  return gated_mlp(scope, x, config.size("intermediate_size"), activation, mlp_bias);
}

Decoder::Block Decoder::attention_block(const AttentionOptions& options) {
  return [options](const Scope& own, int /*index*/, Value x) { return attention(own["self_attn"], x, options); };
}

Decoder::Block Decoder::mlp_block() const {
  return [this](const Scope& own, int /*index*/, Value x) { return mlp(own["mlp"], x); };
}

Value task_output(Value x, const Config& config, const std::function<Value()>& logits,
                  const std::function<TensorPtr()>& head) {
  const Task task = x.builder->numerics().task;
  if (task == Task::embed) return to_float32(x);
  return task == Task::classify ? decoder_labels(x, config, head) : logits();
}

}  // namespace quire
