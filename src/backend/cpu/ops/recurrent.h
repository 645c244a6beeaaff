#pragma once

#include <algorithm>
#include <vector>

#include "backend/cpu/ops/rows.h"

namespace quire::cpu {

// A kernel that takes each piece of each sequence's state through that sequence's tokens, in order.
class RecurrentKernel {
 public:
  RecurrentKernel(const KernelBuilder& builder, int state)
      : piece_floats_(builder.program.state(state).piece_floats),
        page_bytes_(builder.pages.page_bytes),
        pieces_(builder.pages.state_pieces[state]) {}
  virtual ~RecurrentKernel() = default;

  void operator()(const ForwardPass& pass) const {
    const auto pieces = static_cast<int>(pieces_.size());
    pass.pool.for_each(pass.sequences * pieces, [&](int item, int /*thread*/) {
      const BatchSequence& sequence = pass.batch.sequences[item / pieces];
      const StatePiece piece = pieces_[item % pieces];
      const auto locate = [&](int32_t first_page) {
        const auto page = static_cast<size_t>(pass.batch.pages[first_page + piece.page]);
        return reinterpret_cast<float*>(pass.cache + page * page_bytes_ + piece.offset);
      };
      float* state = locate(sequence.new_state);
      if (sequence.first_position == 0) {
        std::fill_n(state, piece_floats_, 0.0F);
      } else if (const float* old_state = locate(sequence.old_state); old_state != state) {
        std::copy_n(old_state, piece_floats_, state);
      }
      BatchSequence run = sequence;
      run.token_count -= sequence.draft_tokens;
      advance(run, item % pieces, state);
      if (sequence.draft_tokens == 0) return;
      std::vector<float> unsaved(state, state + piece_floats_);
      run.first_token += run.token_count;
      run.first_position += run.token_count;
      run.token_count = sequence.draft_tokens;
      advance(run, item % pieces, unsaved.data());
    });
  }

 private:
  virtual void advance(const BatchSequence& sequence, ptrdiff_t piece, float* state) const = 0;

  int piece_floats_;
  size_t page_bytes_;
  std::vector<StatePiece> pieces_;
};

}  // namespace quire::cpu
