#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/rows/chunks.cuh"
#include "backend/cuda/rows/norm.cuh"
#include "runtime/portable_math.h"

namespace quire::cuda {
namespace {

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

template <DType kType>
__global__ void merge_rows(const int32_t* rows, Matrix in, Matrix out) {
  allow_next_kernel();
  const int row = max(rows[blockIdx.x] - static_cast<int>(gridDim.z - 1 - blockIdx.z), 0);
  wait_for_inputs();
  store(run_of(out, blockIdx.z, in.width, in.width), blockIdx.x, chunk_column(), load<kType>(in, row, chunk_column()));
}

// `feed.rows` starts at the op's first column, and is as wide as `out`.
__global__ void feed_rows(FedView feed, bool adds, Matrix in, Matrix out) {
  allow_next_kernel();
  const int row = feed.row(blockIdx.x);
  const Floats fed = row < 0 ? Floats{} : load_floats(feed.rows, row, chunk_column());
  wait_for_inputs();
  const Floats own = in.data == nullptr ? Floats{} : load_floats(in, blockIdx.x, chunk_column());
  store_floats(out, blockIdx.x, chunk_column(),
               row < 0 ? own : Floats::of([&](int i) { return adds ? own[i] + fed[i] : fed[i]; }));
}

__global__ void rotations(const int32_t* positions, const float* frequencies, const int32_t* axes, float scale,
                          Matrix out) {
  allow_next_kernel();
  const int count = out.width / 2;
  const int i = blockIdx.y * kRowThreads + threadIdx.x;
  const unsigned axis = axes != nullptr && i < count ? axes[i] : 0;
  const Rotation rotation =
      portable_rotation(positions[axis * gridDim.x + blockIdx.x], i < count ? frequencies[i] : 0.0F);
  wait_for_inputs();
  if (i >= count) return;
  float* row = static_cast<float*>(out.data) + size_t{blockIdx.x} * out.stride;
  row[i] = scale * rotation.cosine;
  row[count + i] = scale * rotation.sine;
}

template <DType kType, bool kNarrow>
__global__ void __launch_bounds__(kNarrow ? kRowThreads : norm_threads(kMaxNormWidth))
    norm(const __grid_constant__ NormArguments op) {
  allow_next_kernel();
  const int group = kNarrow ? (blockIdx.y * kRowThreads + threadIdx.x) / kNormTeam : blockIdx.y;
  const RowNorm<kType, kNarrow> row(op, blockIdx.x, group);
  wait_for_inputs();
  Chunk<kType> values[kNormChunks];
  row.run(values);
}

}  // namespace

void launch_shuffle(const ForwardPass& pass, const int32_t* columns, const Matrix& left, const Matrix& right,
                    const Matrix& out) {
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, shuffle_rows<kType>, thread_per_chunk(pass, out), columns, left, right, out);
  });
}

void launch_gather(const ForwardPass& pass, const Matrix& in, const Matrix& out) {
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, gather_rows<kType>, thread_per_chunk(pass, out), pass.batch, in, out);
  });
}

void launch_select_outputs(const ForwardPass& pass, const Matrix& in, const Matrix& out) {
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, select_rows<kType>, thread_per_chunk(pass, out), pass.output_rows, in, out);
  });
}

void launch_merge_rows(const ForwardPass& pass, const Matrix& in, const Matrix& out) {
  LaunchShape shape = thread_per_chunk(pass, run_of(out, 0, 0, in.width));
  shape.grid.z = out.width / in.width;
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, merge_rows<kType>, shape, pass.output_rows, in, out);
  });
}

void launch_feed(const ForwardPass& pass, FedView feed, int first_column, bool adds, const Matrix& in,
                 const Matrix& out) {
  if (feed.row_of != nullptr) feed.rows = run_of(feed.rows, 1, first_column, out.width);
  launch(pass.queue, feed_rows, thread_per_chunk(pass, out), feed, adds, in, out);
}

void launch_rotations(const ForwardPass& pass, const float* frequencies, const int32_t* axes, float scale,
                      const Matrix& out) {
  const dim3 grid(pass.tokens, (out.width / 2 + kRowThreads - 1) / kRowThreads);
  launch(pass.queue, rotations, {grid, kRowThreads}, pass.input_positions, frequencies, axes, scale, out);
}

void launch_norm(const ForwardPass& pass, const NormArguments& arguments) {
  const int rows = pass.rows(arguments.out);
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    if (arguments.width <= kMaxNarrowNorm) {
      const dim3 grid(rows, (arguments.groups * kNormTeam + kRowThreads - 1) / kRowThreads);
      return launch(pass.queue, norm<kType, true>, {grid, kRowThreads}, arguments);
    }
    launch(pass.queue, norm<kType, false>, {dim3(rows, arguments.groups), dim3(norm_threads(arguments.width))},
           arguments);
  });
}

}  // namespace quire::cuda
