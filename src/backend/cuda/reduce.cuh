#pragma once

// Reductions whose order depends on the block's size alone. Every thread takes part, and gets the result.
namespace quire::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// Of floats it ignores a NaN, as fmaxf does.
struct Greatest {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Over each aligned run of kLanes lanes. `lanes` are those of the warp that call it together.
template <int kLanes = kWarp, typename T, typename Combine>
__device__ __forceinline__ T reduce_lanes(T value, Combine combine, unsigned lanes = kAllLanes) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(lanes, value, distance));
  }
  return value;
}

template <typename T, typename Combine>
__device__ __forceinline__ T reduce_block(T value, Combine combine) {
  __shared__ T of_warp[kWarp];
  value = reduce_lanes(value, combine);
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();
  return value;
}

// True in the last of `blocks` blocks to call it, which may then read, from L2, what all of them wrote before.
// `arrivals` is 0 before the first call and after the last.
__device__ __forceinline__ bool arrive_last(unsigned* arrivals, unsigned blocks) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    unsigned earlier;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(arrivals), "r"(blocks - 1)
                 : "memory");
    last = earlier == blocks - 1;
  }
  return __syncthreads_or(last) != 0;
}

}  // namespace quire::cuda
