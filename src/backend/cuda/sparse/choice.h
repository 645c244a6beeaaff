#pragma once

#include <algorithm>

#include "backend/cuda/attention/cache.h"
#include "backend/cuda/forward_pass.h"
#include "runtime/kernels/sparse_math.h"

// ChooseKeys takes a part of the batch at a time, so that its scores fit a fixed space. One kernel scores the part's
// keys. The best are then found in rounds: in each, a block keeps the best of one slice of what the last round kept.
namespace quire::cuda {

// One candidate that has come through a round.
struct alignas(8) Survivor {
  uint32_t order;
  int32_t index;
};

struct ChoiceArguments {
  CacheLayout cache;
  Candidates candidates;
  int heads = 0;
  bool by_head = false;
  int piece = 1;  // Entries for each score, which is their greatest. It divides a candidate's run.
  Matrix query;
  Matrix weights;
  Matrix key;
  Matrix out;
  int multiprocessors = 0;

  constexpr int choices() const { return by_head ? heads : 1; }
  constexpr int pieces_at(int position) const { return (candidates.entries_at(position) + piece - 1) / piece; }

  static constexpr int kThreadCandidates = 16;
  constexpr int slice() const { return std::min(32 * candidates.count, 1024 * kThreadCandidates); }
  constexpr int slices_of(int all) const { return (all + slice() - 1) / slice(); }
  constexpr int survivors_of(int all) const {
    return all / slice() * candidates.count + std::min(all % slice(), candidates.count);
  }
};

// Each array has a row for each choice of each token.
struct ChoicePart {
  int first_token = 0;
  int tokens = 0;
  int last_position = 0;  // No token's is greater.
  float* scores = nullptr;
  size_t score_pitch = 0;
  Survivor* survivors[2] = {};  // Of even rounds and of odd ones.
  size_t survivor_pitches[2] = {};
};

void launch_store_keys(const ForwardPass& pass, const ChoiceArguments& arguments);
void launch_plain_scores(const ForwardPass& pass, const ChoiceArguments& arguments, const ChoicePart& part);

// The tensor cores' kernel takes heads in steps of this, and gives a run's greatest score for each so many entries.
inline constexpr int kScoreStep = 32;
inline constexpr int kMaxScoredSize = 128;
inline constexpr int kMaxScoredHeads = 256;
void launch_tensor_scores(const ForwardPass& pass, const ChoiceArguments& arguments, const ChoicePart& part);

void launch_rounds(const ForwardPass& pass, const ChoiceArguments& arguments, const ChoicePart& part);

}  // namespace quire::cuda
