#include "backend/cuda/activation.cuh"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/rows/rows.h"
#include "backend/portable_math.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kNormChunks = 2;  // For each thread.
constexpr int kNormTeam = 8;    // The lanes that share a group, if it is as narrow as a head.

LaunchShape thread_per_chunk(const Step& step, const Matrix& out) {
  return {dim3(step.rows(out), (out.width + kThreads * kChunk - 1) / (kThreads * kChunk)), kThreads};
}

__device__ int chunk_column() { return (blockIdx.y * kThreads + threadIdx.x) * kChunk; }

template <DType kType>
__global__ void add_rows(Matrix left, Matrix right, Matrix out) {
  allow_next_kernel();
  wait_for_inputs();
  const auto a = load<kType>(left, blockIdx.x, chunk_column());
  const auto b = load<kType>(right, blockIdx.x, chunk_column());
  store(out, blockIdx.x, chunk_column(), Chunk<kType>::of([&](int i) { return a[i] + b[i]; }));
}

template <DType kType>
__global__ void gate_rows(Activation activation, Matrix gate, Matrix up, Matrix out) {
  allow_next_kernel();
  const int column = chunk_column();
  const int run = out.width / gate.width;
  wait_for_inputs();
  if (column >= out.width) return;
  const auto ups = load<kType>(up, blockIdx.x, column);
  const Floats gates = run == 1 ? load_floats(gate, blockIdx.x, column) : Floats::of([&](int i) {
    return load_float(gate, blockIdx.x, min((column + i) / run, gate.width - 1));
  });
  store(out, blockIdx.x, column,
        Chunk<kType>::of([&](int i) { return apply(activation, gates[i]) * (up.data == nullptr ? 1.0F : ups[i]); }));
}

__global__ void scale_rows(float factor, float cap, Matrix in, Matrix out) {
  allow_next_kernel();
  wait_for_inputs();
  const Floats numbers = load_floats(in, blockIdx.x, chunk_column());
  store_floats(out, blockIdx.x, chunk_column(), Floats::of([&](int i) {
                 return cap == 0 ? numbers[i] * factor : cap * tanhf(numbers[i] * factor / cap);
               }));
}

template <DType kType>
__global__ void shuffle_rows(const int32_t* columns, Matrix left, Matrix right, Matrix out) {
  allow_next_kernel();
  const Floats sources = Floats::load(columns, chunk_column(), chunk_column() < out.width ? kChunk : 0);
  wait_for_inputs();
  if (chunk_column() >= out.width) return;
  store(out, blockIdx.x, chunk_column(), Chunk<kType>::of([&](int i) {
          const auto source = static_cast<int>(sources.bits(i));
          const Stored<kType>* from = source < left.width ? &element<kType>(left, blockIdx.x, source)
                                                          : &element<kType>(right, blockIdx.x, source - left.width);
          return widen_one<kType>(*from);
        }));
}

template <DType kType>
__global__ void gather_rows(BatchTokens batch, Matrix in, Matrix out) {
  allow_next_kernel();
  const int sequence = batch.sequence_of[blockIdx.x];
  const int row = static_cast<int>(blockIdx.x) + (sequence < 0 ? 0 : batch.sequences[sequence].row_shift);
  wait_for_inputs();
  store(out, blockIdx.x, chunk_column(), load<kType>(in, row, chunk_column()));
}

template <DType kType>
__global__ void select_rows(const int32_t* rows, Matrix in, Matrix out) {
  allow_next_kernel();
  const int row = rows[blockIdx.x];
  wait_for_inputs();
  store(out, blockIdx.x, chunk_column(), load<kType>(in, row, chunk_column()));
}

__global__ void rotations(const int32_t* positions, const float* frequencies, float scale, Matrix out) {
  allow_next_kernel();
  const int count = out.width / 2;
  const int i = blockIdx.y * kThreads + threadIdx.x;
  const Rotation rotation = portable_rotation(positions[blockIdx.x], i < count ? frequencies[i] : 0.0F);
  wait_for_inputs();
  if (i >= count) return;
  float* row = static_cast<float*>(out.data) + size_t{blockIdx.x} * out.stride;
  row[i] = scale * rotation.cosine;
  row[count + i] = scale * rotation.sine;
}

