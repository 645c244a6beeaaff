#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/gemm/epilogue.cuh"
#include "backend/cuda/gemm/formats/fields.h"

// What comes before and after a product. The grid's x is the token.
namespace quire::cuda::gemm {
namespace {

constexpr int kThreads = 256;

// `first` is a multiple of 8, in a row that starts on 16 bytes.
__device__ __forceinline__ void read_eight(DType type, const std::byte* row, int first, float (&values)[8]) {
  if (type == DType::f32) {
    const float4 halves[] = {read_at<float4>(row, first / 4), read_at<float4>(row, first / 4 + 1)};
    memcpy(values, halves, sizeof values);
    return;
  }
  const uint4 vector = read_at<uint4>(row, first / 8);
  const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const auto bits = static_cast<uint16_t>(words[i / 2] >> i % 2 * 16);
    values[i] = type == DType::f16 ? widen_f16(bits) : float_from_bits(uint32_t{bits} << 16);
  }
}

__device__ __forceinline__ void write_eight(const Matrix& out, int token, int first, const float (&values)[8]) {
  std::byte* row = row_of(out, token);
  if (out.type == DType::f32 || first + 8 > out.width || reinterpret_cast<uintptr_t>(row) % 16 != 0) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (first + i < out.width) write_float(out.type, row, first + i, values[i]);
    }
    return;
  }
  const auto word = [&](int i) {
    if (out.type == DType::f16) return bits_of_pair(__floats2half2_rn(values[i], values[i + 1]));
    return bits_of_pair(__floats2bfloat162_rn(values[i], values[i + 1]));
  };
  reinterpret_cast<uint4*>(row)[first / 8] = {word(0), word(2), word(4), word(6)};
}

__global__ void __launch_bounds__(kThreads)
    epilogue_kernel(Matrix sums, int first_tile, PendingScales scales, const Epilogue epilogue) {
  allow_next_kernel();
  wait_for_inputs();
  const int token = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kTileRows;
  if (column >= sums.width) return;
  const int row = first_tile * kTileRows + column;
  float low[8];
  float high[8];
  read_eight(sums.type, row_of(sums, token), column, low);
  read_eight(sums.type, row_of(sums, token), column + 8, high);
  if (scales.rows != nullptr) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      low[i] *= scales.rows[row + i] * scales.tokens[token];
      high[i] *= scales.rows[row + i + 8] * scales.tokens[token];
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) finish_pair(epilogue, row + i, low[i], high[i]);
  write_eight(epilogue.out, token, epilogue.gated ? row / 2 : row, low);
  if (!epilogue.gated) write_eight(epilogue.out, token, row + 8, high);
}

__global__ void __launch_bounds__(kThreads) gather_kernel(Matrix from, const int32_t* order, Matrix to) {
  allow_next_kernel();
  wait_for_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= to.width) return;
  const float value = read_float(from.type, row_of(from, blockIdx.x), order != nullptr ? order[column] : column);
  write_float(to.type, row_of(to, blockIdx.x), column, value);
}

}  // namespace

void launch_epilogue(const Queue& queue, const Matrix& sums, int first_tile, int tokens, const PendingScales& scales,
                     const Epilogue& epilogue) {
  const dim3 grid(tokens, divide_up(sums.width / kTileRows, kThreads));
  launch(queue, epilogue_kernel, {grid, kThreads}, sums, first_tile, scales, epilogue);
}

void launch_gather(const Queue& queue, const Matrix& from, const int32_t* order, int tokens, const Matrix& to) {
  launch(queue, gather_kernel, {dim3(tokens, divide_up(to.width, kThreads)), kThreads}, from, order, to);
}

}  // namespace quire::cuda::gemm
