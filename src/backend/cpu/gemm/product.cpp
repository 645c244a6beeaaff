#include "backend/cpu/gemm/product.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"

namespace quire::cpu::gemm {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kPage = 4096;

// A chunk of a block's inputs, and the sums of a sweep of panels over it, fit in a second-level cache of 512 KiB.
constexpr int kBlockTokens = 264;
constexpr int kSweepPanels = 8;
// Inputs this small stay cached whole, so the weights can be read in the order in which they lie.
constexpr size_t kCachedInputBytes = 256 << 10;
// Fewer inputs than this are prepared sooner than they are handed out.
constexpr int kSerialInputs = 16384;

// Long runs first, for the prefetcher's sake, and short ones last, so that threads finish together.
std::vector<int> cut_tasks(int panels, int threads) {
  std::vector<int> starts = {0};
  while (starts.back() < panels) {
    starts.push_back(starts.back() + round_up(ceil_div(panels - starts.back(), 2 * threads), kPanelPair));
  }
  return starts;
}

}  // namespace

Product::Product(const Linear& op, std::shared_ptr<PackedMatrix> weights, const FloatKernels& floats,
                 const Routines& routines, Setup& setup)
    : weights_(std::move(weights)),
      floats_(floats),
      routines_(routines),
      in_(setup.program.value(op.in)),
      out_(setup.program.value(op.out)),
      activation_(op.activation),
      gated_(op.gated),
      task_starts_(cut_tasks(weights_->panels(), setup.threads)) {
  if (!op.bias.empty()) {
    for (const auto [first, rows] : weights_->placements()) {
      bias_.insert(bias_.end(), op.bias.begin() + first, op.bias.begin() + first + rows);
      bias_.resize(bias_.size() + floats.panel_rows - rows);
    }
  }
  const int tokens =
      std::min(kBlockTokens, in_.rows == Rows::tokens ? setup.program.max_tokens : setup.program.max_outputs);
  thread_bytes_ = round_up(kMaxTileBytes + sizeof(float) * kSweepPanels * tokens * floats.panel_rows, kPage);
  setup.scratch_bytes = std::max(setup.scratch_bytes, setup.threads * thread_bytes_ + input_bytes(tokens));
}

void Product::run(const Step& step) const {
  const Matrix in = step.matrix(in_);
  const Matrix out = step.matrix(out_);
  if (in.rows == 0) return;
  const int bundle = routines_.bundle_tokens;
  const int block_tokens = round_up(ceil_div(in.rows, ceil_div(in.rows, kBlockTokens)), bundle);
  for (int first = 0; first < in.rows; first += block_tokens) {
    const Block block{std::min(block_tokens, in.rows - first), step.scratch + step.pool.threads() * thread_bytes_,
                      out.row(first), out.stride};
    const auto prepare = [&](int index, int /*thread*/) {
      prepare_bundle(block, index * bundle, in.row(first + index * bundle), in.stride);
    };
    const int bundles = ceil_div(block.tokens, bundle);
    if (block.tokens * in.width < kSerialInputs) {
      for (int index = 0; index < bundles; ++index) prepare(index, 0);
    } else {
      step.pool.for_each(bundles, prepare);
    }
    step.pool.for_each(static_cast<int>(task_starts_.size()) - 1, [&](int task, int thread) {
      compute(block, task_starts_[task], task_starts_[task + 1], step.scratch + thread * thread_bytes_);
    });
  }
}

size_t Product::input_bytes(int tokens) const {
  return routines_.span_bytes * weights_->packed().format.spans * tokens;
}

int Product::spans_from(int first_span) const {
  return std::min(routines_.chunk_spans, weights_->packed().format.spans - first_span);
}

std::byte* Product::bundle_at(const Block& block, int first_span, int first_token) const {
  return block.inputs + routines_.span_bytes * (first_span * block.tokens + first_token * spans_from(first_span));
}

