#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/grouped/pairs.cuh"
#include "backend/cuda/rows/norm.cuh"

// What comes before and after the products.
namespace quire::cuda::grouped {
namespace {

constexpr int kMaxSortThreads = 1024;
constexpr int kThreads = 64;

// Block m counts every matrix's pairs, which tells it where its own go. Each warp takes one run of the pairs.
__global__ void __launch_bounds__(kMaxSortThreads) sort_pairs(const __grid_constant__ Grouping grouping) {
  extern __shared__ int counts[];
  __shared__ int found_by[kWarp];
  const int own = blockIdx.x;
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int pairs = grouping.tokens * grouping.slots;
  const int run = gemm::divide_up(pairs, blockDim.x) * kWarp;
  const auto for_each_pair = [&](auto visit) {
    constexpr int kInFlight = 8;
    const int end = min(pairs, (warp + 1) * run);
    // Dividing each pair's number would take most of the time.
    int token = (warp * run + lane) / grouping.slots;
    int slot = (warp * run + lane) % grouping.slots;
    for (int first = warp * run; first < end; first += kInFlight * kWarp) {
      int matrices[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        matrices[i] = routed_matrix(grouping, min(token, grouping.tokens - 1), slot);
        slot += kWarp % grouping.slots;
        token += kWarp / grouping.slots + (slot >= grouping.slots ? 1 : 0);
        slot -= slot >= grouping.slots ? grouping.slots : 0;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int pair = first + i * kWarp + lane;
        visit(pair, pair < end ? matrices[i] : grouping.matrices);
      }
    }
  };
  allow_next_kernel();
  for (int matrix = threadIdx.x; matrix < own; matrix += blockDim.x) counts[matrix] = 0;
  __syncthreads();
  wait_for_inputs();
  if (own == 0 && threadIdx.x < Grouping::kCounters) grouping.counters[threadIdx.x] = 0;

  int found = 0;
  for_each_pair([&](int /*pair*/, int matrix) {
    if (matrix < own) atomicAdd(&counts[matrix], 1);
    found += matrix == own;
  });
  found = reduce_lanes(found, Sum{});
  if (lane == 0) found_by[warp] = found;
  __syncthreads();

  // Every warp works these out for itself.
  int first_pair = 0;
  int first_group = 0;
  for (int matrix = lane; matrix < own; matrix += kWarp) {
    first_pair += counts[matrix];
    first_group += gemm::divide_up(counts[matrix], grouping.group_size);
  }
  first_pair = reduce_lanes(first_pair, Sum{});
  first_group = reduce_lanes(first_group, Sum{});
  const int count = reduce_lanes(lane < blockDim.x / kWarp ? found_by[lane] : 0, Sum{});
  int next = first_pair + reduce_lanes(lane < warp ? found_by[lane] : 0, Sum{});

  const bool is_last = own == grouping.matrices - 1;
  const int groups = is_last ? grouping.group_bound() - first_group : gemm::divide_up(count, grouping.group_size);
  for (int group = threadIdx.x; group < groups; group += blockDim.x) {
    const int before = min(group * grouping.group_size, count);
    grouping.groups[first_group + group] = {own, first_pair + before, min(count - before, grouping.group_size)};
  }
  if (found == 0) return;
  for_each_pair([&](int pair, int matrix) {
    const unsigned matches = __ballot_sync(kAllLanes, matrix == own);
    if (matrix == own) grouping.pairs[next + __popc(matches & ((1U << lane) - 1))] = pair;
    next += __popc(matches);
  });
}

template <typename Bits>
__global__ void gather_pairs(const __grid_constant__ Grouping grouping, PairRows from, const int32_t* orders,
                             PairRows to) {
  allow_next_kernel();
  wait_for_inputs();
  if (matrix_of(grouping, blockIdx.x) == grouping.matrices) return;
  const int width = to.rows.width;
  const Bits* source = static_cast<const Bits*>(from.rows.data) + start_of(from, grouping, blockIdx.x);
  Bits* target = static_cast<Bits*>(to.rows.data) + start_of(to, grouping, blockIdx.x);
  const int32_t* order = orders == nullptr ? nullptr : orders + matrix_of(grouping, blockIdx.x) * width;
#pragma unroll 4
  for (int column = threadIdx.x; column < width; column += blockDim.x) {
    target[column] = source[order == nullptr ? column : order[column]];
  }
}

// The weighted sums of the block's token, in the chunks that start at column_of(0) and so on.
template <DType kType, int kCount>
__device__ __forceinline__ void sum_chunks(const Grouping& grouping, const PairRows& from, bool weighs, auto column_of,
                                           Chunk<kType> (&results)[kCount]) {
  constexpr int kInFlight = 8;
  const auto* terms = static_cast<const Stored<kType>*>(from.rows.data) + size_t{blockIdx.x} * from.rows.stride;
  const auto* weights = &element<DType::f32>(grouping.routes, blockIdx.x, grouping.slots);
  float sums[kCount][kChunk] = {};
  for (int first = 0; first < grouping.slots; first += kInFlight) {
    Chunk<kType> chunks[kInFlight][kCount];
    float factors[kInFlight];
    bool counts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int slot = min(first + i, grouping.slots - 1);
#pragma unroll
      for (int c = 0; c < kCount; ++c) {
        const int column = column_of(c) < from.rows.width ? column_of(c) : 0;
        chunks[i][c] = *reinterpret_cast<const Chunk<kType>*>(terms + slot * from.step + column);
      }
      factors[i] = weighs ? __uint_as_float(weights[slot]) : 1.0F;
      counts[i] = first + i < grouping.slots && routed_matrix(grouping, blockIdx.x, slot) < grouping.matrices;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
      for (int at = 0; at < kCount * kChunk; ++at) {
        float& sum = sums[at / kChunk][at % kChunk];
        sum = counts[i] ? fmaf(factors[i], chunks[i][at / kChunk][at % kChunk], sum) : sum;
      }
    }
  }
#pragma unroll
  for (int c = 0; c < kCount; ++c) results[c] = Chunk<kType>::of([&](int i) { return sums[c][i]; });
}

template <DType kType>
__global__ void sum_pairs(const __grid_constant__ Grouping grouping, PairRows from, bool weighs, Matrix out) {
  allow_next_kernel();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunk;
  wait_for_inputs();
  if (column >= out.width) return;
  Chunk<kType> sums[1];
  sum_chunks(grouping, from, weighs, [column](int) { return column; }, sums);
  store(out, blockIdx.x, column, sums[0]);
}

template <DType kType>
__global__ void __launch_bounds__(norm_threads(kMaxSumNormWidth))
    sum_and_norm(const __grid_constant__ Grouping grouping, PairRows from, bool weighs,
                 const __grid_constant__ SumAndNorm after) {
  allow_next_kernel();
  const NormArguments& op = after.norm;
  const RowNorm<kType> norm(op, blockIdx.x);
  wait_for_inputs();
  Chunk<kType> values[kNormChunks];
  Chunk<kType> sums[kNormChunks];
  norm.read(op.in, values);
  sum_chunks(grouping, from, weighs, [](int c) { return RowNorm<kType>::column(c); }, sums);
  if (after.shared.data != nullptr) {
    Chunk<kType> shared[kNormChunks];
    norm.read(after.shared, shared);
    norm.write(after.routed, sums);
    norm.add(sums, shared);
  }
  norm.write(op.addend, sums);
  norm.add(values, sums);
  norm.write(op.sum, values);
  norm.normalise(values);
  norm.write(op.out, values);
}

}  // namespace

