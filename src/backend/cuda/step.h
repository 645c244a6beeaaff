#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/batch.h"
#include "backend/cuda/runtime.h"
#include "base/dtype.h"

// What a kernel's launcher is told. This header is light enough for .cu files, and kernel.h is not.
namespace quire::cuda {

// A value in the arena.
struct Matrix {
  void* data = nullptr;  // Null where the op has no such operand.
  int width = 0;
  int stride = 0;  // In elements.
  DType type = DType::f32;
  bool per_output = false;  // It has a row for each output, not for each token.
};

// The batch's tokens, in device memory.
struct BatchTokens {
  const int32_t* ids = nullptr;
  const int32_t* sampled = nullptr;  // Written by the sampler, so read only after wait_for_inputs().
  const int32_t* positions = nullptr;
  const int32_t* sequence_of = nullptr;      // For each token; -1 for padding.
  const BatchSequence* sequences = nullptr;  // Step::sequences of them; those that are padding have no tokens.
  const int32_t* pages = nullptr;

#ifdef __CUDACC__
  __device__ int32_t id(int row) const { return ids[row] < 0 ? sampled[~ids[row]] : ids[row]; }
  __device__ int32_t segment(int row) const {
    return sequence_of[row] >= 0 && positions[row] >= sequences[sequence_of[row]].second_segment ? 1 : 0;
  }
#endif
};

struct AttentionWork;
struct AdapterWork;

// One forward pass. Its launches may be captured in a graph and replayed for other batches with the same counts, so a
// launcher must not allocate, synchronise or read device memory. Under a graph the last rows are padding, with token 0
// at position 0; their activations may hold anything, NaN included.
struct Step {
  Queue queue;
  int tokens = 0;
  int outputs = 0;  // At 0, ops that write a row for each output are not launched.
  int sequences = 0;
  BatchTokens batch;
  const int32_t* output_rows = nullptr;
  const AttentionWork* attention = nullptr;
  int stage = 0;
  const AdapterWork* adapters = nullptr;

  int rows(const Matrix& matrix) const { return matrix.per_output ? outputs : tokens; }
};

}  // namespace quire::cuda
