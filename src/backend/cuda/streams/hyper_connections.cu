#include <algorithm>

#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/streams/held_row.cuh"
#include "runtime/stream_math.h"

// Between two blocks of a model there are two launches. The first goes by slices of columns, so that even one token's
// projection is read by many multiprocessors, and before the block's output has arrived. The second goes by rows.
namespace quire::cuda {
namespace {

constexpr int kSliceThreads = 256;
constexpr int kSliceTeam = kSliceColumns / kChunk;  // The threads that write one row's slice.
constexpr int kSliceRows = kSliceThreads / kSliceTeam;
constexpr int kWarpProducts = kMaxStreamWeights / (kSliceThreads / kWarp);
constexpr int kTilesPerBlock = 8;  // In a large batch, so that the projection is loaded less often.
constexpr int kSlicesAtOnce = 32;  // Their sums' loads are in flight together.
static_assert(kSliceColumns == 4 * kWarp && kWarpProducts * (kSliceThreads / kWarp) == kMaxStreamWeights);
static_assert(kMaxStreamWeights < kSliceSums && kSliceSums == kWarp && kSliceRows % 4 == 0);

__device__ __forceinline__ Matrix stream_of(const StreamArguments& op, const Matrix& streams, int index) {
  return run_of(streams, index, op.size, index < op.streams ? op.size : 0);
}

// One chunk of each stream as it is after the write, if there is one. Streams and columns that do not exist are zero.
template <DType kType>
__device__ __forceinline__ void current_chunks(const StreamArguments& op, int row, int column,
                                               Chunk<kType> (&chunks)[kMaxStreams]) {
  const bool writes = op.earlier.data != nullptr;
  Chunk<kType> earlier[kMaxStreams];
#pragma unroll
  for (int i = 0; i < kMaxStreams; ++i) {
    chunks[i] = earlier[i] = load<kType>(stream_of(op, writes ? op.earlier : op.current, i), row, column);
  }
  if (!writes) return;
  const Chunk<kType> added = load<kType>(op.added, row, column);
  const int n = op.streams;
  if (op.gates.data != nullptr) {
#pragma unroll
    for (int j = 0; j < kMaxStreams; ++j) {
      const float gate = j < n ? 2 * portable_sigmoid(widen_one<kType>(element<kType>(op.gates, row, j))) : 0.0F;
      if (j < n) chunks[j] = Chunk<kType>::of([&](int c) { return fmaf(gate, added[c], earlier[j][c]); });
    }
  } else {
    const float* weights = op.earlier_weights.row(row) + n;
    float shares[kMaxStreams + 1][kMaxStreams];  // Of what is added, and then of each stream.
#pragma unroll
    for (int i = 0; i <= kMaxStreams; ++i) {
#pragma unroll
      for (int j = 0; j < kMaxStreams; ++j) shares[i][j] = i <= n && j < n ? weights[i * n + j] : 0.0F;
    }
#pragma unroll
    for (int j = 0; j < kMaxStreams; ++j) {
      if (j >= n) continue;
      chunks[j] = Chunk<kType>::of([&](int c) {
        float sum = shares[0][j] * added[c];
#pragma unroll
        for (int i = 0; i < kMaxStreams; ++i) sum = fmaf(shares[i + 1][j], earlier[i][c], sum);
        return sum;
      });
    }
  }
#pragma unroll
  for (int j = 0; j < kMaxStreams; ++j) store(stream_of(op, op.current, j), row, column, chunks[j]);
}

// Lane i gets the warp's sum of parts[i % 4], with the bits of reduce_lanes() in 6 shuffles rather than 20.
__device__ __forceinline__ float sum_four_over_warp(const float (&parts)[4]) {
  const auto trade = [](float low, float high, int distance) {
    const bool keeps_high = (threadIdx.x & distance) != 0;
    return (keeps_high ? high : low) + __shfl_xor_sync(kAllLanes, keeps_high ? low : high, distance);
  };
  const float low = trade(parts[0], parts[1], 1);
  const float high = trade(parts[2], parts[3], 1);
  float sum = trade(low, high, 2);
#pragma unroll
  for (int distance = 4; distance < kWarp; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  return sum;
}

// Behind a matrix product only the first few blocks find room to start early, so they fetch for all.
__device__ __forceinline__ void prefetch_projection([[maybe_unused]] const float* projection) {
#if __CUDA_ARCH__ >= 900
  if (gridDim.y > 1 || blockIdx.x >= kMaxStreams || threadIdx.x >= kMaxStreamWeights) return;
  const unsigned floats = gridDim.x * kSliceColumns;
  const float* run = projection + (threadIdx.x * kMaxStreams + blockIdx.x) * floats;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(run), "r"(4 * floats));
#endif
}

// A block takes one slice of some tiles of rows. Teams write a tile and leave it in shared memory, and each warp then
// multiplies all of it by its own rows of the projection.
template <DType kType>
__global__ void __launch_bounds__(kSliceThreads, kType == DType::f32 ? 1 : 2)
    write_and_project(const __grid_constant__ StreamArguments op, int rows) {
  __shared__ Floats tile[kSliceRows][kMaxStreams][kSliceTeam];
  allow_next_kernel();
  const int slice = blockIdx.x;
  const int slices = gridDim.x;
  const int lane = threadIdx.x % kWarp;
  const int first_product = threadIdx.x / kWarp * kWarpProducts;
  const bool projects = op.projection != nullptr;
  float4 projection[kWarpProducts][kMaxStreams] = {};
  if (projects) {
    prefetch_projection(op.projection);
#pragma unroll
    for (int p = 0; p < kWarpProducts; ++p) {
#pragma unroll
      for (int s = 0; s < kMaxStreams; ++s) {
        const int run = ((first_product + p) * kMaxStreams + s) * slices + slice;
        projection[p][s] = reinterpret_cast<const float4*>(op.projection)[run * kWarp + lane];
      }
    }
  }
  wait_for_inputs();

  const auto sums_of = [&](int row) { return op.sums + (static_cast<size_t>(row) * slices + slice) * kSliceSums; };
  const int team = threadIdx.x / kSliceTeam;
  const int member = threadIdx.x % kSliceTeam;
  for (int first_row = blockIdx.y * kSliceRows; first_row < rows; first_row += gridDim.y * kSliceRows) {
    const int own_row = first_row + team;
    Chunk<kType> chunks[kMaxStreams] = {};
    if (own_row < rows) current_chunks(op, own_row, slice * kSliceColumns + member * kChunk, chunks);
    if (!projects) continue;

    float squares = 0;
#pragma unroll
    for (int s = 0; s < kMaxStreams; ++s) {
      tile[team][s][member] = Floats::of([&](int c) { return chunks[s][c]; });
#pragma unroll
      for (int c = 0; c < kChunk; ++c) squares = fmaf(chunks[s][c], chunks[s][c], squares);
    }
    squares = reduce_lanes<kSliceTeam>(squares, Sum{});
    if (own_row < rows && member == 0) sums_of(own_row)[kMaxStreamWeights] = squares;
    __syncthreads();

    const int count = min(kSliceRows, rows - first_row);
#pragma unroll 1
    for (int first = 0; first < count; first += 4) {
      float products[kWarpProducts][4] = {};
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        if (first + r == count) break;
#pragma unroll
        for (int s = 0; s < kMaxStreams; ++s) {
          const uint32_t* words = tile[first + r][s][lane / 2].words + lane % 2 * 4;
          const uint4 x = *reinterpret_cast<const uint4*>(words);
#pragma unroll
          for (int p = 0; p < kWarpProducts; ++p) {
            const float4 w = projection[p][s];
            float& sum = products[p][r];
            sum = fmaf(w.y, __uint_as_float(x.y), fmaf(w.x, __uint_as_float(x.x), sum));
            sum = fmaf(w.w, __uint_as_float(x.w), fmaf(w.z, __uint_as_float(x.z), sum));
          }
        }
      }
#pragma unroll
      for (int p = 0; p < kWarpProducts; ++p) {
        const float product = sum_four_over_warp(products[p]);
        if (lane < min(4, count - first)) sums_of(first_row + first + lane)[first_product + p] = product;
      }
    }
    __syncthreads();
  }
}

// Lane i of a warp gets logit i of the row, given that logit's scale and bias.
__device__ __forceinline__ float own_logit(const StreamArguments& op, int row, float scale, float bias) {
  const int lane = min(static_cast<int>(threadIdx.x % kWarp), kMaxStreamWeights);
  const float* sums = op.sums + static_cast<size_t>(row) * op.slices() * kSliceSums + lane;
  float sum = 0;
  for (int first = 0; first < op.slices(); first += kSlicesAtOnce) {
    float parts[kSlicesAtOnce];
#pragma unroll
    for (int i = 0; i < kSlicesAtOnce; ++i) parts[i] = first + i < op.slices() ? sums[(first + i) * kSliceSums] : 0.0F;
#pragma unroll
    for (const float part : parts) sum += part;
  }
  const float squares = __shfl_sync(kAllLanes, sum, kMaxStreamWeights);
  return fmaf(sum * rsqrtf(squares / static_cast<float>(op.current.width) + op.norm_epsilon), scale, bias);
}

// `start` and the numbers of the four lanes that lie kStep apart. The shuffles do not wait for one another.
template <int kStep, typename Combine>
__device__ __forceinline__ float reduce_line(float own, float start, Combine combine) {
  const auto other = [&](int i) { return __shfl_xor_sync(kAllLanes, own, i * kStep); };
  return combine(combine(combine(own, start), other(1)), combine(other(2), other(3)));
}

// One warp calls this. The matrix is that of balance_streams(), with entry (i, j) in lanes 4i + j and 16 more.
__device__ __forceinline__ void store_weights(const StreamArguments& op, int row, float logit) {
  static_assert(kMaxStreams == 4);
  const int lane = threadIdx.x;
  const int n = op.streams;
  float* weights = op.weights.row(row);
  const float share = portable_sigmoid(logit);
  if (lane < n) weights[lane] = share + op.epsilon;
  if (op.weights.width == n) return;
  if (lane >= n && lane < 2 * n) weights[lane] = 2 * share;

  const int i = lane / 4 % 4;
  const int j = lane % 4;
  const bool exists = i < n && j < n;
  const int place = 2 * n + i * n + j;
  const float fetched = __shfl_sync(kAllLanes, logit, place);
  const float greatest = reduce_line<1>(exists ? fetched : -INFINITY, -INFINITY, Greatest{});
  float entry = exists ? portable_exp(fetched - greatest) : 0.0F;
  const float scale = reciprocal_of_sum(reduce_line<1>(entry, 0, Sum{}));
  entry = exists ? fmaf(entry, scale, op.epsilon) : 0.0F;
  if (op.iterations > 0) entry *= reciprocal_of_sum(reduce_line<4>(entry, op.epsilon, Sum{}));
#pragma unroll 1
  for (int iteration = 1; iteration < op.iterations; ++iteration) {
    entry *= reciprocal_of_sum(reduce_line<1>(entry, op.epsilon, Sum{}));
    entry *= reciprocal_of_sum(reduce_line<4>(entry, op.epsilon, Sum{}));
  }
  if (exists && lane < 16) weights[place] = entry;
}

// Where there is a projection, a row's first block stores its weights. The other reads the streams meanwhile, and works
// out the weights for that by itself.
template <DType kType>
__global__ void __launch_bounds__(kMaxHoldingThreads) weigh_and_read(const __grid_constant__ StreamArguments op) {
  allow_next_kernel();
  const int row = blockIdx.x;
  const int lane = threadIdx.x % kWarp;
  const bool weighs = op.projection != nullptr;
  const bool has_logit = weighs && lane < op.weights.width;
  const float scale = has_logit ? op.scales[lane] : 0.0F;
  const float bias = has_logit ? op.biases[lane] : 0.0F;
  if (weighs && blockIdx.y == 0) {
    wait_for_inputs();
    if (threadIdx.x < kWarp) store_weights(op, row, own_logit(op, row, scale, bias));
    return;
  }
  const HeldFloats norm = HeldFloats::load(op.norm, 0, op.size);
  wait_for_inputs();

  HeldRow<kType> streams[kMaxStreams];
#pragma unroll
  for (int s = 0; s < kMaxStreams; ++s) streams[s] = HeldRow<kType>::load(stream_of(op, op.current, s), row);
  float weight = 1.0F / static_cast<float>(op.streams);
  if (weighs) {
    weight = portable_sigmoid(own_logit(op, row, scale, bias)) + op.epsilon;
  } else if (op.weights.data != nullptr && lane < op.streams) {
    weight = op.weights.row(row)[lane];
  }
  HeldFloats sum{};
#pragma unroll
  for (int s = 0; s < kMaxStreams; ++s) {
    const float share = __shfl_sync(kAllLanes, weight, s);
    if (s < op.streams) add_scaled(sum, share, streams[s]);
  }
  store_normed<kType>(sum, norm, op.read_epsilon, op.read, row);
}

}  // namespace

void launch_streams(const ForwardPass& pass, const StreamArguments& arguments) {
  const int rows = pass.rows(arguments.current);
  const int weighs = arguments.projection != nullptr ? 1 : 0;
  const int reads = arguments.read.data != nullptr ? 1 : 0;
  const int tiles = (rows + kSliceRows - 1) / kSliceRows;
  with_activation_type(arguments.current.type, [&]<DType kType>(TypeTag<kType>) {
    if (weighs != 0 || arguments.earlier.data != nullptr) {
      const dim3 grid(arguments.slices(), std::max(std::min(tiles, 2 * kTilesPerBlock), tiles / kTilesPerBlock));
      launch(pass.queue, write_and_project<kType>, {grid, kSliceThreads}, arguments, rows);
    }
    if (weighs + reads == 0) return;
    launch(pass.queue, weigh_and_read<kType>, {dim3(rows, weighs + reads), threads_to_hold(arguments.size)}, arguments);
  });
}

}  // namespace quire::cuda
