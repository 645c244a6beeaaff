#include <algorithm>

#include "backend/cpu/ops.h"
#include "base/checked.h"

namespace quire::cpu {
namespace {

// Query rows that share one pass over the cache.
constexpr int kBlockRows = 192;

// Room for the partial results of blocks whose segments run in parallel.
constexpr size_t kSharedFloats = size_t{4} << 20;

int first_segment(const QueryBlock& block) { return block.first_key / kSegment; }
int end_segment(const QueryBlock& block) { return ceil_div(block.end_key, kSegment); }

int64_t cost_of(const QueryBlock& block) { return int64_t{block.tokens} * (block.end_key - block.first_key); }

// A whole block, or one of its segments.
struct Item {
  const QueryBlock* block = nullptr;
  int segment = 0;
  float* partial = nullptr;  // Where one segment's result goes. A block's lie one after another.
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Attention& op, Setup& setup, const AttentionKernels& inner)
      : inner_(inner),
        layout_(cache_layout(setup.program, op.cache)),
        query_(setup.program.value(op.query)),
        out_(setup.program.value(op.out)),
        op_(op),
        group_(op.heads / layout_.kv_heads),
        block_tokens_(std::max(1, kBlockRows / group_)),
        thread_floats_(2 * partial_floats(block_tokens_) +
                       static_cast<size_t>(kMaxTileRows + layout_.head_size + layout_.padded_size) * kSegment) {
    const size_t floats = static_cast<size_t>(setup.threads) * thread_floats_ + kSharedFloats;
    setup.scratch_bytes = std::max(setup.scratch_bytes, sizeof(float) * floats);
  }

  void run(const Step& step) const override {
    const std::vector<QueryBlock> blocks = cut_blocks(step);
    std::vector<Item> items = share_out(blocks, step);
    step.pool.for_each(static_cast<int>(items.size()), [&](int index, int thread) {
      const Item& item = items[static_cast<size_t>(index)];
      float* total = scratch_of(step, thread);
      float* partial = total + partial_floats(block_tokens_);
      float* workspace = partial + partial_floats(block_tokens_);
      if (item.partial != nullptr) return inner_.attend(*item.block, item.segment, workspace, item.partial);
      inner_.start(*item.block, total);
      for (int segment = first_segment(*item.block); segment < end_segment(*item.block); ++segment) {
        inner_.attend(*item.block, segment, workspace, partial);
        inner_.merge(*item.block, segment, partial, total);
      }
      inner_.finish(*item.block, total);
    });

    std::erase_if(
        items, [](const Item& item) { return item.partial == nullptr || item.segment > first_segment(*item.block); });
    step.pool.for_each(static_cast<int>(items.size()), [&](int index, int thread) {
      const Item& item = items[static_cast<size_t>(index)];
      float* total = scratch_of(step, thread);
      const float* partial = item.partial;
      inner_.start(*item.block, total);
      for (int segment = item.segment; segment < end_segment(*item.block); ++segment) {
        inner_.merge(*item.block, segment, partial, total);
        partial += partial_floats(item.block->tokens);
      }
      inner_.finish(*item.block, total);
    });
  }

 private:
  size_t partial_floats(int tokens) const {
    return static_cast<size_t>(tokens * group_) * static_cast<size_t>(layout_.padded_size + kTile);
  }

  float* scratch_of(const Step& step, int thread) const {
    return reinterpret_cast<float*>(step.scratch) + static_cast<size_t>(thread) * thread_floats_;
  }

  // The costliest come first, so that threads finish together.
  std::vector<QueryBlock> cut_blocks(const Step& step) const {
    const Matrix query = step.matrix(query_);
    const Matrix out = step.matrix(out_);
    std::vector<QueryBlock> blocks;
    for (const BatchSequence& sequence : step.batch.sequences) {
      for (int first = 0; first < sequence.token_count; first += block_tokens_) {
        const int position = sequence.first_position + first;
        const int tokens = std::min(block_tokens_, sequence.token_count - first);
        for (int head = 0; head < layout_.kv_heads; ++head) {
          const ptrdiff_t first_head = ptrdiff_t{head} * group_;
          blocks.push_back({
              .layout = &layout_,
              .head = step.cache.data() + layout_.first_head_offset + static_cast<size_t>(head) * layout_.head_bytes,
              .pages = step.batch.pages.data() + sequence.page_table(layout_.group),
              .scale = op_.scale,
              .soft_cap = op_.soft_cap,
              .sinks = op_.sinks.empty() ? nullptr : op_.sinks.data() + first_head,
              .group = group_,
              .first_position = position,
              .tokens = tokens,
              .first_key = layout_.retention.first_visible(position),
              .end_key = op_.bidirectional ? sequence.first_position + sequence.token_count : position + tokens,
              .bidirectional = op_.bidirectional,
              .query = query.row(sequence.first_token + first) + first_head * layout_.head_size,
              .query_stride = query.stride,
              .out = out.row(sequence.first_token + first) + first_head * layout_.value_size,
              .out_stride = out.stride,
          });
        }
      }
    }
    std::ranges::stable_sort(blocks, std::greater{}, cost_of);
    return blocks;
  }

  // Splits a block into its segments where it is too large a share of one thread's work.
  std::vector<Item> share_out(const std::vector<QueryBlock>& blocks, const Step& step) const {
    const int threads = step.pool.threads();
    int64_t total_cost = 0;
    for (const QueryBlock& block : blocks) total_cost += cost_of(block);

    std::vector<Item> items;
    float* shared = scratch_of(step, threads);
    size_t used = 0;
    for (const QueryBlock& block : blocks) {
      const int segments = end_segment(block) - first_segment(block);
      const size_t floats = partial_floats(block.tokens);
      const bool too_large = threads > 1 && segments > 1 && cost_of(block) * 4 * threads > total_cost;
      if (too_large && used + static_cast<size_t>(segments) * floats <= kSharedFloats) {
        for (int segment = first_segment(block); segment < end_segment(block); ++segment, used += floats) {
          items.push_back({&block, segment, shared + used});
        }
      } else {
        items.push_back({&block});
      }
    }
    return items;
  }

  const AttentionKernels& inner_;
  CacheLayout layout_;
  ValueInfo query_;
  ValueInfo out_;
  Attention op_;
  int group_;
  int block_tokens_;
  size_t thread_floats_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Op& op, Setup& setup, const AttentionKernels& inner) {
  return std::make_unique<AttentionKernel>(std::get<Attention>(op), setup, inner);
}

}  // namespace quire::cpu
