#include "backend/cuda/attention/attention.h"
#include "backend/cuda/chunk.cuh"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/reduce.cuh"

// Attention without tensor cores. A block serves one head of one token, in prefill as in decode. Warp w walks the
// pages' keys in runs of 32, taking run w and every kWarps-th after it, and the warps' results merge in order.
namespace quire::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kColumnsPerLane = kMaxPlainValueSize / kWarp;
constexpr float kLowestScore = -1e30F;

struct Running {
  float greatest = kLowestScore;
  float sum = 0;
  float out[kColumnsPerLane] = {};
};

template <DType kCache>
__device__ __forceinline__ float dot_with_key(const float* query, const std::byte* row, int head_size) {
  float sum = 0;
  for (int column = 0; column < head_size; column += kChunk) {
    const auto key = Chunk<kCache>::load(row, column, head_size - column);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) sum = fmaf(query[column + i], key[i], sum);
  }
  return sum;
}

// `pages` are those of the run, whose keys from `first` to `keys` are visible. Its first key lies `distance` after
// the query.
template <DType kCache>
__device__ __forceinline__ void attend_run(const AttentionArguments& op, const float* query, const int32_t* pages,
                                           int first, int keys, int distance, Running& running) {
  const CacheLayout& cache = op.cache;
  const int lane = threadIdx.x % kWarp;
  const int kv_head = blockIdx.y / op.group;
  const std::byte* heads[] = {cache.head(pages[first / kPageTokens], kv_head),
                              cache.head(pages[keys > kPageTokens ? 1 : 0], kv_head)};

  float score = -INFINITY;
  float value_scale = 1;
  if (lane >= first && lane < keys) {
    const std::byte* head = lane < kPageTokens ? heads[0] : heads[1];
    score = dot_with_key<kCache>(query, head + lane % kPageTokens * cache.row_bytes(), cache.head_size) * op.scale;
    if constexpr (size_of(kCache) == 1) {
      const float* peaks = reinterpret_cast<const float*>(head + cache.peaks_offset()) + lane % kPageTokens;
      score *= peaks[0] / cache.code_limit();
      value_scale = peaks[cache.latent ? 0 : kPageTokens] / cache.code_limit();
    }
    if (op.distance_bias != nullptr) {
      score +=
          op.distance_bias[blockIdx.y * (2 * op.reach + 1) + min(max(distance + lane + op.reach, 0), 2 * op.reach)];
    }
    if (op.soft_cap > 0) score = op.soft_cap * tanhf(score / op.soft_cap);
  }
  const float greatest = fmaxf(running.greatest, reduce_lanes(score, Greatest{}));
  const float decay = expf(running.greatest - greatest);
  const float weight = expf(score - greatest);
  running.greatest = greatest;
  running.sum = fmaf(running.sum, decay, reduce_lanes(weight, Sum{}));

  const int first_value = cache.latent ? cache.head_size - op.value_size : kPageTokens * cache.stored_size();
#pragma unroll
  for (int i = 0; i < kColumnsPerLane; ++i) {
    if (i * kWarp >= op.value_size) break;
    const int column = first_value + min(i * kWarp + lane, op.value_size - 1);
    float sum = running.out[i] * decay;
#pragma unroll 4
    for (int key = first; key < keys; ++key) {
      const auto* head = reinterpret_cast<const Stored<kCache>*>(key < kPageTokens ? heads[0] : heads[1]);
      const float value = widen_one<kCache>(head[key % kPageTokens * cache.stored_size() + column]);
      sum = fmaf(__shfl_sync(kAllLanes, weight * value_scale, key), value, sum);
    }
    running.out[i] = sum;
  }
}

template <DType kCache>
__global__ void __launch_bounds__(kWarps* kWarp)
    plain_attention(const __grid_constant__ AttentionArguments op, BatchTokens batch) {
  __shared__ float query[kMaxPlainHeadSize];
  __shared__ float outs[kWarps][kMaxPlainValueSize];
  __shared__ float greatests[kWarps];
  __shared__ float sums[kWarps];

  allow_next_kernel();
  const int head_size = op.cache.head_size;
  const int warp = threadIdx.x / kWarp;
  const auto index_in = [&](const Matrix& matrix, int column) {
    return size_t{blockIdx.x} * matrix.stride + blockIdx.y * (matrix.width / op.heads) + column;
  };
  wait_for_inputs();
  if (batch.sequence_of[blockIdx.x] < 0) return;
  const BatchSequence& sequence = batch.sequences[batch.sequence_of[blockIdx.x]];
  const int first_key = op.cache.retention.first_visible(batch.positions[blockIdx.x]);
  const int keys = op.keys_end(sequence, batch.positions[blockIdx.x]);

  for (int column = threadIdx.x; column < op.cache.stored_size(); column += blockDim.x) {
    with_type<DType::f32, DType::f16, DType::bf16>(op.query.type, [&]<DType kType>(TypeTag<kType>) {
      const auto* from = static_cast<const Stored<kType>*>(op.query.data);
      query[column] = column < head_size ? widen_one<kType>(from[index_in(op.query, column)]) : 0.0F;
    });
  }
  __syncthreads();

  Running running;
  const int32_t* pages = batch.pages + sequence.page_table(op.cache.group);
  for (int first = (first_key / kWarp + warp) * kWarp; first < keys; first += kWarps * kWarp) {
    attend_run<kCache>(op, query, pages + first / kPageTokens, max(first_key - first, 0), min(kWarp, keys - first),
                       first - batch.positions[blockIdx.x], running);
  }
#pragma unroll
  for (int i = 0; i < kColumnsPerLane; ++i) outs[warp][i * kWarp + threadIdx.x % kWarp] = running.out[i];
  if (threadIdx.x % kWarp == 0) {
    greatests[warp] = running.greatest;
    sums[warp] = running.sum;
  }
  __syncthreads();

  for (int column = threadIdx.x; column < op.value_size; column += blockDim.x) {
    float greatest = kLowestScore;
    for (const float of_warp : greatests) greatest = fmaxf(greatest, of_warp);
    float out = 0;
    float sum = 0;
    for (int w = 0; w < kWarps; ++w) {
      const float weight = expf(greatests[w] - greatest);
      out = fmaf(outs[w][column], weight, out);
      sum = fmaf(sums[w], weight, sum);
    }
    if (op.sinks != nullptr) sum += expf(op.sinks[blockIdx.y] - greatest);
    with_type<DType::f32, DType::f16, DType::bf16>(op.out.type, [&]<DType kType>(TypeTag<kType>) {
      static_cast<Stored<kType>*>(op.out.data)[index_in(op.out, column)] = narrow_one<kType>(out / sum);
    });
  }
}

}  // namespace

void launch_plain_attention(const ForwardPass& pass, const AttentionArguments& arguments) {
  with_type<DType::f32, DType::f16, DType::bf16, DType::f8_e4m3, DType::i8>(
      arguments.cache.type, [&]<DType kCache>(TypeTag<kCache>) {
        launch(pass.queue, plain_attention<kCache>, {dim3(pass.tokens, arguments.heads), kWarps * kWarp}, arguments,
               pass.batch);
      });
}

}  // namespace quire::cuda
