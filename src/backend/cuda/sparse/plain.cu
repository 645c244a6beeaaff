#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/sparse/choice.h"
#include "backend/cuda/sparse/entries.cuh"
#include "backend/cuda/sparse/softmax.cuh"

// The kernels for any card and type. A warp takes one key at a time.
namespace quire::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarp;

__device__ __forceinline__ int page_of(const BatchTokens& batch, const CacheLayout& cache, int sequence, int position) {
  return batch.pages[batch.sequences[sequence].page_table(cache.group) + position / kPageTokens];
}

__device__ __forceinline__ float dot_of(const Matrix& query, int token, int head, const CacheLayout& cache,
                                        const Entry& entry) {
  float sum = 0;
  for (int i = threadIdx.x % kWarp; i < cache.head_size; i += kWarp) {
    sum = fmaf(load_float(query, token, head * cache.head_size + i), load_code(cache, entry.key, i), sum);
  }
  return reduce_lanes(sum, Sum{}) * entry.key_scale(cache);
}

__global__ void __launch_bounds__(kWarp) store_keys(const __grid_constant__ ChoiceArguments op, BatchTokens batch) {
  allow_next_kernel();
  const int sequence = batch.sequence_of[blockIdx.x];
  const int position = batch.positions[blockIdx.x];
  wait_for_inputs();
  if (sequence < 0 || (position + 1) % op.cache.stride != 0) return;
  store_entry(op.cache, page_of(batch, op.cache, sequence, position), position,
              [&](int i) { return load_float(op.key, blockIdx.x, i); });
}

__global__ void __launch_bounds__(kThreads) plain_scores(const __grid_constant__ ChoiceArguments op,
                                                         const __grid_constant__ ChoicePart part, BatchTokens batch) {
  allow_next_kernel();
  const int token = part.first_token + static_cast<int>(blockIdx.y);
  const int sequence = batch.sequence_of[token];
  const int entries = op.candidates.entries_at(batch.positions[token]);
  wait_for_inputs();
  if (sequence < 0 || !op.candidates.need_scores(batch.positions[token])) return;
  float* scores = part.scores + size_t{blockIdx.y} * op.choices() * part.score_pitch;
  const bool writes = threadIdx.x % kWarp == 0;
  for (int index = blockIdx.x * kWarps + threadIdx.x / kWarp; index < entries; index += gridDim.x * kWarps) {
    const int position = last_position_of(index, op.cache.stride);
    const Entry entry(op.cache, page_of(batch, op.cache, sequence, position), 0, position);
    float sum = 0;
    for (int head = 0; head < op.heads; ++head) {
      const float dot = dot_of(op.query, token, head, op.cache, entry);
      if (op.by_head && writes) scores[head * part.score_pitch + index] = dot;
      sum = fmaf(op.weights.data == nullptr ? 1.0F : load_float(op.weights, token, head), fmaxf(dot, 0.0F), sum);
    }
    if (!op.by_head && writes) scores[index] = sum;
  }
}

// A block takes one head of one token. Its warps take the keys in turn, and are merged in order.
template <DType kType>
__global__ void __launch_bounds__(kThreads)
    plain_sparse_attention(const __grid_constant__ SparseArguments op, BatchTokens batch) {
  constexpr int kLaneColumns = kMaxSparseValueSize / kWarp;
  __shared__ float values[kWarps][kMaxSparseValueSize];
  __shared__ float summaries[kWarps][2];
  allow_next_kernel();
  const int token = blockIdx.x;
  const int head = blockIdx.y;
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int sequence = batch.sequence_of[token];
  const KeyList keys = op.rule.at(batch.positions[token]);
  wait_for_inputs();
  if (sequence < 0) return;

  RunningSoftmax softmax;
  float sums[kLaneColumns] = {};
  for (int index = warp; index < keys.size; index += kWarps) {
    const int position = keys.position(index, op.choice_of(token, head / op.group));
    if (position < 0) continue;
    const CacheLayout& cache = keys.in_window(index) ? op.window_cache : op.cache;
    const Entry entry(cache, page_of(batch, cache, sequence, position), head / op.group, position);
    const auto blend =
        softmax.take(dot_of(op.query, token, head, cache, entry) * (op.scale * RunningSoftmax::kToBase2), 1);
    const std::byte* value = entry.key + op.value_offset(cache);
    const float scale = entry.value_scale(cache);
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      const int column = i * kWarp + lane;
      if (column < op.value_size) sums[i] = blend(sums[i], load_code(cache, value, column) * scale);
    }
  }
#pragma unroll
  for (int i = 0; i < kLaneColumns; ++i) values[warp][i * kWarp + lane] = sums[i];
  if (lane < 2) summaries[warp][lane] = lane == 0 ? softmax.greatest : softmax.sum;
  __syncthreads();

  for (int column = threadIdx.x; column < op.value_size; column += kThreads) {
    RunningSoftmax whole = RunningSoftmax::start(op, head);
    float total = 0;
    for (int part = 0; part < kWarps; ++part) {
      total = whole.take(summaries[part][0], summaries[part][1])(total, values[part][column]);
    }
    element<kType>(op.out, token, head * op.value_size + column) = narrow_one<kType>(total * whole.last_factor());
  }
}

}  // namespace

void launch_store_keys(const ForwardPass& pass, const ChoiceArguments& arguments) {
  launch(pass.queue, store_keys, {dim3(pass.tokens), kWarp}, arguments, pass.batch);
}

void launch_plain_scores(const ForwardPass& pass, const ChoiceArguments& arguments, const ChoicePart& part) {
  const int runs = (arguments.candidates.entries_at(part.last_position) + kWarps - 1) / kWarps;
  const dim3 grid(std::min(runs, std::max(16 * arguments.multiprocessors / part.tokens, 16)), part.tokens);
  launch(pass.queue, plain_scores, {grid, kThreads}, arguments, part, pass.batch);
}

void launch_plain_sparse_attention(const ForwardPass& pass, const SparseArguments& arguments) {
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, plain_sparse_attention<kType>, {dim3(pass.tokens, arguments.heads), kThreads}, arguments,
           pass.batch);
  });
}

}  // namespace quire::cuda
