// BERT, RoBERTa and XLM-RoBERTa.

#include <algorithm>

#include "base/error.h"
#include "models/blocks/decoder.h"
#include "models/families/families.h"

namespace quire {
namespace {

// RoBERTa has one type of token, which both texts of a pair then take.
class SameRowTwice final : public Tensor {
 public:
  explicit SameRowTwice(const Tensor& row)
      : Tensor(row.name(), 2, row.columns(), dense_encoding(DType::f32)), numbers_(decode_all(row)) {
    numbers_.resize(2 * numbers_.size());
    std::copy_n(numbers_.begin(), columns(), numbers_.begin() + columns());
  }

  void read(int64_t /*first_row*/, int64_t row_count, Strip& strip) const override {
    strip = {.rows = row_count,
             .columns = columns(),
             .elements = std::as_bytes(std::span(numbers_).first(row_count * columns()))};
  }

 private:
  std::vector<float> numbers_;
};

Value encode(const Scope& model, Builder& b, const Config& c, int unused_positions) {
  require_setting(c, "position_embedding_type", R"("absolute")");
  require_setting(c, "is_decoder", "false");
  const int hidden = c.size("hidden_size");
  const int heads = c.size("num_attention_heads");
  const int positions = c.size("max_position_embeddings");
  if (hidden % heads != 0)
    fail("{}: hidden_size {} is not a multiple of num_attention_heads {}", c.origin(), hidden, heads);
  if (positions <= unused_positions) fail("{}: max_position_embeddings leaves no position to use", c.origin());
  const NormStyle style{NormKind::layer, real(c, "layer_norm_eps", 1e-12), true};
  const AttentionOptions options{.heads = heads, .kv_heads = heads, .head_size = hidden / heads, .bidirectional = true};
  const LinearOptions biased{.bias = true};
  const LinearOptions activated{true, activation_named(c, "hidden_act", "gelu")};

  const Scope tables = model["embeddings"];
  Value x = embed(b, tables["word_embeddings"].matrix(c.size("vocab_size"), hidden, MatrixRole::table));
  const TensorPtr segments =
      tables["token_type_embeddings"].matrix(c.size("type_vocab_size", 2), hidden, MatrixRole::table);
  x += embed(b, segments->rows() > 1 ? segments : std::make_shared<SameRowTwice>(*segments), EmbedIndex::segment);
  const TensorPtr places = tables["position_embeddings"].matrix(positions, hidden, MatrixRole::table);
  x += embed(b, slice_rows(places, unused_positions, positions - unused_positions), EmbedIndex::position);
  x = norm(tables["LayerNorm"], x, style);

  for (int index = 0; index < c.size("num_hidden_layers"); ++index) {
    const Scope layer = model["encoder.layer"][index];
    const Scope mixer = layer["attention.self"];
    const Heads parts{linear(mixer["query"], x, hidden, biased), linear(mixer["key"], x, hidden, biased),
                      linear(mixer["value"], x, hidden, biased)};
    x += linear(layer["attention.output.dense"], attend(mixer, parts, options), hidden, biased);
    x = norm(layer["attention.output.LayerNorm"], x, style);
    x += linear(layer["output.dense"], linear(layer["intermediate.dense"], x, c.size("intermediate_size"), activated),
                hidden, biased);
    x = norm(layer["output.LayerNorm"], x, style);
  }
  return x;
}

// A checkpoint with a head keeps the encoder under the family's name.
Scope encoder_scope(Builder& b, const std::string& family) {
  return b[b["embeddings.word_embeddings"].has("weight") ? "" : family];
}

Value encoder_output(Value x, const Config& c, const Scope& pooler, const Scope& classifier) {
  const Task task = x.builder->numerics().task;
  if (task == Task::generate) fail("{}: this model is an encoder, so it cannot generate text", c.origin());
  if (task == Task::embed) return to_float32(x);
  return score(classifier, linear(pooler, x, x.width(), {true, Activation::tanh}), label_count(c), true);
}

}  // namespace

Value bert(Builder& b, const Config& c) {
  const Scope model = encoder_scope(b, "bert");
  return encoder_output(encode(model, b, c, 0), c, model["pooler.dense"], b["classifier"]);
}

// Its positions start after the padding token's id.
Value roberta(Builder& b, const Config& c) {
  const Value x = encode(encoder_scope(b, "roberta"), b, c, count(c, "pad_token_id", 1) + 1);
  return encoder_output(x, c, b["classifier.dense"], b["classifier.out_proj"]);
}

}  // namespace quire
