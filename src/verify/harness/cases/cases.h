#pragma once

#include "verify/harness/harness.h"

namespace quire::harness {

struct Precision {
  DType dtype = DType::f32;        // Program::dtype
  DType activations = DType::f32;  // The values' type.
};

// Feed, Add, Scale, Affine, Shuffle, Norm, Gate, Rotations, SelectOutputs and MergeRows.
std::vector<Case> row_cases(Precision precision);

// Embed and Linear in each known encoding, and Linear's epilogues.
std::vector<Case> weight_cases(Precision precision);

// A norm, a gated projection and the projection back.
Case mlp_case(Precision precision, const Encoding& encoding, int hidden, int inner);

// Route, dense Experts, HeadLinear, ShortConvolution, StateSpace and DeltaRule.
std::vector<Case> block_cases(Precision precision);

// Experts in each known encoding.
std::vector<Case> expert_encoding_cases(Precision precision);

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int frequencies = 0;  // 0: no rotation.
  bool normalised = false;
  std::vector<int> lengths;

  std::string twist;  // Names what the fields below ask for.
  Retention retention;
  int latent_size = 0;
  bool interleaved = false;
  int growth_period = 0;
  float soft_cap = 0;
  bool sinks = false;
  int distances = 0;  // That each head has a bias for.
  bool bidirectional = false;
  bool media_both_ways = false;
  bool in_source = false;   // Each sequence, of the one length, is its own source.
  bool read_twice = false;  // A second layer attends to the same cache, with queries of its own.
};

// Each twist but a latent cache, on heads of `size`.
std::vector<AttentionShape> attention_twists(int size);

AttentionShape latent_shape(int heads, int rotated, int latent_size, std::vector<int> lengths);

// Rotations, PrepareAttention and Attention, on views of one input and in the second of two caches.
Case attention_case(Precision precision, DType cache_type, const AttentionShape& shape);

struct SamplingCase {
  std::vector<float> logits;
  SampleBatch batch;
};

// Rows of flat, peaked and tied logits under mixtures of every option. The last three ids are padding.
SamplingCase sampling_case(int vocabulary, int rows);

}  // namespace quire::harness
