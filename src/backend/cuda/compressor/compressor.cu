#include "backend/cuda/compressor/compressor.h"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/sparse/entries.cuh"

// A token has a block for each Compress, with a thread for each column, and a warp for each head of each RotateHeads.
namespace quire::cuda {
namespace {

constexpr int kThreads = kMaxEntrySize;
constexpr int kWarps = kThreads / kWarp;
constexpr int kLaneChunks = kMaxEntrySize / (kWarp * kChunk);

// Entries on their way to a cache. A Compress uses the first, and each RotateHeads its own.
alignas(Floats) __shared__ float staged_entries[CompressorWork::kMostOfAKind][kMaxEntrySize];

__device__ __forceinline__ int page_at(const CacheLayout& cache, const BatchTokens& batch, const BatchSequence& run,
                                       int position) {
  return batch.pages[run.page_table(cache.group) + position / kPageTokens];
}

// One column of a sequence's entries. Threads past an entry's end hold zeros.
class Pooler {
 public:
  __device__ __forceinline__ Pooler(const CompressArguments& op, const BatchTokens& batch, const BatchSequence& run)
      : op_(op), batch_(batch), run_(run), column_(static_cast<int>(threadIdx.x)), exists_(column_ < op.size) {}

  // What a run's first token reads besides its inputs has left L2 since the last step, and much of it is found
  // only through another load.
  __device__ __forceinline__ void prefetch() const {
    if (!exists_) return;
    const int position = run_.first_position;
    for (int part = 0; part < op_.spans.series; ++part) {
      if (position > 0) prefetch_to_l2(in_state(run_.old_state, part));
      const int column = part * op_.size + column_;
      if (op_.bias != nullptr) prefetch_to_l2(op_.bias + position % op_.spans.stride * op_.values.width + column);
    }
    if ((position + 1) % op_.spans.stride != 0) return;
    if (op_.norm != nullptr) prefetch_to_l2(op_.norm + column_);
    if (column_ < op_.pairs) prefetch_to_l2(op_.frequencies + column_);
  }

  __device__ __forceinline__ void save(int entry, int end) const {
    if (exists_) *in_state(run_.new_state, entry) = pool(entry, end);
  }

  __device__ __forceinline__ void finish(int entry) const {
    const int last = op_.spans.end_of(entry) - 1;
    float number = exists_ ? pool(entry, last + 1).mean() : 0.0F;
    if (op_.norm != nullptr) {
      const float scale = rsqrtf(reduce_block(number * number, Sum{}) / static_cast<float>(op_.size) + op_.epsilon);
      number = exists_ ? number * scale * op_.norm[column_] : 0.0F;
    }
    const float partner = __shfl_xor_sync(kAllLanes, number, 1);
    if (const int turned = column_ - (op_.size - 2 * op_.pairs); exists_ && turned >= 0) {
      const Rotation rotation = portable_rotation(entry * op_.spans.stride, op_.frequencies[turned / 2]);
      const float crossed = partner * (rotation.sine * op_.rotation_scale);
      number = fmaf(number, rotation.cosine * op_.rotation_scale, turned % 2 == 0 ? -crossed : crossed);
    }
    write_out(row_of(last), number);
    if (op_.cache.pages != nullptr) write_cache(last, number);
  }

  __device__ __forceinline__ void write_out(int row, float number) const {
    if (column_ >= op_.out.width) return;
    with_type<DType::f32, DType::f16, DType::bf16>(op_.out.type, [&]<DType kType>(TypeTag<kType>) {
      element<kType>(op_.out, row, column_) = narrow_one<kType>(number);
    });
  }

 private:
  __device__ __forceinline__ int row_of(int position) const {
    return run_.first_token + position - run_.first_position;
  }

  __device__ __forceinline__ RunningMean* in_state(int state, int entry) const {
    return reinterpret_cast<RunningMean*>(op_.state.find(batch_, state, entry % op_.spans.series)) + column_;
  }