// A group has a block to itself, or a team of lanes if `kNarrow`.
template <DType kType, bool kNarrow>
__global__ void __launch_bounds__(kNarrow ? kThreads : kMaxNormWidth / (kNormChunks * kChunk)) norm(NormArguments op) {
  allow_next_kernel();
  const int threads = kNarrow ? kNormTeam : blockDim.x;
  const int thread = kNarrow ? threadIdx.x % kNormTeam : threadIdx.x;
  const int group = kNarrow ? (blockIdx.y * kThreads + threadIdx.x) / kNormTeam : blockIdx.y;
  const int width = group < op.groups ? op.width : 0;
  const bool adds = op.addend.data != nullptr;
  const auto own = [&](const Matrix& matrix, bool present = true) {
    return run_of(matrix, group, op.width, present ? width : 0);
  };
  const auto column = [&](int chunk) { return (chunk * threads + thread) * kChunk; };
  const auto constants = [&](const float* from, int chunk) {
    return Floats::load(from, group * op.width + column(chunk), from == nullptr ? 0 : width - column(chunk));
  };
  Floats weights[kNormChunks];
#pragma unroll
  for (int c = 0; c < kNormChunks; ++c) weights[c] = constants(op.weight, c);
  wait_for_inputs();

  Chunk<kType> values[kNormChunks];
  Chunk<kType> addends[kNormChunks];
#pragma unroll
  for (int c = 0; c < kNormChunks; ++c) {
    values[c] = load<kType>(own(op.in), blockIdx.x, column(c));
    addends[c] = load<kType>(own(op.addend, adds), blockIdx.x, column(c));
  }
  if (adds) {
#pragma unroll
    for (int c = 0; c < kNormChunks; ++c) {
      values[c] = Chunk<kType>::of([&](int i) { return values[c][i] + addends[c][i]; });
      store(own(op.sum), blockIdx.x, column(c), values[c]);
    }
  }

  const auto mean_of = [&](auto term) {
    float sum = 0;
#pragma unroll
    for (int c = 0; c < kNormChunks; ++c) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) sum += column(c) + i < width ? term(values[c][i]) : 0.0F;
    }
    return (kNarrow ? reduce_lanes<kNormTeam>(sum, Sum{}) : reduce_block(sum, Sum{})) / static_cast<float>(op.width);
  };
  const float mean = op.centres ? mean_of([](float x) { return x; }) : 0.0F;
  const float scale = rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + op.epsilon);
#pragma unroll
  for (int c = 0; c < kNormChunks; ++c) {
    const auto bias = op.bias == nullptr ? Floats{} : constants(op.bias, c);
    store(own(op.out), blockIdx.x, column(c), Chunk<kType>::of([&](int i) {
            return fmaf((values[c][i] - mean) * scale, op.weight == nullptr ? 1.0F : weights[c][i], bias[i]);
          }));
  }
}

}  // namespace

void launch_add(const Step& step, const Matrix& left, const Matrix& right, const Matrix& out) {
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(step.queue, add_rows<kType>, thread_per_chunk(step, out), left, right, out);
  });
}

void launch_gate(const Step& step, Activation activation, const Matrix& gate, const Matrix& up, const Matrix& out) {
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(step.queue, gate_rows<kType>, thread_per_chunk(step, out), activation, gate, up, out);
  });
}

void launch_scale(const Step& step, float factor, float cap, const Matrix& in, const Matrix& out) {
  launch(step.queue, scale_rows, thread_per_chunk(step, out), factor, cap, in, out);
}

void launch_shuffle(const Step& step, const int32_t* columns, const Matrix& left, const Matrix& right,
                    const Matrix& out) {
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(step.queue, shuffle_rows<kType>, thread_per_chunk(step, out), columns, left, right, out);
  });
}

void launch_gather(const Step& step, const Matrix& in, const Matrix& out) {
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(step.queue, gather_rows<kType>, thread_per_chunk(step, out), step.batch, in, out);
  });
}

void launch_select_outputs(const Step& step, const Matrix& in, const Matrix& out) {
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(step.queue, select_rows<kType>, thread_per_chunk(step, out), step.output_rows, in, out);
  });
}

void launch_rotations(const Step& step, const float* frequencies, float scale, const Matrix& out) {
  const dim3 grid(step.tokens, (out.width / 2 + kThreads - 1) / kThreads);
  launch(step.queue, rotations, {grid, kThreads}, step.batch.positions, frequencies, scale, out);
}

void launch_norm(const Step& step, const NormArguments& arguments) {
  constexpr int kPerThread = kNormChunks * kChunk;
  const int rows = step.rows(arguments.out);
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    if (arguments.width <= kNormTeam * kPerThread) {
      const dim3 grid(rows, (arguments.groups * kNormTeam + kThreads - 1) / kThreads);
      return launch(step.queue, norm<kType, true>, {grid, kThreads}, arguments);
    }
    const int warps = (arguments.width + kWarp * kPerThread - 1) / (kWarp * kPerThread);
    launch(step.queue, norm<kType, false>, {dim3(rows, arguments.groups), dim3(warps * kWarp)}, arguments);
  });
}

}  // namespace quire::cuda
