#pragma once

#include <cuda.h>

#include <cstdint>

#include "base/dtype.h"

// sm_90a's instructions: barriers in shared memory, the tensor copy engine and warpgroup products.
namespace quire::cuda::gemm {

__device__ __forceinline__ void init_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void await_phase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// `barrier` may be another block's.
__device__ __forceinline__ void arrive_if(bool condition, uint32_t barrier) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(barrier),
               "r"(uint32_t{condition})
               : "memory");
}

__device__ __forceinline__ void arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ __forceinline__ uint32_t address_in_block(uint32_t address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ bool elect_lane() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

// Moves registers between a block's warpgroups.
template <int kRegisters, bool kMore>
__device__ __forceinline__ void keep_registers() {
  if constexpr (kMore) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
  }
}

__device__ __forceinline__ uint64_t cache_policy(bool read_once) {
  uint64_t once;
  uint64_t normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(once));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return read_once ? once : normal;
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Copies the box whose corner is (0, y, z).
__device__ __forceinline__ void copy_box(uint32_t to, const CUtensorMap& map, int y, int z, uint32_t barrier,
                                         uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {0, %2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(y), "r"(z), "r"(barrier), "l"(policy)
      : "memory");
}

// Likewise, to the same place in each of a cluster's blocks.
__device__ __forceinline__ void broadcast_box(uint32_t to, const CUtensorMap& map, int y, int z, uint32_t barrier,
                                              int blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {0, %2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(y), "r"(z), "r"(barrier), "h"(static_cast<uint16_t>((1 << blocks) - 1))
      : "memory");
}

// An operand in shared memory, in rows of 128 swizzled bytes.
struct SharedOperand {
  uint32_t units;  // Its address over 16.

  static __device__ __forceinline__ SharedOperand at(uint32_t address) { return {(address & 0x3FFFF) >> 4}; }
  __device__ __forceinline__ SharedOperand plus(int bytes) const { return {units + (bytes >> 4)}; }
  __device__ __forceinline__ uint64_t descriptor() const {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62;
    constexpr uint64_t kEightRowsApart = uint64_t{1024 / 16} << 32;
    return kSwizzled | kEightRowsApart | units;
  }
};

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving the work on these registers past this point, in either direction.
template <int kCount>
__device__ __forceinline__ void pin(float (&values)[kCount]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}

#define QUIRE_SUMS4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define QUIRE_SUMS8(i) QUIRE_SUMS4(i), QUIRE_SUMS4((i) + 4)
#define QUIRE_SUMS16(i) QUIRE_SUMS8(i), QUIRE_SUMS8((i) + 8)
#define QUIRE_SUMS32(i) QUIRE_SUMS16(i), QUIRE_SUMS16((i) + 16)
#define QUIRE_SUMS64(i) QUIRE_SUMS32(i), QUIRE_SUMS32((i) + 32)
#define QUIRE_SUMS128(i) QUIRE_SUMS64(i), QUIRE_SUMS64((i) + 64)
#define QUIRE_NAMES4 "%0, %1, %2, %3"
#define QUIRE_NAMES8 QUIRE_NAMES4 ", %4, %5, %6, %7"
#define QUIRE_NAMES16 QUIRE_NAMES8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define QUIRE_NAMES32 QUIRE_NAMES16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define QUIRE_NAMES64                                                                \
  QUIRE_NAMES32                                                                      \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define QUIRE_NAMES128                                                                           \
  QUIRE_NAMES64                                                                                  \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define QUIRE_WGMMA(type, tokens, count, rest, ...)                                                                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #tokens "k16.f32." type "." type " {" QUIRE_NAMES##count "}, " rest \
               : QUIRE_SUMS##count(0)                                                                                  \
               : __VA_ARGS__)
#define QUIRE_TYPED_WGMMA(...)         \
  if constexpr (kType == DType::f16) { \
    QUIRE_WGMMA("f16", __VA_ARGS__);   \
  } else {                             \
    QUIRE_WGMMA("bf16", __VA_ARGS__);  \
  }
// sums += 64 rows of weights * `tokens` inputs, over one step. The strings name the operands that follow the sums.
#define QUIRE_DEFINE_PRODUCTS(tokens, count, from_registers, from_shared)                                             \
  template <DType kType>                                                                                              \
  __device__ __forceinline__ void start_product(float(&sums)[count], const uint32_t* weights, SharedOperand inputs) { \
    QUIRE_TYPED_WGMMA(tokens, count, from_registers ", 1, 1, 1, 0;", "r"(weights[0]), "r"(weights[1]),                \
                      "r"(weights[2]), "r"(weights[3]), "l"(inputs.descriptor()))                                     \
  }                                                                                                                   \
  template <DType kType>                                                                                              \
  __device__ __forceinline__ void start_product(float(&sums)[count], SharedOperand weights, SharedOperand inputs) {   \
    QUIRE_TYPED_WGMMA(tokens, count, from_shared ", 1, 1, 1, 0, 0;", "l"(weights.descriptor()),                       \
                      "l"(inputs.descriptor()))                                                                       \
  }

QUIRE_DEFINE_PRODUCTS(8, 4, "{%4, %5, %6, %7}, %8", "%4, %5")
QUIRE_DEFINE_PRODUCTS(32, 16, "{%16, %17, %18, %19}, %20", "%16, %17")
QUIRE_DEFINE_PRODUCTS(64, 32, "{%32, %33, %34, %35}, %36", "%32, %33")
QUIRE_DEFINE_PRODUCTS(128, 64, "{%64, %65, %66, %67}, %68", "%64, %65")
QUIRE_DEFINE_PRODUCTS(256, 128, "{%128, %129, %130, %131}, %132", "%128, %129")

}  // namespace quire::cuda::gemm
