#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/kernel.h"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/rows/chunks.cuh"

// The ops of program/ops/frames.h, with their rows of the table.
namespace quire::cuda {
namespace {

// Counting the block's own row, which is all that padding reaches.
__device__ __forceinline__ int rows_in_reach(const BatchTokens& batch, int reach) {
  const int sequence = batch.sequence_of[blockIdx.x];
  return sequence < 0 ? 1 : min(reach, static_cast<int>(blockIdx.x) - batch.sequences[sequence].first_token + 1);
}

__global__ void frame_convolution(BatchTokens batch, int taps, const float* weights, Matrix in, Matrix out) {
  allow_next_kernel();
  const int count = rows_in_reach(batch, taps);
  const int column = chunk_column();
  wait_for_inputs();
  if (column >= out.width) return;
  Floats sums{};
  for (int back = 0; back < count; ++back) {
    const Floats factors = Floats::load(weights, back * out.width + column, out.width - column);
    const Floats numbers = load_floats(in, blockIdx.x - back, column);
    sums = Floats::of([&](int i) { return fmaf(factors[i], numbers[i], sums[i]); });
  }
  store_floats(out, blockIdx.x, column, sums);
}

struct NearArguments {
  int reach;
  float soft_cap;
  const float* distance_keys;
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix out;
};

static_assert(NearAttention::kMostReach <= kWarp);

// A block is one warp, and has one head of one row. Lane d works out the weight of the row d before.
template <DType kType>
__global__ void near_attention(BatchTokens batch, NearArguments op) {
  allow_next_kernel();
  __shared__ float weights[kWarp];
  const int count = rows_in_reach(batch, op.reach);
  const int row = static_cast<int>(blockIdx.x);
  const int lane = static_cast<int>(threadIdx.x);
  const int size = op.out.width / static_cast<int>(gridDim.y);
  const int first = static_cast<int>(blockIdx.y) * size;
  const auto at = [](const Matrix& matrix, int own_row, int column) {
    return widen_one<kType>(element<kType>(matrix, own_row, column));
  };
  wait_for_inputs();

  float score = -INFINITY;
  for (int back = 0; back < count; ++back) {
    float product = 0;
    for (int i = first + lane; i < first + size; i += kWarp) {
      product =
          fmaf(at(op.query, row, i), at(op.key, row - back, i) + op.distance_keys[back * op.out.width + i], product);
    }
    product = reduce_lanes(product, Sum{});
    if (lane == back) score = op.soft_cap * tanhf(product / op.soft_cap);
  }
  const float weight = expf(score - reduce_lanes(score, [](float a, float b) { return fmaxf(a, b); }));
  weights[lane] = weight / reduce_lanes(weight, Sum{});
  __syncwarp();

  const Matrix values = run_of(op.value, static_cast<int>(blockIdx.y), size, size);
  const Matrix out = run_of(op.out, static_cast<int>(blockIdx.y), size, size);
  for (int column = lane * kChunk; column < size; column += kWarp * kChunk) {
    Floats sums{};
    for (int back = 0; back < count; ++back) {
      const auto numbers = load<kType>(values, row - back, column);
      sums = Floats::of([&](int i) { return fmaf(weights[back], numbers[i], sums[i]); });
    }
    store(out, row, column, Chunk<kType>::of([&](int i) { return sums[i]; }));
  }
}

bool accepts_frame_convolution(const FrameConvolution& op, const Program& program, const Capabilities& /*card*/) {
  return have_one_type(program, {op.out, op.in});
}

Launcher build_frame_convolution(const FrameConvolution& op, KernelBuilder& builder) {
  const Matrix in = builder.matrix(op.in);
  const Matrix out = builder.matrix(op.out);
  const float* weights = builder.constant(op.weights);
  return [=, taps = op.taps](const ForwardPass& pass) {
    launch(pass.queue, frame_convolution, thread_per_chunk(pass, out), pass.batch, taps, weights, in, out);
  };
}

bool accepts_near_attention(const NearAttention& op, const Program& program, const Capabilities& /*card*/) {
  return have_one_type(program, {op.out, op.query, op.key, op.value});
}

Launcher build_near_attention(const NearAttention& op, KernelBuilder& builder) {
  const NearArguments arguments{op.reach,
                                op.soft_cap,
                                builder.constant(op.distance_keys),
                                builder.matrix(op.query),
                                builder.matrix(op.key),
                                builder.matrix(op.value),
                                builder.matrix(op.out)};
  auto kernel = near_attention<DType::f32>;
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) { kernel = near_attention<kType>; });
  return [=, heads = op.heads](const ForwardPass& pass) {
    launch(pass.queue, kernel, {dim3(pass.tokens, heads), kWarp}, pass.batch, arguments);
  };
}

}  // namespace

void add_frame_kernels(KernelTable& table) {
  table.add<FrameConvolution>({"frame_convolution", 0, "any card"}, accepts_frame_convolution, build_frame_convolution);
  table.add<NearAttention>({"near_attention", 0, "any card"}, accepts_near_attention, build_near_attention);
}

}  // namespace quire::cuda
