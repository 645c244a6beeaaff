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

}  // namespace quire::cuda::gemm
