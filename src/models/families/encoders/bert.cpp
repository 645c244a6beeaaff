// BERT, RoBERTa, XLM-RoBERTa, DistilBERT and MPNet.

#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "models/blocks/encoder.h"
#include "models/blocks/settings.h"
#include "models/families/families.h"

namespace quire {
namespace {

constexpr const char* kTable = "embeddings.word_embeddings";

// What a family calls its config's keys, and the modules of a layer.
struct Spelling {
  const char* hidden = "hidden_size";
  const char* heads = "num_attention_heads";
  const char* depth = "num_hidden_layers";
  const char* inner = "intermediate_size";
  const char* activation = "hidden_act";

  const char* layers = "encoder.layer";
  const char* query = "attention.self.query";
  const char* key = "attention.self.key";
  const char* value = "attention.self.value";
  const char* mixed = "attention.output.dense";
  const char* mixed_norm = "attention.output.LayerNorm";
  const char* up = "intermediate.dense";
  const char* down = "output.dense";
  const char* down_norm = "output.LayerNorm";
};

constexpr Spelling kDistilBert{.hidden = "dim",
                               .heads = "n_heads",
                               .depth = "n_layers",
                               .inner = "hidden_dim",
                               .activation = "activation",
                               .layers = "transformer.layer",
                               .query = "attention.q_lin",
                               .key = "attention.k_lin",
                               .value = "attention.v_lin",
                               .mixed = "attention.out_lin",
                               .mixed_norm = "sa_layer_norm",
                               .up = "ffn.lin1",
                               .down = "ffn.lin2",
                               .down_norm = "output_layer_norm"};

constexpr Spelling kMpNet{.query = "attention.attn.q",
                          .key = "attention.attn.k",
                          .value = "attention.attn.v",
                          .mixed = "attention.attn.o",
                          .mixed_norm = "attention.LayerNorm"};

// T5's buckets: in each direction, eight single distances and then eight runs, of which two make a doubling.
WeightVector bucketed_bias(const Scope& table, const Config& c) {
  constexpr int kBuckets = 32;
  constexpr int kSingles = 8;
  constexpr int kReach = 128;
  require_setting(c, "relative_attention_num_buckets", "32");
  const int heads = c.size("num_attention_heads");
  const WeightVector stored = table.vector("weight", checked_mul(kBuckets, heads, "the size of the position bias"));
  WeightVector bias;
  for (int head = 0; head < heads; ++head) {
    for (int distance = -kReach; distance <= kReach; ++distance) {
      const int half_doublings = static_cast<int>(std::bit_width(static_cast<unsigned>(distance * distance / 128)));
      const int bucket = std::min({std::abs(distance), kSingles + half_doublings, kBuckets / 2 - 1});
      bias.push_back(stored[(bucket + (distance > 0 ? kBuckets / 2 : 0)) * heads + head]);
    }
  }
  return bias;
}

Value encode(const Scope& model, Builder& b, const Config& c, const Spelling& names, int segments,
             int unused_positions = 0, WeightVector distance_bias = {}) {
  require_setting(c, "position_embedding_type", R"("absolute")");
  require_setting(c, "is_decoder", "false");
  const int hidden = c.size(names.hidden);
  const int positions = c.size("max_position_embeddings");
  if (positions <= unused_positions) fail("{}: max_position_embeddings leaves no position to use", c.origin());
  const NormStyle style{NormKind::layer, real(c, "layer_norm_eps", 1e-12), true};
  AttentionOptions options = encoder_heads(c, hidden, c.size(names.heads));
  options.distance_bias = std::move(distance_bias);
  const LinearOptions biased{.bias = true};
  const LinearOptions activated{true, activation_named(c, names.activation, "gelu")};

  const Scope tables = model["embeddings"];
  Value x = embed_with_segments(b, tables, c, hidden, segments);
  const TensorPtr places = tables["position_embeddings"].matrix(positions, hidden, MatrixRole::table);
  x += embed(b, slice_rows(places, unused_positions, positions - unused_positions), EmbedIndex::position);
  x = norm(tables["LayerNorm"], x, style);

  for (int index = 0; index < c.size(names.depth); ++index) {
    const Scope layer = model[names.layers][index];
    const Heads parts{linear(layer[names.query], x, hidden, biased), linear(layer[names.key], x, hidden, biased),
                      linear(layer[names.value], x, hidden, biased)};
    x += linear(layer[names.mixed], attend(layer, parts, options), hidden, biased);
    x = norm(layer[names.mixed_norm], x, style);
    x += linear(layer[names.down], linear(layer[names.up], x, c.size(names.inner), activated), hidden, biased);
    x = norm(layer[names.down_norm], x, style);
  }
  return x;
}

}  // namespace

Value bert(Builder& b, const Config& c) {
  const Scope model = encoder_scope(b, "bert", kTable);
  const Value x = encode(model, b, c, {}, c.size("type_vocab_size", 2));
  return encoder_output(x, c, {model["pooler.dense"], b["classifier"]});
}

// Its positions start after the padding token's id.
Value roberta(Builder& b, const Config& c) {
  const Scope model = encoder_scope(b, "roberta", kTable);
  const Value x = encode(model, b, c, {}, c.size("type_vocab_size", 2), count(c, "pad_token_id", 1) + 1);
  return encoder_output(x, c, {b["classifier.dense"], b["classifier.out_proj"]});
}

// Its positions start at 2, whatever the padding token is.
Value mpnet(Builder& b, const Config& c) {
  const Scope model = encoder_scope(b, "mpnet", kTable);
  const Value x = encode(model, b, c, kMpNet, 0, 2, bucketed_bias(model["encoder.relative_attention_bias"], c));
  return encoder_output(x, c, {b["classifier.dense"], b["classifier.out_proj"]});
}

Value distilbert(Builder& b, const Config& c) {
  const Value x = encode(encoder_scope(b, "distilbert", kTable), b, c, kDistilBert, 0);
  return encoder_output(x, c, {b["pre_classifier"], b["classifier"], Activation::relu});
}

}  // namespace quire
