#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/matrix.cuh"
#include "backend/cuda/reduce.cuh"
#include "backend/cuda/streams/streams.h"
#include "runtime/stream_math.h"

// One launch reads the old states, and only then does another write the new ones, which may be in the same place.
namespace quire::cuda {
namespace {

__device__ __forceinline__ int32_t id_before(const NgramArguments& op, const BatchTokens& batch,
                                             const BatchSequence& sequence, int token, int back) {
  const int index = token - back - sequence.first_token;
  if (index >= 0) return batch.id(token - back);
  if (sequence.first_position == 0) return op.separator;
  return reinterpret_cast<const int32_t*>(op.state.find(batch, sequence.old_state, 0))[-index - 1];
}

// A warp takes one table's row for one token, across the bus.
template <DType kType>
__global__ void embed_ngrams(const __grid_constant__ NgramArguments op, const __grid_constant__ BatchTokens batch) {
  allow_next_kernel();
  const int token = blockIdx.x;
  const int sequence = batch.sequence_of[token];
  const NgramTable table = op.tables[blockIdx.y];
  wait_for_inputs();
  if (sequence < 0) return;
  const uint64_t hash = hash_ngram(op.multipliers, static_cast<int>(table.length), op.separator, [&](int back) {
    return id_before(op, batch, batch.sequences[sequence], token, back);
  });
  const int width = op.out.width / op.table_count;
  const size_t first = hash % static_cast<uint64_t>(table.rows) * width;
  for (int column = threadIdx.x * kChunk; column < width; column += kWarp * kChunk) {
    store(run_of(op.out, blockIdx.y, width, width), token, column,
          Chunk<kType>::load(table.numbers, first + column, width - column));
  }
}

// A warp takes one sequence, and a lane one id.
__global__ void keep_latest_ids(const __grid_constant__ NgramArguments op, const __grid_constant__ BatchTokens batch) {
  allow_next_kernel();
  const BatchSequence sequence = batch.sequences[blockIdx.x];
  wait_for_inputs();
  if (sequence.token_count == 0) return;
  const int last = sequence.first_token + sequence.token_count - sequence.draft_tokens - 1;
  const int back = threadIdx.x;
  const int32_t id = back < op.longest ? id_before(op, batch, sequence, last, back) : 0;
  __syncwarp();
  if (back < op.longest) reinterpret_cast<int32_t*>(op.state.find(batch, sequence.new_state, 0))[back] = id;
}

}  // namespace

void launch_embed_ngrams(const ForwardPass& pass, const NgramArguments& arguments) {
  static_assert(kMaxNgram <= kWarp);
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, embed_ngrams<kType>, {dim3(pass.tokens, arguments.table_count), kWarp}, arguments, pass.batch);
  });
  launch(pass.queue, keep_latest_ids, {dim3(pass.sequences), kWarp}, arguments, pass.batch);
}

}  // namespace quire::cuda
