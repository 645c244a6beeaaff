#pragma once

#include <cstdint>

#include "base/dtype.h"

// The instructions that feed and drive tensor cores from sm_80 on. In mma's layout lane 4g + t of a warp holds rows g
// and g + 8, and columns 2t and 2t + 1 of every 8.
namespace quire::cuda {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Copies 16 bytes, of which those from `bytes` on are zeros and are not read.
__device__ __forceinline__ void start_copy(uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

__device__ __forceinline__ void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// A barrier of the whole block, after which all but the latest kPending groups of every thread have arrived.
template <int kPending>
__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  __syncthreads();
}

template <bool kTransposed>
__device__ __forceinline__ void load_matrices(uint32_t from, uint32_t (&to)[4]) {
#define QUIRE_LDMATRIX(modifier)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                           \
               : "r"(from))
  if constexpr (kTransposed) {
    QUIRE_LDMATRIX(".trans");
  } else {
    QUIRE_LDMATRIX("");
  }
#undef QUIRE_LDMATRIX
}

template <DType kOperand>
__device__ __forceinline__ void mma(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
#define QUIRE_MMA(type)                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (kOperand == DType::bf16) {
    QUIRE_MMA("bf16");
  } else {
    QUIRE_MMA("f16");
  }
#undef QUIRE_MMA
}

}  // namespace quire::cuda
