#pragma once

#include "runtime/batch.h"
#include "runtime/portable_math.h"

// What every backend's Compress is made of. An entry takes in its tokens one at a time, so its bits are the same
// wherever a step ends.
#ifdef __CUDACC__
#define QUIRE_ANYWHERE __host__ __device__ __forceinline__
#else
#define QUIRE_ANYWHERE
#endif

namespace quire {

// One column of an entry: a mean that is weighted by a softmax.
struct RunningMean {
  float greatest = -INFINITY;
  float total = 0;  // Of the weights, over that of the greatest score, as is the next.
  float sum = 0;

  QUIRE_ANYWHERE void add(float score, float value) {
    const bool leads = score > greatest;
    const float lesser = portable_exp(-fabsf(score - greatest));
    total = leads ? fmaf(total, lesser, 1.0F) : total + lesser;
    sum = leads ? fmaf(sum, lesser, value) : fmaf(lesser, value, sum);
    greatest = leads ? score : greatest;
  }
  QUIRE_ANYWHERE float mean() const { return sum / total; }
};

// Which tokens make which entries. Entry e is unfinished in piece e % series of the state.
struct EntrySpans {
  int stride = 1;
  int series = 1;

  constexpr int start_of(int entry) const { return entry < series ? 0 : (entry + 1 - series) * stride; }
  constexpr int end_of(int entry) const { return (entry + 1) * stride; }
  // Which run of the inputs' columns the token at `position` gives to the entry.
  constexpr int part_for(int entry, int position) const { return position < entry * stride ? 0 : series - 1; }

  // The work of the token at `position`, which no other token's waits for. The first of a run does all that touches the
  // state, since the old and the new may lie in one place. finish(entry) takes in all of an entry's tokens, and
  // save(entry, end) those before `end`.
  template <typename Finish, typename Save>
  QUIRE_ANYWHERE void share_out(const BatchSequence& run, int position, const Finish& finish, const Save& save) const {
    const int own = position / stride;
    const int end = run.first_position + run.token_count;
    const bool is_first = position == run.first_position;
    for (int entry = own; entry < own + series; ++entry) {
      const bool was_begun = start_of(entry) < run.first_position;
      if (was_begun ? is_first && end_of(entry) <= end : end_of(entry) == position + 1) finish(entry);
    }
    if (!is_first) return;
    const int kept = end - run.draft_tokens;
    for (int entry = kept / stride; entry < kept / stride + series; ++entry) save(entry, kept);
  }
};

}  // namespace quire