  // The loads of several tokens are in flight together.
  __device__ __forceinline__ RunningMean pool(int entry, int end) const {
    constexpr int kAhead = 4;
    const int start = op_.spans.start_of(entry);
    RunningMean mean;
    if (start < run_.first_position) mean = *in_state(run_.old_state, entry);
    for (int first = max(start, run_.first_position); first < end; first += kAhead) {
      float scores[kAhead];
      float values[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const int position = min(first + i, end - 1);
        const int column = op_.spans.part_for(entry, position) * op_.size + column_;
        values[i] = load_float(op_.values, row_of(position), column);
        scores[i] = (op_.gates.width == 0 ? 0.0F : load_float(op_.gates, row_of(position), column)) +
                    (op_.bias == nullptr ? 0.0F : op_.bias[position % op_.spans.stride * op_.values.width + column]);
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + i < end) mean.add(scores[i], values[i]);
      }
    }
    return mean;
  }

  __device__ __forceinline__ void write_cache(int position, float number) const {
    float* staged = staged_entries[0];
    staged[column_] = number;
    __syncthreads();
    if (column_ < kWarp) {
      store_entry(op_.cache, page_at(op_.cache, batch_, run_, position), position, [&](int i) { return staged[i]; });
    }
    __syncthreads();
  }

  const CompressArguments& op_;
  const BatchTokens& batch_;
  const BatchSequence& run_;
  int column_;
  bool exists_;
};

__device__ __forceinline__ void compress(const CompressArguments& op, const BatchTokens& batch) {
  const int sequence = batch.sequence_of[blockIdx.x];
  if (sequence < 0) return wait_for_inputs();
  const int position = batch.positions[blockIdx.x];
  const BatchSequence run = batch.sequences[sequence];
  const Pooler pooler(op, batch, run);
  if (position == run.first_position) pooler.prefetch();
  wait_for_inputs();
  if ((position + 1) % op.spans.stride != 0) pooler.write_out(blockIdx.x, 0);
  op.spans.share_out(
      run, position, [&](int entry) { pooler.finish(entry); }, [&](int entry, int end) { pooler.save(entry, end); });
}

// A lane's part of a head. Columns past the head's end hold zeros.
struct HeadPart {
  float at[kLaneChunks][kChunk];

  static __device__ __forceinline__ int column(int chunk) {
    return (chunk * kWarp + static_cast<int>(threadIdx.x) % kWarp) * kChunk;
  }

  template <DType kType>
  __device__ __forceinline__ void load(const void* base, size_t first, int size) {
    Chunk<kType> chunks[kLaneChunks];
#pragma unroll
    for (int c = 0; c < kLaneChunks; ++c) chunks[c] = Chunk<kType>::load(base, first + column(c), size - column(c));
    for_each([&](float& number, int c, int i) { number = chunks[c][i]; });
  }

  template <DType kType>
  __device__ __forceinline__ void store(void* base, size_t first, int size) const {
#pragma unroll
    for (int c = 0; c < kLaneChunks; ++c) {
      Chunk<kType>::of([&](int i) { return at[c][i]; }).store(base, first + column(c), size - column(c));
    }
  }

  template <typename Body>
  __device__ __forceinline__ void for_each(const Body& body) {
#pragma unroll
    for (int i = 0; i < kLaneChunks * kChunk; ++i) body(at[i / kChunk][i % kChunk], i / kChunk, i % kChunk);
  }

  __device__ __forceinline__ void normalise(int size, float epsilon) {
    float sum = 0;
    for_each([&](float number, int /*c*/, int /*i*/) { sum = fmaf(number, number, sum); });
    const float scale = rsqrtf(reduce_lanes(sum, Sum{}) / static_cast<float>(size) + epsilon);
    for_each([&](float& number, int /*c*/, int /*i*/) { number *= scale; });
  }

