#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/gemm/epilogue.cuh"
#include "backend/cuda/gemm/formats/fields.h"

// The kernels that decode weights exactly, and that every card can run.
namespace quire::cuda::gemm {
namespace {

constexpr int kThreads = 256;
constexpr int kRows = 2 * kTileRows;
constexpr int kColumns = kThreads / kRows * kStepColumns;  // Each thread decodes one step of one row.
constexpr int kThreadTokens = 3;
constexpr int kTokenThreads = kThreads / (kRows / 2);
constexpr int kTokens = kTokenThreads * kThreadTokens;

using SharedRow = float[kColumns + 4];

__device__ __forceinline__ float chain(float sum, const float* weights, const float* inputs) {
  const float4 w = *reinterpret_cast<const float4*>(weights);
  const float4 x = *reinterpret_cast<const float4*>(inputs);
  return fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, sum))));
}

__device__ __forceinline__ void stage(const Product& product, int first_token, int tokens, int first_column,
                                      SharedRow* weights, SharedRow* inputs) {
  const int row = threadIdx.x / (kColumns / kStepColumns);
  const int column = threadIdx.x % (kColumns / kStepColumns) * kStepColumns;
  const int stored_row = blockIdx.x * kRows + row;
  float decoded[kStepColumns] = {};
  if (stored_row < product.weights.tiles * kTileRows && first_column + column < product.weights.columns) {
    decode_step(product.weights, stored_row, first_column + column, decoded);
  }
  for (int i = 0; i < kStepColumns; ++i) weights[row][column + i] = decoded[i];
  for (int i = threadIdx.x; i < tokens * kColumns; i += kThreads) {
    const int at = first_column + i % kColumns;
    const std::byte* input = row_of(product.in, first_token + i / kColumns);
    inputs[i / kColumns][i % kColumns] = at < product.weights.columns ? read_float(product.in.type, input, at) : 0.0F;
  }
}

__global__ void __launch_bounds__(kThreads) simt_kernel(const Product product) {
  __shared__ __align__(16) SharedRow weights[kRows];
  __shared__ __align__(16) SharedRow inputs[kTokens];
  const int first_token = blockIdx.y * kTokens;
  const int tokens = min(kTokens, product.tokens - first_token);
  const int tile = threadIdx.x / 8 % 2;
  const int row = threadIdx.x % 8;
  const int own_token = threadIdx.x / (kRows / 2);
  float low[kThreadTokens] = {};
  float high[kThreadTokens] = {};

  wait_for_inputs();
  for (int first_column = 0; first_column < product.weights.columns; first_column += kColumns) {
    stage(product, first_token, tokens, first_column, weights, inputs);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kThreadTokens; ++i) {
      const int token = own_token + i * kTokenThreads;
      if (token >= tokens) break;
#pragma unroll 8
      for (int column = 0; column < kColumns; column += 4) {
        low[i] = chain(low[i], &weights[tile * kTileRows + row][column], &inputs[token][column]);
        high[i] = chain(high[i], &weights[tile * kTileRows + row + 8][column], &inputs[token][column]);
      }
    }
    __syncthreads();
  }

  const int stored_tile = blockIdx.x * 2 + tile;
  if (stored_tile >= product.weights.tiles) return;
#pragma unroll
  for (int i = 0; i < kThreadTokens; ++i) {
    const int token = own_token + i * kTokenThreads;
    if (token < tokens) store_pair(product.epilogue, first_token + token, stored_tile, row, low[i], high[i]);
  }
}

__global__ void __launch_bounds__(kThreads)
    embed_kernel(const PackedMatrix table, const int32_t* order, BatchTokens batch, EmbedIndex index, int first_row,
                 int rows, Matrix out) {
  allow_next_kernel();
  wait_for_inputs();
  const int token = blockIdx.x;
  int row = index == EmbedIndex::token ? batch.id(token) : batch.positions[token];
  if (index == EmbedIndex::segment) row = batch.segment(token);
  row -= first_row;
  for (int first = threadIdx.x * kStepColumns; first < table.columns; first += kThreads * kStepColumns) {
    float values[kStepColumns] = {};
    if (row >= 0 && row < rows) decode_step(table, row, first, values);
#pragma unroll
    for (int i = 0; i < kStepColumns; ++i) {
      const int column = first + i;
      if (column >= table.columns) break;
      write_float(out.type, row_of(out, token), order != nullptr ? order[column] : column, values[i]);
    }
  }
}

}  // namespace

void launch_simt(const Queue& queue, const Product& product) {
  const dim3 grid(divide_up(product.weights.tiles, 2), divide_up(product.tokens, kTokens));
  launch(queue, simt_kernel, {grid, kThreads}, product);
}

void launch_embed(const ForwardPass& pass, const PackedMatrix& table, const int32_t* order, EmbedIndex index,
                  int first_row, int rows, const Matrix& out) {
  launch(pass.queue, embed_kernel, {dim3(pass.tokens), kThreads}, table, order, pass.batch, index, first_row, rows,
         out);
}

}  // namespace quire::cuda::gemm
