#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/sparse/choice.h"

// An exact selection: whatever is among a row's best is among its slice's. Candidates stay in the order of their
// indices throughout, which settles ties. A block holds its slice in registers, and finds the least order that it keeps
// a byte at a time.
namespace quire::cuda {
namespace {

constexpr int kOwn = ChoiceArguments::kThreadCandidates;
constexpr int kBins = 256;
constexpr int kLaneBins = kBins / kWarp;
constexpr int kBytes = 4;

// An order of 0 stands for no candidate.
struct Slice {
  Survivor at[kOwn];

  static __device__ __forceinline__ int place(int i) {
    return (static_cast<int>(threadIdx.x) / kWarp * kOwn + i) * kWarp + static_cast<int>(threadIdx.x) % kWarp;
  }
};

__device__ __forceinline__ Slice load_scores(const ChoiceArguments& op, const float* scores, int position, int first,
                                             int size) {
  const int fold = op.candidates.run / op.piece;
  const int pieces = op.pieces_at(position);
  float greatest[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) greatest[i] = Slice::place(i) < size ? scores[(first + Slice::place(i)) * fold] : 0;
#pragma unroll 1
  for (int next = 1; next < fold; ++next) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (Slice::place(i) >= size) continue;
      greatest[i] = fmaxf(greatest[i], scores[min((first + Slice::place(i)) * fold + next, pieces - 1)]);
    }
  }
  const int all = op.candidates.at(position);
  Slice slice;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const int index = first + Slice::place(i);
    slice.at[i] = {Slice::place(i) < size ? op.candidates.order(__float_as_uint(greatest[i]), index, all) : 0, index};
  }
  return slice;
}

__device__ __forceinline__ Slice load_survivors(const Survivor* from, int size) {
  Slice slice;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) slice.at[i] = Slice::place(i) < size ? from[Slice::place(i)] : Survivor{};
  return slice;
}

__device__ __forceinline__ int sum_of_earlier_lanes(int own) {
  int sum = own;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int other = __shfl_up_sync(kAllLanes, sum, distance);
    if (static_cast<int>(threadIdx.x) % kWarp >= distance) sum += other;
  }
  return sum - own;
}

// All of a greater order are kept, and the first `ties` of this one.
struct Threshold {
  uint32_t order;
  int ties;
};

// The slice has at least `kept` candidates. Each warp reads the histograms for itself, which saves a barrier.
__device__ __forceinline__ Threshold find_threshold(const Slice& slice, int kept) {
  __shared__ int histograms[kBytes][kBins];
  for (unsigned i = threadIdx.x; i < kBytes * kBins; i += blockDim.x) histograms[i / kBins][i % kBins] = 0;
  __syncthreads();
  const int top_bin = kBins - 1 - static_cast<int>(threadIdx.x) % kWarp * kLaneBins;
  Threshold found{0, kept};
#pragma unroll 1
  for (int byte = 0; byte < kBytes; ++byte) {
    const int shift = 24 - 8 * byte;
#pragma unroll
    for (const Survivor& own : slice.at) {
      const uint32_t bin = (own.order ^ found.order) >> shift;
      if (own.order != 0 && bin < kBins) atomicAdd(&histograms[byte][bin], 1);
    }
    __syncthreads();
    int counts[kLaneBins];
    int sum = 0;
#pragma unroll
    for (int i = 0; i < kLaneBins; ++i) sum += counts[i] = histograms[byte][top_bin - i];
    int wanted = found.ties - sum_of_earlier_lanes(sum);
    const int finder = __ffs(static_cast<int>(__ballot_sync(kAllLanes, wanted <= sum))) - 1;
    int passed = 0;
#pragma unroll
    for (int i = 0; i < kLaneBins; ++i) {
      if (passed < i || wanted <= counts[i]) continue;
      wanted -= counts[i];
      ++passed;
    }
    found.order |= static_cast<uint32_t>(__shfl_sync(kAllLanes, top_bin - passed, finder)) << shift;
    found.ties = __shfl_sync(kAllLanes, wanted, finder);
  }
  return found;
}

