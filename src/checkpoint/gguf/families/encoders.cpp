#include <fmt/format.h>

#include "checkpoint/gguf/families/shared.h"

namespace quire::gguf {
namespace {

constexpr Renaming kTensors[] = {
    {"token_embd", "bert.embeddings.word_embeddings"},
    {"token_types", "bert.embeddings.token_type_embeddings"},
    {"position_embd", "bert.embeddings.position_embeddings"},
    {"token_embd_norm", "bert.embeddings.LayerNorm"},
    {"cls", "bert.pooler.dense"},
    {"cls.output.weight", "classifier.weight"},
    {"cls.output.bias", "classifier.bias"},
};
constexpr Renaming kLayer[] = {
    {"attn_q", "attention.self.query"},
    {"attn_k", "attention.self.key"},
    {"attn_v", "attention.self.value"},
    {"attn_output", "attention.output.dense"},
    {"attn_output_norm", "attention.output.LayerNorm"},
    {"ffn_up", "intermediate.dense"},
    {"ffn_down", "output.dense"},
    {"layer_output_norm", "output.LayerNorm"},
};

// The converter cuts off RoBERTa's unused positions, which leaves it no different from BERT.
void bert(Translation& t) {
  translate_trunk(t);
  const int hidden = t.size("embedding_length");
  const auto rows_of = [&](const char* name) { return static_cast<int>(t.store().take(name).count() / hidden); };
  t.require("attention.causal", 0);
  t.skip("attention.head_count_kv");  // BERT has no such setting, but the converter copies a stray one.
  t.set_size("num_attention_heads", "attention.head_count");
  t.set_size("intermediate_size", "feed_forward_length");
  t.set("type_vocab_size", rows_of("token_types.weight"));
  const std::vector<std::string> labels = t.texts("classifier.output_labels");
  if (!t.has_tensor("cls.output.weight")) return;
  t.skip("pooling_type");
  t.set("architectures", std::vector<std::string>{"BertForSequenceClassification"});
  t.set("num_labels", rows_of("cls.output.weight"));
  for (size_t i = 0; i < labels.size(); ++i) t.set(fmt::format("id2label/{}", i), labels[i]);
}

constexpr Family kFamilies[] = {{"bert", "BertModel", bert, kLayer, kTensors, "bert.encoder.layer."}};

}  // namespace

std::span<const Family> encoder_families() { return kFamilies; }

}  // namespace quire::gguf
