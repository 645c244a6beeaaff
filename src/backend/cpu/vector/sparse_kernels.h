#pragma once

#include <cstddef>

#include "base/dtype.h"

// The inner loops of ChooseKeys and SparseAttention. Their keys are gathered one at a time, so a vector's lanes are
// heads. Every count of columns is a multiple of kTile.
namespace quire::cpu {

// out[r][c] = the sum over i of left[r * left_stride + i * left_step] * right[i][c], as one chain of FMAs.
struct SmallProduct {
  int rows = 0;
  int depth = 0;
  int columns = 0;
  const float* left = nullptr;
  ptrdiff_t left_stride = 0;
  ptrdiff_t left_step = 1;
  const float* right = nullptr;
  ptrdiff_t right_stride = 0;
  float* out = nullptr;
  ptrdiff_t out_stride = 0;
};

struct SparseKernels {
  // An entry of a cache, times its scale.
  void (*widen_entry)(DType type, const std::byte* from, float scale, int columns, float* to);
  void (*multiply)(const SmallProduct& product);
  // out[r] = the sum over c of weights[c] * relu(dots[r][c])
  void (*weigh_heads)(const float* dots, ptrdiff_t stride, int rows, const float* weights, int columns, float* out);
  // Turns each column of `scores` into exp(scale * score - the column's greatest such), and gives that and their sum.
  void (*weigh_keys)(float* scores, int rows, int columns, float scale, float* greatest, float* sums);
};

#define QUIRE_DECLARE_SPARSE_KERNELS(tier)   \
  namespace tier {                           \
  extern const SparseKernels kSparseKernels; \
  }
QUIRE_DECLARE_SPARSE_KERNELS(portable)
QUIRE_DECLARE_SPARSE_KERNELS(avx2)
QUIRE_DECLARE_SPARSE_KERNELS(avx512_vnni)
QUIRE_DECLARE_SPARSE_KERNELS(neon)
#undef QUIRE_DECLARE_SPARSE_KERNELS

}  // namespace quire::cpu
