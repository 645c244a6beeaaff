#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/rows/rows.h"
#include "runtime/sparse_mixer_math.h"

// Such a model has few experts, so one thread routes a token.
namespace quire::cuda {
namespace {

constexpr int kTokensPerBlock = 32;

__global__ void __launch_bounds__(kTokensPerBlock) sparse_mixer(float margin, int rows, Matrix logits, Matrix out) {
  allow_next_kernel();
  wait_for_inputs();
  const int row = static_cast<int>(blockIdx.x * kTokensPerBlock + threadIdx.x);
  if (row >= rows) return;
  mix_sparsely(static_cast<const float*>(logits.data) + static_cast<size_t>(row) * logits.stride, logits.width, margin,
               out.width / 2, static_cast<float*>(out.data) + static_cast<size_t>(row) * out.stride);
}

}  // namespace

void launch_sparse_mixer(const ForwardPass& pass, float margin, const Matrix& logits, const Matrix& out) {
  const int rows = pass.rows(out);
  launch(pass.queue, sparse_mixer, {dim3((rows + kTokensPerBlock - 1) / kTokensPerBlock), kTokensPerBlock}, margin,
         rows, logits, out);
}

}  // namespace quire::cuda