void launch_sort(const Queue& queue, const Grouping& grouping) {
  const int threads = grouping.tokens * grouping.slots <= 1024 ? 128 : kMaxSortThreads;
  launch(queue, sort_pairs, {dim3(grouping.matrices), dim3(threads), sizeof(int) * grouping.matrices}, grouping);
}

void launch_gather(const Queue& queue, const Grouping& grouping, const PairRows& from, const int32_t* orders,
                   const PairRows& to) {
  launch(queue, to.rows.type == DType::f32 ? gather_pairs<uint32_t> : gather_pairs<uint16_t>,
         {dim3(grouping.tokens * grouping.slots), 256}, grouping, from, orders, to);
}

void launch_sum(const Queue& queue, const Grouping& grouping, const PairRows& from, bool weighs, const Matrix& out) {
  const dim3 grid(grouping.tokens, gemm::divide_up(out.width, kThreads * kChunk));
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(queue, sum_pairs<kType>, {grid, kThreads}, grouping, from, weighs, out);
  });
}

void launch_sum_and_norm(const Queue& queue, const Grouping& grouping, const PairRows& from, bool weighs,
                         const SumAndNorm& after) {
  const NormArguments& norm = after.norm;
  launch(queue, norm.out.type == DType::f16 ? sum_and_norm<DType::f16> : sum_and_norm<DType::bf16>,
         {dim3(grouping.tokens), dim3(norm_threads(norm.width))}, grouping, from, weighs, after);
}

}  // namespace quire::cuda::grouped
