#pragma once

#include "backend/cuda/runtime.h"
#include "runtime/kernels/batch_view.h"

// What a kernel's launcher is told. This header is light enough for .cu files, and kernel.h is not.
namespace quire::cuda {

struct AttentionWork;

// Its launches may be captured in a graph and replayed for other batches with the same counts, so a launcher must not
// allocate, synchronise or read device memory. A batch is padded only under a graph. A kernel may read the batch's
// arrays at once, but BatchTokens::id() only after wait_for_inputs().
struct ForwardPass : BatchView {
  Queue queue;
  int longest = INT32_MAX;  // No sequence ends after so many positions. Under a graph, this says nothing.
  const AttentionWork* attention = nullptr;
  const ForwardPass* in_source = nullptr;  // The same pass with BatchSequence::in_source(), if the program reads one.
};

}  // namespace quire::cuda