  __device__ __forceinline__ void turn(const RotateArguments& op) {
    const int pairs = op.rotations.width / 2;
    const float* rotations = op.rotations.row(blockIdx.x);
#pragma unroll
    for (int i = 0; i < kLaneChunks * kChunk; i += 2) {
      const int pair = (column(i / kChunk) + i % kChunk) / 2 - (op.size / 2 - pairs);
      if (pair < 0 || pair >= pairs) continue;
      float& first = at[i / kChunk][i % kChunk];
      float& second = at[i / kChunk][i % kChunk + 1];
      const float cosine = rotations[pair];
      const float sine = op.direction * rotations[pairs + pair];
      const float turned = fmaf(first, cosine, -second * sine);
      second = fmaf(second, cosine, first * sine);
      first = turned;
    }
  }
};

template <DType kType>
__device__ __forceinline__ void rotate_key(const RotateArguments& op, const BatchTokens& batch, float* staged) {
  const int sequence = batch.sequence_of[blockIdx.x];
  if (sequence < 0) return wait_for_inputs();
  const int position = batch.positions[blockIdx.x];
  const int page = page_at(op.cache, batch, batch.sequences[sequence], position);
  HeadPart weights;
  weights.load<DType::f32>(op.key_norm, 0, op.size);
  wait_for_inputs();

  HeadPart key;
  key.load<kType>(op.key.data, size_t{blockIdx.x} * op.key.stride, op.size);
  key.normalise(op.size, op.epsilon);
  key.for_each([&](float& number, int c, int i) { number *= weights.at[c][i]; });
  key.turn(op);
  key.store<DType::f32>(staged, 0, kMaxEntrySize);
  __syncwarp();
  store_entry(op.cache, page, position, [&](int i) { return staged[i]; });
}

// The key counts as the last head.
constexpr int warps_of(const RotateArguments& op) { return op.heads + (op.key.width > 0 ? 1 : 0); }

template <DType kType>
__device__ __forceinline__ void rotate(const RotateArguments& op, const BatchTokens& batch, int head, float* staged) {
  if (head >= warps_of(op)) return wait_for_inputs();
  if (head == op.heads) return rotate_key<kType>(op, batch, staged);
  wait_for_inputs();
  HeadPart part;
  part.load<kType>(op.in.data, size_t{blockIdx.x} * op.in.stride + head * op.size, op.size);
  if (op.normalises) part.normalise(op.size, op.epsilon);
  part.turn(op);
  part.store<kType>(op.out.data, size_t{blockIdx.x} * op.out.stride + head * op.size, op.size);
}

template <DType kType>
__global__ void __launch_bounds__(kThreads, 2)
    compress_and_rotate(const __grid_constant__ CompressorWork work, const __grid_constant__ BatchTokens batch) {
  allow_next_kernel();
  const int block = static_cast<int>(blockIdx.y);
  if (block < work.compressions) return compress(work.compress[block], batch);
  const int warp = (block - work.compressions) * kWarps + static_cast<int>(threadIdx.x) / kWarp;
  const int index = warp < warps_of(work.rotate[0]) ? 0 : 1;
  rotate<kType>(work.rotate[index], batch, warp - index * warps_of(work.rotate[0]), staged_entries[index]);
}

}  // namespace

void launch_compressor(const ForwardPass& pass, const CompressorWork& work) {
  static_assert(CompressorWork::kMostOfAKind == 2);
  const int warps = warps_of(work.rotate[0]) + warps_of(work.rotate[1]);
  const dim3 grid(pass.rows(work.rotate[0].out), work.compressions + (warps + kWarps - 1) / kWarps);
  with_activation_type(work.rotate[0].out.type, [&]<DType kType>(TypeTag<kType>) {
    // The product or attention that follows can start beside it only where shared memory need not grow.
    check(cudaFuncSetAttribute(compress_and_rotate<kType>, cudaFuncAttributePreferredSharedMemoryCarveout,
                               cudaSharedmemCarveoutMaxShared),
          "raising a kernel's shared memory");
    launch(pass.queue, compress_and_rotate<kType>, {grid, kThreads}, work, pass.batch);
  });
}

}  // namespace quire::cuda