void Product::prepare_bundle(const Block& block, int first_token, const float* in, size_t stride) const {
  const Format& format = weights_->packed().format;
  const std::span<const int32_t> order = weights_->column_order();
  const int tokens = std::min(routines_.bundle_tokens, block.tokens - first_token);
  float gathered[kMaxChunkSpans * kSpan];
  for (int span = 0; span < format.spans; span += routines_.chunk_spans) {
    const int first = span * kSpan;
    const int padded = spans_from(span) * kSpan;
    const int count = std::min(padded, format.columns - first);
    for (int slot = 0; slot < tokens; ++slot) {
      const float* row = in + slot * stride;
      const float* values = row + first;
      if (!order.empty() || count < padded) {
        for (int at = 0; at < count; ++at) gathered[at] = row[order.empty() ? first + at : order[first + at]];
        std::fill(gathered + count, gathered + padded, 0.0F);
        values = gathered;
      }
      routines_.prepare(format, values, padded / kSpan, slot, tokens, bundle_at(block, span, first_token));
    }
  }
}

void Product::compute(const Block& block, int first_panel, int end_panel, std::byte* scratch) const {
  const Packed& packed = weights_->packed();
  const Epilogue epilogue{weights_->placements().data(), bias_.empty() ? nullptr : bias_.data(), activation_, gated_};
  const Routines::Stream stream =
      block.tokens <= routines_.bundle_tokens ? routines_.stream[block.tokens - 1] : nullptr;
  const bool by_panel = input_bytes(block.tokens) <= kCachedInputBytes;
  const ptrdiff_t panel_sums = ptrdiff_t{block.tokens} * floats_.panel_rows;
  auto* sums = reinterpret_cast<float*>(scratch + kMaxTileBytes);

  for (int first = first_panel; first < end_panel; first += kSweepPanels) {
    const int end = std::min(first + kSweepPanels, end_panel);
    const auto after = [&](Tile tile) -> Tile {
      const int next_span = tile.first_span + routines_.chunk_spans;
      const bool last_chunk = next_span >= packed.format.spans;
      if (by_panel) return last_chunk ? Tile{tile.panel + 1, 0} : Tile{tile.panel, next_span};
      if (tile.panel + 1 < end) return {tile.panel + 1, tile.first_span};
      return last_chunk ? Tile{end, 0} : Tile{first, next_span};
    };
    std::fill_n(sums, (end - first) * panel_sums, 0.0F);
    if (stream != nullptr) {
      for (int panel = first; panel < end; panel += kPanelPair) {
        stream(packed, panel, block.inputs, sums + (panel - first) * panel_sums);
      }
    } else {
      for (Tile tile{first, 0}; tile.panel < end; tile = after(tile)) {
        multiply_tile(block, tile, after(tile), scratch, sums + (tile.panel - first) * panel_sums);
      }
    }
    floats_.finish(epilogue, sums, first, end - first, block.tokens, block.out, block.out_stride);
  }
}

// The next tile's codes are fetched a few lines at a time between bundles, so that memory and arithmetic overlap.
void Product::multiply_tile(const Block& block, Tile tile, Tile next, std::byte* staged, float* sums) const {
  const Packed& packed = weights_->packed();
  const int spans = spans_from(tile.first_span);
  routines_.stage(packed, tile.panel, tile.first_span, spans, staged);

  const int bundle_tokens = routines_.bundle_tokens;
  const size_t span_bytes = packed.codes.panel_words * sizeof(uint32_t) / packed.format.spans;
  const auto* ahead = reinterpret_cast<const std::byte*>(packed.codes.words + next.panel * packed.codes.panel_words) +
                      next.first_span * span_bytes;
  const size_t ahead_bytes = next.panel < weights_->panels() ? spans_from(next.first_span) * span_bytes : 0;
  const size_t share = ceil_div<size_t>(ahead_bytes, ceil_div(block.tokens, bundle_tokens));

  const std::byte* bundle = bundle_at(block, tile.first_span, 0);
  size_t fetched = 0;
  size_t due = 0;
  for (int left = block.tokens; left > 0; left -= bundle_tokens) {
    for (due += share; fetched < std::min(due, ahead_bytes); fetched += kLine)
      __builtin_prefetch(ahead + fetched, 0, 2);
    routines_.multiply[std::min(left, bundle_tokens) - 1](staged, bundle, spans, sums);
    bundle += routines_.span_bytes * spans * bundle_tokens;
    sums += ptrdiff_t{bundle_tokens} * floats_.panel_rows;
  }
}

}  // namespace quire::cpu::gemm
