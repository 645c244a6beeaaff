#pragma once

#include "backend/cpu/vector_kernels.h"

// The inner loops of Adapt, which vector/ compiles for each tier.
namespace quire::cpu {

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

#define QUIRE_DECLARE_ADAPTER_KERNELS(tier)    \
  namespace tier {                             \
  extern const AdapterKernels kAdapterKernels; \
  }
QUIRE_DECLARE_ADAPTER_KERNELS(portable)
QUIRE_DECLARE_ADAPTER_KERNELS(avx2)
QUIRE_DECLARE_ADAPTER_KERNELS(avx512_vnni)
QUIRE_DECLARE_ADAPTER_KERNELS(neon)
#undef QUIRE_DECLARE_ADAPTER_KERNELS

}  // namespace quire::cpu
