#include "backend/cuda/attention/schedule.h"

#include <algorithm>

#include "base/checked.h"

namespace quire::cuda {
namespace {

constexpr int kMaxDraftingRun = 17;
constexpr int kLongTextTiles = 20;  // From here on, folding in one block takes longer than a further kernel does.

// An item is a block for each KV head.
int busy_items(const Program& program, const Capabilities& device) {
  int kv_heads = device.multiprocessors;
  for (const CacheInfo& cache : program.caches) kv_heads = std::min(kv_heads, cache.kv_heads);
  return ceil_div(2 * device.multiprocessors - 8, kv_heads);
}

int tiles_of(const BatchSequence& sequence) {
  return ceil_div(sequence.first_position + sequence.token_count, kTileKeys);
}

// Drafts stay with the decode kernel, since only its steps are replayed from graphs.
bool decodes(const BatchSequence& sequence) {
  return sequence.token_count <= kMaxDecodeRun ||
         (sequence.draft_tokens > 0 && sequence.token_count <= kMaxDraftingRun);
}

// A text a little longer than its share is quicker whole.
int pieces_of(int tiles, int piece_tiles) { return std::max((tiles + piece_tiles / 2) / piece_tiles, 1); }

// The length of piece that lets all decode items run at once, or 0 if there is none.
int one_wave_tiles(std::span<const BatchSequence> sequences, int64_t all_tiles, int wave_items) {
  if (wave_items == 0) return 0;
  const auto piece_tiles = static_cast<int>(ceil_div<int64_t>(all_tiles, wave_items));
  int items = 0;
  for (const BatchSequence& sequence : sequences) {
    if (decodes(sequence)) items += sequence.token_count * pieces_of(tiles_of(sequence), piece_tiles);
  }
  return items <= wave_items ? piece_tiles : 0;
}

bool is_latent(const CacheInfo& cache) { return cache.latent_size > 0; }

}  // namespace

int max_partials(const CompileOptions& options) {
  constexpr int64_t kLimit = 8192;  // A million tokens of context.
  const int64_t tiles = ceil_div<int64_t>(options.max_length, kTileKeys);
  return static_cast<int>(std::min(kLimit, tiles * options.max_sequences * kMaxDecodeRun));
}

AttentionSchedule::AttentionSchedule(const Program& program, const CompileOptions& options, const Capabilities& device)
    : max_partials_(max_partials(options)),
      busy_items_(std::max(busy_items(program, device), 1)),
      wave_items_(std::ranges::any_of(program.caches, is_latent) ? device.multiprocessors : 0) {}

void AttentionSchedule::plan(std::span<const BatchSequence> sequences) {
  decode_.clear();
  prefill_.clear();
  shares_long_text_ = false;
  int64_t all_tiles = 0;
  for (const BatchSequence& sequence : sequences) {
    if (decodes(sequence)) all_tiles += int64_t{sequence.token_count} * tiles_of(sequence);
  }
  int piece_tiles = one_wave_tiles(sequences, all_tiles, wave_items_);
  if (piece_tiles == 0) piece_tiles = static_cast<int>(ceil_div<int64_t>(all_tiles, busy_items_));
  int partials = 0;
  for (int32_t index = 0; index < std::ssize(sequences); ++index) {
    const BatchSequence& sequence = sequences[static_cast<size_t>(index)];
    const int count = sequence.token_count;
    if (!decodes(sequence)) {
      for (int done = 0; done < count; done += kPrefillRun) {
        prefill_.push_back(
            {index, sequence.first_token + done, std::min(kPrefillRun, count - done), sequence.first_position + done});
      }
      continue;
    }
    const int tiles = tiles_of(sequence);
    for (int row = sequence.first_token; row < sequence.first_token + count; ++row) {
      const int pieces = partials + tiles > max_partials_ ? 1 : pieces_of(tiles, piece_tiles);
      for (int piece = 0; piece < pieces; ++piece) decode_.push_back({index, row, piece, pieces, partials});
      if (pieces > 1) partials += tiles;
      shares_long_text_ |= pieces > 1 && tiles >= kLongTextTiles;
    }
  }
  std::ranges::stable_sort(decode_, std::greater{}, [&](const DecodeItem& item) {
    return tiles_of(sequences[static_cast<size_t>(item.sequence)]) / item.pieces;
  });
  std::ranges::stable_sort(prefill_, std::greater{},
                           [](const PrefillItem& item) { return item.first_position + item.rows; });
}

}  // namespace quire::cuda
