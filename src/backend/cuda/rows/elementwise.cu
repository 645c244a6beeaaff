#include "backend/cuda/activation.cuh"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/kernel.h"
#include "backend/cuda/rows/chunks.cuh"

// The elementwise ops. Each one's kernel and its row of the table are here and nowhere else.
namespace quire::cuda {
namespace {

template <DType kType>
__global__ void add_rows(Matrix left, Matrix right, Matrix out) {
  allow_next_kernel();
  wait_for_inputs();
  const auto a = load<kType>(left, blockIdx.x, chunk_column());
  const auto b = load<kType>(right, blockIdx.x, chunk_column());
  store(out, blockIdx.x, chunk_column(), Chunk<kType>::of([&](int i) { return a[i] + b[i]; }));
}

template <DType kType>
__global__ void gate_rows(Activation activation, GateLimit limit, Matrix gate, Matrix up, Matrix out) {
  allow_next_kernel();
  const int column = chunk_column();
  const int run = out.width / gate.width;
  wait_for_inputs();
  if (column >= out.width) return;
  const auto ups = load<kType>(up, blockIdx.x, column);
  const Floats gates = run == 1 ? load_floats(gate, blockIdx.x, column) : Floats::of([&](int i) {
    return load_float(gate, blockIdx.x, min((column + i) / run, gate.width - 1));
  });
  if (limit.is_set()) {
    return store(out, blockIdx.x, column,
                 Chunk<kType>::of([&](int i) { return limited_gate(limit, gates[i], ups[i]); }));
  }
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

__global__ void affine_rows(const float* scales, const float* shifts, float low, float high, Matrix in, Matrix out) {
  allow_next_kernel();
  const int column = chunk_column();
  const Floats factors = Floats::load(scales, column, scales == nullptr ? 0 : out.width - column);
  const Floats terms = Floats::load(shifts, column, shifts == nullptr ? 0 : out.width - column);
  wait_for_inputs();
  const Floats numbers = load_floats(in, blockIdx.x, column);
  store_floats(out, blockIdx.x, column, Floats::of([&](int i) {
                 const float number = numbers[i] * (scales == nullptr ? 1.0F : factors[i]) + terms[i];
                 return isnan(number) ? number : fminf(fmaxf(number, low), high);
               }));
}

Launcher build_add(const Add& op, KernelBuilder& builder) {
  const Matrix left = builder.matrix(op.left);
  const Matrix right = builder.matrix(op.right);
  const Matrix out = builder.matrix(op.out);
  void (*kernel)(Matrix, Matrix, Matrix) = nullptr;
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) { kernel = add_rows<kType>; });
  return [=](const ForwardPass& pass) { launch(pass.queue, kernel, thread_per_chunk(pass, out), left, right, out); };
}

Launcher build_gate(const Gate& op, KernelBuilder& builder) {
  const Matrix gate = builder.matrix(op.gate);
  const Matrix up = builder.matrix(op.up);
  const Matrix out = builder.matrix(op.out);
  void (*kernel)(Activation, GateLimit, Matrix, Matrix, Matrix) = nullptr;
  with_activation_type(out.type, [&]<DType kType>(TypeTag<kType>) { kernel = gate_rows<kType>; });
  return [=](const ForwardPass& pass) {
    launch(pass.queue, kernel, thread_per_chunk(pass, out), op.activation, op.limit, gate, up, out);
  };
}

Launcher build_scale(const Scale& op, KernelBuilder& builder) {
  const Matrix in = builder.matrix(op.in);
  const Matrix out = builder.matrix(op.out);
  return [=](const ForwardPass& pass) {
    launch(pass.queue, scale_rows, thread_per_chunk(pass, out), op.factor, op.cap, in, out);
  };
}

Launcher build_affine(const Affine& op, KernelBuilder& builder) {
  const Matrix in = builder.matrix(op.in);
  const Matrix out = builder.matrix(op.out);
  const float* scales = builder.constant(op.scales);
  const float* shifts = builder.constant(op.shifts);
  return [=, low = op.low, high = op.high](const ForwardPass& pass) {
    launch(pass.queue, affine_rows, thread_per_chunk(pass, out), scales, shifts, low, high, in, out);
  };
}

bool accepts_affine(const Affine& op, const Program& program, const Capabilities& /*card*/) {
  return have_one_type(program, {op.out, op.in});
}

bool accepts_add(const Add& op, const Program& program, const Capabilities& /*card*/) {
  return have_one_type(program, {op.out, op.left, op.right});
}

bool accepts_gate(const Gate& op, const Program& program, const Capabilities& /*card*/) {
  return have_one_type(program, {op.out, op.up}) && have_one_type(program, {op.gate});
}

bool accepts_scale(const Scale& op, const Program& program, const Capabilities& /*card*/) {
  return have_one_type(program, {op.out}) && have_one_type(program, {op.in});
}

}  // namespace

void add_elementwise_kernels(KernelTable& table) {
  table.add<Add>({"add_rows", 0, "any card"}, accepts_add, build_add);
  table.add<Gate>({"gate_rows", 0, "any card"}, accepts_gate, build_gate);
  table.add<Scale>({"scale_rows", 0, "any card"}, accepts_scale, build_scale);
  table.add<Affine>({"affine_rows", 0, "any card"}, accepts_affine, build_affine);
}

}  // namespace quire::cuda
