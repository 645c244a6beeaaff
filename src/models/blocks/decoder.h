#pragma once

#include <functional>

#include "models/blocks/attention.h"
#include "models/blocks/rope.h"
#include "models/blocks/settings.h"

namespace quire {

// What most families share, with transformers' usual names: an embedding, layers that add to a residual stream, a last
// norm and a head. A family sets the fields that differ before it calls anything.
struct Decoder {
  // Reads the embedding and the config's `rms_norm_eps`.
  Decoder(Builder& b, const Config& c);
  // For a drafter, whose embedding may be another model's.
  Decoder(Builder& b, const Config& c, Scope root, TensorPtr table);

  // Half a layer: what it adds to the stream, given the stream's norm.
  using Block = std::function<Value(const Scope& layer, int index, Value x)>;

  // The whole model, with input_layernorm before `mix` and post_attention_layernorm before `feed`.
  Value run(const Block& mix, const Block& feed) const;

  // One layer of `run`.
  Value run_layer(const Scope& own, int index, Value x, const Block& mix, const Block& feed) const;

  // The ends of `run`, for a family whose layers are laid out otherwise.
  Value start() const;
  Value finish(Value x, const std::string& norm_name = "norm") const;
  // `finish`, for a family that makes the last norm, `x`, of its `stream` by itself.
  Value head(Value stream, Value x) const;

  // The scope of a layer that is about to be recorded. Drafters may read `x`, its input.
  Scope enter(int index, Value x) const;
  Value normed(const Scope& scope, Value x) const { return norm(scope, x, style); }

  // The config's heads and `attention_bias`, with no rotations.
  AttentionOptions heads() const;
  // The same with `rope`.
  AttentionOptions rotating_heads() const;
  // The config's `sliding_window` where `is_sliding`.
  Retention window_if(bool is_sliding) const;

  // A gated MLP of the config's `intermediate_size`.
  Value mlp(const Scope& scope, Value x) const;

  // The usual halves, under self_attn and mlp.
  static Block attention_block(const AttentionOptions& options);
  Block mlp_block() const;

  Builder& builder;
  const Config& config;
  Scope model;
  int hidden;
  int layers;
  TensorPtr embedding;
  NormStyle style;
  Activation activation;
  bool mlp_bias = false;
  bool head_bias = false;
  double embedding_scale = 1;
  double residual_scale = 1;  // Of what each half adds.
  double logit_scale = 1;
  float logit_cap = 0;
};

// What the task asks for, from the last hidden state: that itself, the logits of labels, or else `logits()`.
// `head` gives the output head's matrix.
Value task_output(Value x, const Config& config, const std::function<Value()>& logits,
                  const std::function<TensorPtr()>& head = {});

}  // namespace quire
