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

// A thread's candidates. Warps have equal runs of the slice, so a short slice is few instructions for each. An order of
// 0 stands for no candidate.
struct Slice {
  int size;
  int own;
  int first_place;
  uint32_t orders[kOwn];

  __device__ __forceinline__ explicit Slice(int candidates)
      : size(candidates),
        own(static_cast<int>((candidates + blockDim.x - 1) / blockDim.x)),
        first_place(static_cast<int>(threadIdx.x / kWarp * kWarp * own + threadIdx.x % kWarp)) {}

  __device__ __forceinline__ int place(int i) const { return first_place + i * kWarp; }
  __device__ __forceinline__ bool has(int i) const { return i < own && place(i) < size; }

  // Every thread of the block makes as many calls.
  template <typename Body>
  __device__ __forceinline__ void for_each(const Body& body) const {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (i >= own) return;
      body(i);
    }
  }

  // Each of a row's `all` candidates has `fold` of its `pieces` scores, or the last has fewer.
  __device__ __forceinline__ void load_scores(const Candidates& candidates, const float* scores, int fold, int pieces,
                                              int first, int all) {
    float greatest[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) greatest[i] = has(i) ? scores[(first + place(i)) * fold] : 0;
#pragma unroll 1
    for (int next = 1; next < fold; ++next) {
      for_each([&](int i) {
        if (has(i)) greatest[i] = fmaxf(greatest[i], scores[min((first + place(i)) * fold + next, pieces - 1)]);
      });
    }
    for_each(
        [&](int i) { orders[i] = has(i) ? candidates.order(__float_as_uint(greatest[i]), first + place(i), all) : 0; });
  }

  __device__ __forceinline__ void load_survivors(const Survivor* from) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) orders[i] = has(i) ? from[place(i)].order : 0;
  }
};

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

// One warp finds the bin that holds the last of `sought.ties` candidates, and adds it to the order at `shift`. Bins lie
// greatest first. Where the whole bin is kept, no ties remain and the threshold is final.
__device__ __forceinline__ void narrow_threshold(const int* histogram, Threshold sought, int shift, Threshold& found) {
  const int first_bin = static_cast<int>(threadIdx.x) * kLaneBins;
  const int4 upper = *reinterpret_cast<const int4*>(histogram + first_bin);
  const int4 lower = *reinterpret_cast<const int4*>(histogram + first_bin + 4);
  const int counts[kLaneBins] = {upper.x, upper.y, upper.z, upper.w, lower.x, lower.y, lower.z, lower.w};
  int sum = 0;
#pragma unroll
  for (const int count : counts) sum += count;
  int wanted = sought.ties - sum_of_earlier_lanes(sum);
#pragma unroll
  for (int i = 0; i < kLaneBins; wanted -= counts[i++]) {
    if (wanted <= 0 || wanted > counts[i]) continue;
    const uint32_t order = sought.order | static_cast<uint32_t>(kBins - 1 - first_bin - i) << shift;
    found = wanted == counts[i] ? Threshold{max(order, 1U) - 1, 0} : Threshold{order, wanted};
  }
}

// The slice has at least `kept` candidates, which is positive.
__device__ __forceinline__ Threshold find_threshold(const Slice& slice, int kept) {
  __shared__ __align__(16) int histograms[kBytes][kBins];
  __shared__ Threshold narrowed;
  for (unsigned i = threadIdx.x; i < kBytes * kBins; i += blockDim.x) histograms[i / kBins][i % kBins] = 0;
  __syncthreads();
  Threshold found{0, kept};
#pragma unroll 1
  for (int byte = 0; byte < kBytes && found.ties > 0; ++byte) {
    const int shift = 24 - 8 * byte;
    slice.for_each([&](int i) {
      const uint32_t bin = (slice.orders[i] ^ found.order) >> shift;
      if (slice.orders[i] != 0 && bin < kBins) atomicAdd(&histograms[byte][kBins - 1 - bin], 1);
    });
    __syncthreads();
    if (threadIdx.x < kWarp) narrow_threshold(histograms[byte], found, shift, narrowed);
    __syncthreads();
    found = narrowed;
  }
  return found;
}

// Calls write(its place among those kept, i) for each of the thread's candidates that is kept.
template <typename Write>
__device__ __forceinline__ void keep_best(const Slice& slice, int kept, const Write& write) {
  // A tally has the count of greater orders in its low half, and of ties in its high one.
  constexpr int kTie = 1 << 16;
  __shared__ int of_warp[kWarp];
  const Threshold least = find_threshold(slice, kept);
  const unsigned warp = threadIdx.x / kWarp;
  const unsigned lane = threadIdx.x % kWarp;
  int tally = 0;
  slice.for_each([&](int i) {
    tally += slice.orders[i] > least.order ? 1 : slice.orders[i] == least.order ? kTie : 0;
  });
  tally = reduce_lanes(tally, Sum{});
  if (lane == 0) of_warp[warp] = tally;
  __syncthreads();
  tally = reduce_lanes(lane < warp ? of_warp[lane] : 0, Sum{});
  const unsigned earlier = (1U << lane) - 1;
  int next = tally % kTie + min(tally / kTie, least.ties);
  int ties = least.ties - tally / kTie;  // Still to be kept. It is the same in every lane.
  slice.for_each([&](int i) {
    bool is_kept = slice.orders[i] > least.order;
    if (ties > 0) {
      const unsigned equal = __ballot_sync(kAllLanes, slice.orders[i] == least.order);
      is_kept |= slice.orders[i] == least.order && __popc(equal & earlier) < ties;
      ties -= __popc(equal);
    }
    const unsigned all_kept = __ballot_sync(kAllLanes, is_kept);
    if (is_kept) write(next + __popc(all_kept & earlier), i);
    next += __popc(all_kept);
  });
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
  const int slices = op.slices_of(all);
  const int fold = op.candidates.run / op.piece;
  const int pieces = op.pieces_at(position);
  wait_for_inputs();
  if (is_finished) return;
  if (round == 0 && all <= count) {
    if (blockIdx.y > 0) return;
    for (int i = threadIdx.x; i < count; i += blockDim.x) out[i] = i < all ? static_cast<float>(i) : -1.0F;
    return;
  }

  const int side = round % 2;
  const Survivor* from = part.survivors[1 - side] + row * part.survivor_pitches[1 - side];
  for (int index = blockIdx.y; index < slices; index += gridDim.y) {
    const int first = index * op.slice();
    Slice slice(min(op.slice(), all - first));
    if (round == 0) {
      slice.load_scores(op.candidates, part.scores + row * part.score_pitch, fold, pieces, first, all);
    } else {
      slice.load_survivors(from + first);
    }
    Survivor* to = part.survivors[side] + row * part.survivor_pitches[side] + index * count;
    keep_best(slice, min(count, slice.size), [&](int place, int i) {
      const int candidate = round == 0 ? first + slice.place(i) : from[first + slice.place(i)].index;
      if (slices == 1) {
        out[place] = static_cast<float>(candidate);
      } else {
        to[place] = {slice.orders[i], candidate};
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
