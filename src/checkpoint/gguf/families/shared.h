#pragma once

#include "checkpoint/gguf/family.h"

// Steps that several families' translations share.
namespace quire::gguf {

// The context, width, depth and the norms' epsilon.
void translate_trunk(Translation& t);

// The attention heads and biases. Returns the size of a head.
int translate_heads(Translation& t);

// Writes the object at `path`. `rotated` is how much of a head turns.
void translate_rope(Translation& t, int head_size, int rotated, const std::string& path = "rope_parameters");

// RoPE for the sliding layers, which GGUF never scales.
void translate_sliding_rope(Translation& t, int head_size, double theta, std::optional<int> usually_rotated = {});

// All of the above as Llama has it, with the MLP's width.
void translate_llama(Translation& t);

// Every `period`th layer has full attention, unless the file lists the layers. `first_is_full` starts each period with
// that layer rather than ending it so.
std::vector<int> translate_sliding_layers(Translation& t, int period, bool first_is_full = false);

// `count_key` and `width_key` are the family's names in transformers.
void translate_experts(Translation& t, std::string_view count_key, std::string_view width_key,
                       std::string_view chosen_key = "num_experts_per_tok");

// The values of "expert_gating_func".
inline constexpr int kSoftmaxGating = 1;
inline constexpr int kSigmoidGating = 2;

// The converter interleaves the two halves of each query and key head, so that RoPE turns adjacent rows.
RowOrder interleaved_heads(const Config& config, int64_t rows);

inline constexpr Renaming kInterleavedHeads[] = {{"attn_q", "self_attn.q_proj", interleaved_heads},
                                                 {"attn_k", "self_attn.k_proj", interleaved_heads}};

// A norm that adds 1 to its weight is stored with the 1 added.
constexpr Renaming offset_norm(std::string_view gguf, std::string_view transformers) {
  return {.gguf = gguf, .transformers = transformers, .undo = [](float stored) { return stored - 1; }};
}

// The converter stores -exp(A_log).
float log_of_negation(float stored);

// Mistral's scaling of queries by their position, where the file has it.
void translate_query_growth(Translation& t);

}  // namespace quire::gguf
