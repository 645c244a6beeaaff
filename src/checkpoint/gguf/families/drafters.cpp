// EAGLE-3 and DFlash, which draft for another model.

#include "base/checked.h"
#include "checkpoint/gguf/families/shared.h"

namespace quire::gguf {
namespace {

// A drafter that uses its target's embedding has none to count the vocabulary by.
void translate_drafter(Translation& t, std::string_view layers_key) {
  translate_llama(t);
  if (!t.has_tensor("token_embd.weight")) {
    const size_t tokens = t.metadata().texts("tokenizer.ggml.tokens").size();
    t.set("vocab_size", tokens > 0 ? checked_cast<int>(tokens, "the number of tokens") : t.size("vocab_size"));
  }
  if (t.has_tensor("d2t")) {
    t.set("draft_vocab_size", t.rows_of("d2t"));
    t.set("d2t_holds_ids", true);  // In safetensors it holds each id less its index.
  }
  std::vector<int> layers;
  for (const int64_t layer : t.integers("target_layers")) layers.push_back(checked_cast<int>(layer, "a target layer"));
  if (layers.empty()) t.refuse("target_layers");
  t.set(layers_key, layers);
}

constexpr Renaming kEagleTensors[] = {{"fc", "model.fc"}, {"enc.output_norm.weight", "model.input_norm.weight"}};
constexpr Renaming kEagleLayer[] = {kInterleavedHeads[0], kInterleavedHeads[1], {"attn_norm_2", "hidden_norm"}};

void eagle3(Translation& t) {
  translate_drafter(t, "eagle_aux_hidden_state_layer_ids");
  t.require("rope.dimension_count", translate_heads(t));
  t.set_size("target_hidden_size", "target_hidden_size");
  for (const char* key : {"norm_before_residual", "norm_before_fc"}) t.set(key, t.flag(key, false));
}

constexpr Renaming kDflashTensors[] = {{"fc", "model.fc"}, {"enc.output_norm.weight", "model.hidden_norm.weight"}};

void dflash(Translation& t) {
  translate_drafter(t, "aux_hidden_state_layer_ids");
  t.set_size("block_size", "block_size");
  for (const int64_t id : t.metadata().integers("tokenizer.ggml.mask_token_id")) {
    t.set("mask_token_id", checked_cast<int>(id, "the mask token"));
  }
  translate_sliding_layers(t, 1);
}

constexpr Family kFamilies[] = {
    {"eagle3", "Eagle3LlamaForCausalLM", eagle3, kEagleLayer, kEagleTensors},
    {"dflash", "DFlashDraftModel", dflash, {}, kDflashTensors},
};

}  // namespace

std::span<const Family> drafter_families() { return kFamilies; }

}  // namespace quire::gguf
