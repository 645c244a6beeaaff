#include <algorithm>

#include "backend/cpu/ops.h"
#include "backend/cpu/row_by_row.h"
#include "backend/portable_math.h"

namespace quire::cpu {
namespace {

class PrepareAttentionKernel final : public Kernel {
 public:
  PrepareAttentionKernel(const PrepareAttention& op, Setup& setup, const RowKernels& inner)
      : op_(op),
        inner_(inner),
        layout_(cache_layout(setup.program, op.cache)),
        query_(setup.program.value(op.query)),
        key_(value_or_empty(setup.program, op.key)),
        value_(value_or_empty(setup.program, op.value)),
        rotations_(value_or_empty(setup.program, op.rotations)),
        out_(setup.program.value(op.out)),
        entry_floats_(round_up(layout_.head_size, kTile)) {
    const size_t entry_bytes = sizeof(float) * static_cast<size_t>(entry_floats_);
    setup.scratch_bytes = std::max(setup.scratch_bytes, static_cast<size_t>(setup.threads) * entry_bytes);
  }

  // An item is one KV head of a page's worth of tokens, since a page's keys share cache lines.
  void run(const Step& step) const override {
    const int tokens = step.matrix(out_).rows;
    step.pool.for_each(ceil_div(tokens, kTile) * layout_.kv_heads, [&](int item, int thread) {
      float* entry = reinterpret_cast<float*>(step.scratch) + ptrdiff_t{thread} * entry_floats_;
      const int first = item / layout_.kv_heads * kTile;
      for (int token = first; token < std::min(tokens, first + kTile); ++token) {
        prepare(step, token, item % layout_.kv_heads, entry);
      }
    });
  }

 private:
  void prepare(const Step& step, int token, int kv_head, float* entry) const {
    const ptrdiff_t size = layout_.head_size;
    const float* rotations = step.matrix(rotations_).row(token);
    const int group = op_.heads / layout_.kv_heads;
    const auto index = static_cast<size_t>(token);
    const int position = step.positions[index];
    for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      float* query = step.matrix(out_).row(token) + head * size;
      transform(step.matrix(query_).row(token) + head * size, op_.query_norm, rotations, query);
      if (op_.growth_period > 0) inner_.scale(query, growth_at(position), 0, layout_.head_size, query);
    }
    if (op_.key == kNoValue) return;

    const int page = step.sequences[index]->page_table(layout_.group) + position / kTile;
    std::byte* head = step.cache.data() + static_cast<size_t>(step.batch.pages[page]) * layout_.page_bytes +
                      layout_.first_head_offset + static_cast<size_t>(kv_head) * layout_.head_bytes;
    transform(step.matrix(key_).row(token) + kv_head * size, op_.key_norm, rotations, entry);
    store_key(layout_, entry, head, position % kTile);
    if (layout_.is_latent) return;
    std::copy_n(step.matrix(value_).row(token) + kv_head * size, size, entry);
    store_value(layout_, entry, head, position % kTile);
  }

  float growth_at(int position) const {
    const int periods = (position + 1) / op_.growth_period;
    return 1 + op_.query_growth * portable_log(static_cast<float>(1 + periods));
  }

  void transform(const float* in, const std::vector<float>& norm, const float* rotations, float* out) const {
    if (norm.empty()) {
      std::copy_n(in, layout_.head_size, out);
    } else {
      inner_.normalise({.epsilon = op_.epsilon, .width = layout_.head_size, .weight = norm.data()}, in, out);
    }
    const int half = rotations_.width / 2;
    for (int i = 0; i < half; ++i) {
      const float cosine = rotations[i];
      const float sine = rotations[half + i];
      const int at = op_.interleaved ? 2 * i : i;
      const int partner = op_.interleaved ? at + 1 : at + half;
      const float first = out[at];
      const float second = out[partner];
      out[at] = first * cosine - second * sine;
      out[partner] = second * cosine + first * sine;
    }
  }

  PrepareAttention op_;
  const RowKernels& inner_;
  CacheLayout layout_;
  ValueInfo query_;
  ValueInfo key_;
  ValueInfo value_;
  ValueInfo rotations_;
  ValueInfo out_;
  int entry_floats_;
};

}  // namespace

std::unique_ptr<Kernel> make_prepare_attention(const Op& op, Setup& setup, const RowKernels& inner) {
  return std::make_unique<PrepareAttentionKernel>(std::get<PrepareAttention>(op), setup, inner);
}

}  // namespace quire::cpu
