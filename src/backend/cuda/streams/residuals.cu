#include "backend/cuda/activation.cuh"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/rows/chunks.cuh"
#include "backend/cuda/streams/held_row.cuh"
#include "runtime/stream_math.h"

namespace quire::cuda {
namespace {

constexpr int kSourcesAtOnce = 3;  // Their loads are in flight together.

template <DType kType>
__global__ void gate_streams(Matrix in, Matrix gates, Matrix out) {
  allow_next_kernel();
  wait_for_inputs();
  Chunk<kType> numbers[kMaxStreams];
  Chunk<kType> logits[kMaxStreams];
#pragma unroll
  for (int s = 0; s < kMaxStreams; ++s) {
    const int width = s * out.width < in.width ? out.width : 0;
    numbers[s] = load<kType>(run_of(in, s, out.width, width), blockIdx.x, chunk_column());
    logits[s] = load<kType>(run_of(gates, s, out.width, width), blockIdx.x, chunk_column());
  }
  store(out, blockIdx.x, chunk_column(), Chunk<kType>::of([&](int i) {
          float sum = 0;
#pragma unroll
          for (int s = 0; s < kMaxStreams; ++s) sum = fmaf(sigmoid(logits[s][i]), numbers[s][i], sum);
          return sum;
        }));
}

// A block takes one stream of one row.
template <DType kType>
__global__ void __launch_bounds__(kMaxHoldingThreads)
    match_streams(Matrix keys, Matrix queries, Matrix value, Matrix out) {
  allow_next_kernel();
  wait_for_inputs();
  const auto own = [&](const Matrix& streams) { return run_of(streams, blockIdx.y, value.width, value.width); };
  const auto key = HeldRow<kType>::load(own(keys), blockIdx.x);
  const auto query = HeldRow<kType>::load(own(queries), blockIdx.x);
  const auto numbers = HeldRow<kType>::load(value, blockIdx.x);
  const float gate = gate_of_match(reduce_block(key.dot(query), Sum{}), value.width);
  HeldRow<kType>::of([&](int c, int i) { return gate * numbers.chunks[c][i]; }).store(own(out), blockIdx.x);
}

// A block takes one row. It walks the sources twice, and finds them in its cache the second time.
template <DType kType>
__global__ void __launch_bounds__(kMaxHoldingThreads) attend_residuals(const __grid_constant__ ResidualArguments op) {
  __shared__ float2 sums[kMaxResiduals][kMaxHoldingThreads / kWarp];  // Of products and of squares, by warp.
  allow_next_kernel();
  const HeldFloats query = HeldFloats::load(op.query, 0, op.out.width);
  const HeldFloats norm = HeldFloats::load(op.norm, 0, op.out.width);
  wait_for_inputs();

  const int lane = threadIdx.x % kWarp;
  const auto for_each_source = [&](const auto& body) {
    for (int first = 0; first < op.count; first += kSourcesAtOnce) {
      HeldRow<kType> rows[kSourcesAtOnce];
#pragma unroll
      for (int i = 0; i < kSourcesAtOnce; ++i) {
        rows[i] = HeldRow<kType>::load(op.sources[min(first + i, op.count - 1)], blockIdx.x);
      }
#pragma unroll
      for (int i = 0; i < kSourcesAtOnce; ++i) {
        if (first + i < op.count) body(first + i, rows[i]);
      }
    }
  };
  for_each_source([&](int index, const HeldRow<kType>& source) {
    const float2 both{reduce_lanes(source.dot(query), Sum{}), reduce_lanes(source.dot(source), Sum{})};
    if (lane == 0) sums[index][threadIdx.x / kWarp] = both;
  });
  __syncthreads();

  // Lane i of every warp works out the weight of source i.
  float score = -INFINITY;
  if (lane < op.count) {
    float product = 0;
    float squares = 0;
    for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) {
      product += sums[lane][warp].x;
      squares += sums[lane][warp].y;
    }
    score = product * rsqrtf(squares / static_cast<float>(op.out.width) + op.epsilon);
  }
  float weight = expf(score - reduce_lanes(score, Greatest{}));
  weight /= reduce_lanes(weight, Sum{});

  HeldFloats sum{};
  for_each_source(
      [&](int index, const HeldRow<kType>& source) { add_scaled(sum, __shfl_sync(kAllLanes, weight, index), source); });
  store_normed<kType>(sum, norm, op.epsilon, op.out, blockIdx.x);
}

}  // namespace

void launch_gate_streams(const ForwardPass& pass, const Matrix& in, const Matrix& gates, const Matrix& out) {
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, gate_streams<kType>, thread_per_chunk(pass, out), in, gates, out);
  });
}

void launch_match_streams(const ForwardPass& pass, const Matrix& keys, const Matrix& queries, const Matrix& value,
                          const Matrix& out) {
  const LaunchShape shape{dim3(pass.rows(out), out.width / value.width), threads_to_hold(value.width)};
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, match_streams<kType>, shape, keys, queries, value, out);
  });
}

void launch_attend_residuals(const ForwardPass& pass, const ResidualArguments& arguments) {
  static_assert(kMaxResiduals <= kWarp);
  const LaunchShape shape{dim3(pass.rows(arguments.out)), threads_to_hold(arguments.out.width)};
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, attend_residuals<kType>, shape, arguments);
  });
}

}  // namespace quire::cuda
