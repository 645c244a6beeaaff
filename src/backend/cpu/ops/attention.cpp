#include <algorithm>

#include "backend/cpu/ops/rows.h"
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

class AttentionKernel {
 public:
  AttentionKernel(const Attention& op, KernelBuilder& builder, const TierKernels& inner)
      : inner_(inner.attention),
        layout_(cache_layout(builder, op.cache)),
        query_(builder.matrix(op.query)),
        out_(builder.matrix(op.out)),
        op_(op),
        sinks_(builder.constant(op.sinks)),
        distance_bias_(builder.constant(op.distance_bias)),
        distances_(static_cast<int>(op.distance_bias.size()) / op.heads),
        group_(op.heads / layout_.kv_heads),
        block_tokens_(std::max(1, kBlockRows / group_)),
        thread_floats_(2 * partial_floats(block_tokens_) +
                       static_cast<size_t>(kMaxTileRows + layout_.head_size + layout_.padded_size) * kSegment) {
    const size_t floats = static_cast<size_t>(threads_of(builder)) * thread_floats_ + kSharedFloats;
    scratch_ = reinterpret_cast<float*>(builder.scratch(sizeof(float) * floats));
  }

  void operator()(const ForwardPass& pass) const {
    const std::vector<QueryBlock> blocks = cut_blocks(pass);
    std::vector<Item> items = share_out(blocks, pass);
    pass.pool.for_each(static_cast<int>(items.size()), [&](int index, int thread) {
      const Item& item = items[static_cast<size_t>(index)];
      float* total = scratch_of(thread);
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
    pass.pool.for_each(static_cast<int>(items.size()), [&](int index, int thread) {
      const Item& item = items[static_cast<size_t>(index)];
      float* total = scratch_of(thread);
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

  float* scratch_of(int thread) const { return scratch_ + static_cast<size_t>(thread) * thread_floats_; }

  // The costliest come first, so that threads finish together.
  std::vector<QueryBlock> cut_blocks(const ForwardPass& pass) const {
    std::vector<QueryBlock> blocks;
    for (const BatchSequence& own : pass.sequence_list()) {
      const BatchSequence sequence = op_.source_rows > 0 ? own.in_source(op_.source_rows) : own;
      const int media_from = op_.media_both_ways ? sequence.both_ways_from : INT32_MAX;
      for (int first = 0, tokens = 0; first < sequence.token_count; first += tokens) {
        const int position = sequence.first_position + first;
        const bool both_ways = op_.bidirectional || op_.source_rows > 0 || position >= media_from;
        tokens = std::min({block_tokens_, sequence.token_count - first, both_ways ? INT32_MAX : media_from - position});
        const int end = sequence.first_position + sequence.token_count;
        const int rest = both_ways ? end - position : 0;
        const int ahead = op_.bidirectional ? layout_.retention.visible_ahead(rest) : rest;
        for (int head = 0; head < layout_.kv_heads; ++head) {
          const ptrdiff_t first_head = ptrdiff_t{head} * group_;
          blocks.push_back({
              .layout = &layout_,
              .head = pass.cache + layout_.first_head_offset + static_cast<size_t>(head) * layout_.head_bytes,
              .pages = pass.batch.pages + sequence.page_table(layout_.group),
              .scale = op_.scale,
              .soft_cap = op_.soft_cap,
              .sinks = sinks_ == nullptr ? nullptr : sinks_ + first_head,
              .distance_bias = distance_bias_ == nullptr ? nullptr : distance_bias_ + first_head * distances_,
              .reach = distances_ / 2,
              .group = group_,
              .first_position = position,
              .tokens = tokens,
              .first_key = layout_.retention.first_visible(position),
              .end_key = std::min(end, position + tokens + ahead),
              .ahead = ahead,
              .query = query_.row(sequence.first_token + first) + first_head * layout_.head_size,
              .query_stride = static_cast<size_t>(query_.stride),
              .out = out_.row(sequence.first_token + first) + first_head * layout_.value_size,
              .out_stride = static_cast<size_t>(out_.stride),
          });
        }
      }
    }
    std::ranges::stable_sort(blocks, std::greater{}, cost_of);
    return blocks;
  }

  // Splits a block into its segments where it is too large a share of one thread's work.
  std::vector<Item> share_out(const std::vector<QueryBlock>& blocks, const ForwardPass& pass) const {
    const int threads = pass.pool.threads();
    int64_t total_cost = 0;
    for (const QueryBlock& block : blocks) total_cost += cost_of(block);

    std::vector<Item> items;
    float* shared = scratch_of(threads);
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
  Matrix query_;
  Matrix out_;
  Attention op_;
  const float* sinks_;
  const float* distance_bias_;
  int distances_;
  int group_;
  int block_tokens_;
  size_t thread_floats_;
  float* scratch_ = nullptr;
};

}  // namespace

void add_attention_kernels(KernelTable& table) {
  add_tiered<Attention>(table, "fp32, in segments of 256 keys", kConstruct<AttentionKernel>);
}

}  // namespace quire::cpu
