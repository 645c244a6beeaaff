#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/cpu/ops/cache_layout.h"
#include "backend/cpu/tier.h"
#include "backend/cpu/vector/sparse_kernels.h"
#include "program/op_kinds.h"

// The inner loops that this folder compiles for each tier.
namespace quire::cpu {

struct NormRow {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  int width = 0;
  const float* weight = nullptr;  // Either may be null.
  const float* bias = nullptr;
};

struct RowKernels {
  void (*normalise)(const NormRow& norm, const float* in, float* out);
  void (*gate)(Activation activation, const float* gate, const float* up, int width, float* out);  // `up` may be null.
  void (*limited_gate)(const GateLimit& limit, const float* gate, const float* up, int width, float* out);
  void (*scale)(const float* in, float factor, float cap, int width, float* out);
  void (*add_scaled)(const float* in, float factor, int width, float* sum);
  float (*dot)(const float* left, const float* right, int width);
  // The greatest of `count` logits, or -infinity if there are none.
  float (*greatest)(const float* logits, int count);
  bool (*all_finite)(const float* logits, int count);
  // The sum of mass_of(scaled_logit(logit, best, temperature)).
  uint64_t (*mass)(const float* logits, int count, float best, float temperature);
};

// Keys are cut at multiples of this position. It is part of the numerics.
inline constexpr int kSegment = 256;

// The most query rows that any tier multiplies at once.
inline constexpr int kMaxTileRows = 8;

// Consecutive tokens of one sequence, with the query heads that share one KV head. Row r is head r % group of token
// r / group.
struct QueryBlock {
  const CacheLayout* layout = nullptr;
  const std::byte* head = nullptr;  // The KV head in page 0 of the cache.
  const int32_t* pages = nullptr;   // The sequence's.
  float scale = 1;
  float soft_cap = 0;
  const float* sinks = nullptr;          // The group's, if there are any.
  const float* distance_bias = nullptr;  // Likewise, with 2 * reach + 1 numbers for each head.
  int reach = 0;
  int group = 0;
  int first_position = 0;
  int tokens = 0;
  int first_key = 0;  // The first token's first,
  int end_key = 0;    // and the end of the last token's.
  int ahead = 0;      // Within those, a token sees this many after its own.
  const float* query = nullptr;
  size_t query_stride = 0;
  float* out = nullptr;
  size_t out_stride = 0;
};

// A partial result has, for each row, padded_size weighted sums of values and then a tile's row that starts with the
// greatest score and the sum of the weights. Rows that see nothing of a segment are left alone.
struct AttentionKernels {
  void (*start)(const QueryBlock& block, float* total);
  // `workspace` holds (kMaxTileRows + head_size + padded_size) * kSegment floats.
  void (*attend)(const QueryBlock& block, int segment, float* workspace, float* partial);
  void (*merge)(const QueryBlock& block, int segment, const float* partial, float* total);
  void (*finish)(const QueryBlock& block, const float* total);
};

// One token's turn at one head of the delta rule.
struct DeltaTurn {
  int key_size = 0;
  int value_size = 0;
  const float* query = nullptr;  // Normalised, as is the key.
  const float* key = nullptr;
  const float* value = nullptr;
  const float* decays = nullptr;  // A factor for each row of the state.
  float beta = 0;
  float* state = nullptr;  // [key_size][value_size]
  float* out = nullptr;
};

// out = left * right, or kept * out + that if it `adds`. Each number is one chain of FMAs, in order of depth.
struct ChunkProduct {
  struct Operand {
    const float* first = nullptr;
    ptrdiff_t stride = 0;
  };
  int rows = 0;
  int depth = 0;
  int width = 0;
  Operand left;   // [rows][depth]
  Operand right;  // [depth][width]
  float* out = nullptr;
  ptrdiff_t out_stride = 0;
  bool adds = false;
  float kept = 1;
};

struct RecurrentKernels {
  const RowKernels& rows;
  // inputs[j] is the row that tap j multiplies, and `weights` is [tap][kConvolutionChannels]. `bias` may be null.
  void (*convolve)(const float* const* inputs, const float* weights, const float* bias, int taps, Activation activation,
                   int width, float* out);
  // The factors of DeltaRule.
  void (*decays)(const float* in, const float* bias, float rate, float floor, int count, float* out);
  void (*delta)(const DeltaTurn& turn);
  void (*multiply)(const ChunkProduct& product);
};

inline constexpr int kRanksAtOnce = 4;

// Some rows of an adapter's A or B, from a column that is a multiple of kAdapterRowNumbers.
struct AdapterRows {
  const std::byte* first = nullptr;
  DType type = DType::f32;
  size_t row_bytes = 0;
  int count = 0;
  int width = 0;
};

struct AdapterKernels {
  const RowKernels& rows;
  // low = scale * a * in, for at most kRanksAtOnce rows.
  void (*shrink)(const AdapterRows& a, const float* in, float scale, float* low);
  // out = base + transpose(b) * low
  void (*expand)(const AdapterRows& b, const float* low, const float* base, float* out);
};

#define QUIRE_DECLARE_VECTOR_KERNELS(tier)         \
  namespace tier {                                 \
  extern const RowKernels kRowKernels;             \
  extern const AttentionKernels kAttentionKernels; \
  extern const RecurrentKernels kRecurrentKernels; \
  extern const AdapterKernels kAdapterKernels;     \
  }
QUIRE_DECLARE_VECTOR_KERNELS(portable)
QUIRE_DECLARE_VECTOR_KERNELS(avx2)
QUIRE_DECLARE_VECTOR_KERNELS(avx512_vnni)
QUIRE_DECLARE_VECTOR_KERNELS(neon)
#undef QUIRE_DECLARE_VECTOR_KERNELS

struct TierKernels {
  Tier tier;
  const RowKernels& rows;
  const AttentionKernels& attention;
  const SparseKernels& sparse;
  const RecurrentKernels& recurrent;
  const AdapterKernels& adapter;
};

// Those of this architecture, whether or not this CPU can run them. The best is last.
std::span<const TierKernels> compiled_tiers();

}  // namespace quire::cpu
