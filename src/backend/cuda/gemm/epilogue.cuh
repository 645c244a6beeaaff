#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backend/cuda/gemm/launchers.h"

namespace quire::cuda::gemm {

__device__ __forceinline__ std::byte* row_of(const Matrix& matrix, int row) {
  return static_cast<std::byte*>(matrix.data) + int64_t{row} * matrix.stride * static_cast<int>(size_of(matrix.type));
}

__device__ __forceinline__ void write_float(DType type, std::byte* base, int index, float value) {
  if (type == DType::f32) {
    reinterpret_cast<float*>(base)[index] = value;
  } else if (type == DType::f16) {
    reinterpret_cast<__half*>(base)[index] = __float2half_rn(value);
  } else {
    reinterpret_cast<__nv_bfloat16*>(base)[index] = __float2bfloat16_rn(value);
  }
}

__device__ __forceinline__ uint32_t bits_of_pair(auto pair) { return reinterpret_cast<const uint32_t&>(pair); }

__device__ __forceinline__ float round_to(DType type, float value) {
  if (type == DType::f32) return value;
  return type == DType::f16 ? __half2float(__float2half_rn(value)) : __bfloat162float(__float2bfloat16_rn(value));
}

// Both activations are x * sigmoid(z).
__device__ __forceinline__ float activate(Activation activation, float x) {
  if (activation == Activation::none) return x;
  const float z = activation == Activation::silu ? x : x * fmaf(0.0713548163F, x * x, 1.59576912F);
  return __fdividef(x, 1.0F + __expf(-z));
}

// `low` and `high` are the rounded sums of the stored rows `row` and `row` + 8. A gated output is left in `low`.
__device__ __forceinline__ void finish_pair(const Epilogue& epilogue, int row, float& low, float& high) {
  if (epilogue.bias != nullptr) {
    low += epilogue.bias[row];
    high += epilogue.bias[row + 8];
  }
  low = activate(epilogue.activation, low);
  if (epilogue.gated) {
    low *= high;
  } else {
    high = activate(epilogue.activation, high);
  }
}

// Finishes and stores one token's sums for rows `row` and `row` + 8 of a tile.
__device__ __forceinline__ void store_pair(const Epilogue& epilogue, int token, int tile, int row, float low,
                                           float high) {
  const Matrix& out = epilogue.out;
  low = round_to(epilogue.sum_type, low);
  high = round_to(epilogue.sum_type, high);
  finish_pair(epilogue, tile * kTileRows + row, low, high);
  const int column = tile * (epilogue.gated ? 8 : kTileRows) + row;
  if (column < out.width) write_float(out.type, row_of(out, token), column, low);
  if (!epilogue.gated && column + 8 < out.width) write_float(out.type, row_of(out, token), column + 8, high);
}

// The same for a lane's part of a tensor-core result, with each choice made once for all of it. Sum i is for the token
// `token` + i / 4 * 8 + i % 2, and for row `row` + (i & 2) * 4.
template <DType kType, int kCount>
__device__ __forceinline__ void store_sums(const Epilogue& epilogue, int token, int tokens, int tile, int row,
                                           float (&sums)[kCount]) {
  const auto each_low = [](auto visit) {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) visit(i / 2 * 4 + i % 2);
  };
  if (epilogue.sum_type != DType::f32) {
#pragma unroll
    for (float& sum : sums) sum = round_to(kType, sum);
  }
  if (epilogue.bias != nullptr) {
    const float* bias = epilogue.bias + tile * kTileRows + row;
    const float biases[] = {bias[0], bias[8]};
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] += biases[i / 2 % 2];
  }
  const bool gated = epilogue.gated;
  if (epilogue.activation != Activation::none) {
    each_low([&](int i) { sums[i] = activate(epilogue.activation, sums[i]); });
    if (!gated) each_low([&](int i) { sums[i + 2] = activate(epilogue.activation, sums[i + 2]); });
  }
  if (gated) each_low([&](int i) { sums[i] *= sums[i + 2]; });

  const Matrix& out = epilogue.out;
  const int column = tile * (gated ? 8 : kTileRows) + row;
  const int room = column < out.width ? tokens - token : 0;
  const bool both = !gated && column + 8 < out.width;
  const auto write = [&](DType type) {
    const int size = static_cast<int>(size_of(type));
    std::byte* first = static_cast<std::byte*>(out.data) + (int64_t{token} * out.stride + column) * size;
    each_low([&](int i) {
      const int later = i / 4 * 8 + i % 2;
      std::byte* to = first + int64_t{out.stride} * (later * size);
      if (later < room) write_float(type, to, 0, sums[i]);
      if (later < room && both) write_float(type, to, 8, sums[i + 2]);
    });
  };
  out.type == DType::f32 ? write(DType::f32) : write(kType);
}

}  // namespace quire::cuda::gemm