// Calls write(place, survivor) for each that is kept.
template <typename Write>
__device__ __forceinline__ void keep_best(const Slice& slice, int kept, const Write& write) {
  // A tally has the count of greater orders in its low half, and of ties in its high one.
  constexpr int kTie = 1 << 16;
  __shared__ int of_warp[kWarp];
  const Threshold least = find_threshold(slice, kept);
  const unsigned warp = threadIdx.x / kWarp;
  const unsigned lane = threadIdx.x % kWarp;
  int tally = 0;
#pragma unroll
  for (const Survivor& own : slice.at) tally += own.order > least.order ? 1 : own.order == least.order ? kTie : 0;
  tally = reduce_lanes(tally, Sum{});
  if (lane == 0) of_warp[warp] = tally;
  __syncthreads();
  tally = reduce_lanes(lane < warp ? of_warp[lane] : 0, Sum{});
#pragma unroll
  for (const Survivor& own : slice.at) {
    const unsigned greater = __ballot_sync(kAllLanes, own.order > least.order);
    const unsigned equal = __ballot_sync(kAllLanes, own.order == least.order);
    const unsigned earlier = (1U << lane) - 1;
    const int ties = tally / kTie + __popc(equal & earlier);
    if (own.order > least.order || (own.order == least.order && ties < least.ties)) {
      write(tally % kTie + __popc(greater & earlier) + min(ties, least.ties), own);
    }
    tally += __popc(greater) + __popc(equal) * kTie;
  }
}

// A row is finished by the first round in which it is one slice.
__global__ void __launch_bounds__(1024)
    choose_round(const __grid_constant__ ChoiceArguments op, const __grid_constant__ ChoicePart part, BatchTokens batch,
                 int round) {
  allow_next_kernel();
  const size_t row = blockIdx.x;
  const int token = part.first_token + static_cast<int>(blockIdx.x) / op.choices();
  const int position = batch.positions[token];
  const int count = op.candidates.count;
  float* out = op.out.row(token) + static_cast<int>(blockIdx.x) % op.choices() * count;
  bool is_finished = batch.sequence_of[token] < 0;
  int all = op.candidates.at(position);
  for (int earlier = 0; earlier < round; ++earlier) {
    is_finished |= all <= op.slice();
    all = op.survivors_of(all);
  }
  wait_for_inputs();
  if (is_finished) return;
  if (!op.candidates.need_scores(position)) {
    if (blockIdx.y > 0) return;
    for (int i = threadIdx.x; i < count; i += blockDim.x) out[i] = i < all ? static_cast<float>(i) : -1.0F;
    return;
  }

  const int side = round % 2;
  const Survivor* from = part.survivors[1 - side] + row * part.survivor_pitches[1 - side];
  for (int index = blockIdx.y; index < op.slices_of(all); index += gridDim.y) {
    const int first = index * op.slice();
    const int size = min(op.slice(), all - first);
    const Slice slice = round == 0 ? load_scores(op, part.scores + row * part.score_pitch, position, first, size)
                                   : load_survivors(from + first, size);
    Survivor* to = part.survivors[side] + row * part.survivor_pitches[side] + index * count;
    keep_best(slice, min(count, size), [&](int place, const Survivor& survivor) {
      if (size == all) {
        out[place] = static_cast<float>(survivor.index);
      } else {
        to[place] = survivor;
      }
    });
  }
}

}  // namespace

void launch_rounds(const ForwardPass& pass, const ChoiceArguments& arguments, const ChoicePart& part) {
  const int rows = part.tokens * arguments.choices();
  const int threads = (arguments.slice() + kOwn * kWarp - 1) / (kOwn * kWarp) * kWarp;
  const int most_blocks = std::max(4 * arguments.multiprocessors / rows, 4);
  int all = arguments.candidates.at(part.last_position);
  for (int round = 0;; ++round, all = arguments.survivors_of(all)) {
    const dim3 grid(rows, std::clamp(arguments.slices_of(all), 1, most_blocks));
    launch(pass.queue, choose_round, {grid, dim3(threads)}, arguments, part, pass.batch, round);
    if (all <= arguments.slice()) return;
  }
}

}  // namespace quire::cuda
