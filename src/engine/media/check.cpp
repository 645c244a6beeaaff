#include "engine/media/check.h"

#include <algorithm>

#include "engine/adapters/adapter.h"

namespace quire {
namespace {

// Returns how many tokens it makes.
int64_t check_medium(const Medium& medium, const EngineInfo& info) {
  const std::string_view kind = name_of(medium.modality);
  const EncoderInfo* encoder = info.encoder_of(medium.modality);
  if (encoder == nullptr) fail("this model takes no {}", kind);
  const auto [frames, height, width, missing] = medium.grid;
  const int block = encoder->merge_height * encoder->merge_width;
  if (std::min({frames, height, width}) < 1 || height % encoder->merge_height != 0 ||
      width % encoder->merge_width != 0) {
    fail("the {} has {} frames of {} x {} patches, but the model takes them in blocks of {} x {}", kind, frames, height,
         width, encoder->merge_height, encoder->merge_width);
  }
  if (missing != 0 && (missing < 0 || missing >= width || height * block != 1 || encoder->is_fixed ||
                       medium.modality != Modality::audio)) {
    fail("the last frame of the {} lacks {} of its {} patches, which the model does not allow", kind, missing, width);
  }
  const int64_t patches = medium.grid.frame_patches();
  if (patches > encoder->max_patches) {
    fail("a frame of the {} makes {} tokens, but the most is {}; send a smaller one", kind, patches / block,
         encoder->max_patches / block);
  }
  if (encoder->is_fixed &&
      (patches != encoder->max_patches || (medium.modality != Modality::audio && height != width))) {
    fail("a frame of the {} has {} x {} patches, but the model takes only frames of {}", kind, height, width,
         encoder->max_patches);
  }
  if (std::ssize(medium.rows) % encoder->row_width != 0 ||
      std::ssize(medium.rows) / encoder->row_width != medium.grid.patches()) {
    fail("the {} has {} numbers, but its {} patches need {} each", kind, medium.rows.size(), medium.grid.patches(),
         encoder->row_width);
  }
  return medium.grid.patches() / block;
}

void check_positions(const Request& request, const EngineInfo& info) {
  const auto& positions = request.media->positions;
  const auto covered = static_cast<size_t>(request.media->items.back().spans.back().end());
  if (info.position_axes == 3 ? positions.size() < covered || positions.size() > request.prompt.size()
                              : !positions.empty()) {
    fail("the prompt of {} tokens comes with {} positions, but the model has {} axes", request.prompt.size(),
         positions.size(), info.position_axes);
  }
  const auto is_valid = [](const auto& axes) {
    return std::ranges::min(axes) >= 0 && std::ranges::max(axes) < 1 << 24;
  };
  if (!std::ranges::all_of(positions, is_valid)) fail("a position of the prompt's media is not from 0 to 16,777,215");
}

}  // namespace

void check_media(const Request& request, const EngineInfo& info) {
  if (!request.media || request.media->items.empty()) return;
  if (request.adapter && request.adapter->adapts_towers) {
    fail(
        "the adapter {} also changes the model's encoders, which Quire does not adapt; merge it into the model, or "
        "send it text alone",
        request.adapter->name);
  }
  // A frame that is taken in one step needs all its tokens computed, which a prompt's last may not be.
  const int64_t end = std::ssize(request.prompt) - (info.media_both_ways ? 1 : 0);
  int next = 0;
  for (const auto& [medium, spans] : request.media->items) {
    const int64_t wanted = check_medium(*medium, info);
    int64_t tokens = 0;
    for (const TokenSpan& span : spans) {
      if (span.first < next || span.count < 1 || span.count > end - span.first) {
        fail("{} placeholders from token {} overlap others, or reach the end of a prompt of {}", span.count, span.first,
             request.prompt.size());
      }
      next = span.end();
      tokens += span.count;
      if (info.media_both_ways && medium->modality != Modality::audio &&
          span.count % (wanted / medium->grid.frames) != 0) {
        fail("text lies among the placeholders of one {}, which this model takes together", name_of(medium->modality));
      }
    }
    if (tokens != wanted) {
      fail("the {} makes {} tokens, but the prompt has {} placeholders for it", name_of(medium->modality), wanted,
           tokens);
    }
  }
  check_positions(request, info);
}

}  // namespace quire
