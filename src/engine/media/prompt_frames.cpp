#include "engine/media/prompt_frames.h"

#include <fmt/format.h>

#include <algorithm>

namespace quire {

PromptFrames::PromptFrames(const Request& request, std::string_view encoders) : media_(request.media) {
  if (!media_) return;
  for (const auto& position : media_->positions)
    next_position_ = std::max(next_position_, std::ranges::max(position) + 1);
  for (const auto& [medium, spans] : media_->items) {
    const PatchGrid& grid = medium->grid;
    int tokens = 0;
    for (const TokenSpan& span : spans) tokens += span.count;
    const auto frame_tokens = static_cast<int>(tokens * grid.frame_patches() / grid.patches());
    int done = 0;
    for (TokenSpan rest : spans) {
      while (rest.count > 0) {
        const int index = done / frame_tokens;
        const int row = done % frame_tokens;
        if (row == 0) {
          // The salt keeps one user from learning, by the time taken, what another has sent.
          const std::string name =
              fmt::format("{}\n{} {} {} {}x{}x{}\n{}", encoders, name_of(medium->modality), to_hex(medium->digest),
                          index, grid.frames, grid.height, grid.width, request.cache_salt);
          frames_.push_back(
              {.medium = medium, .index = index, .key = Sha256().update(name).finish(), .first = rest.first});
        }
        const TokenSpan own{rest.first, std::min(rest.count, frame_tokens - row)};
        runs_.push_back({own, frames_.size() - 1, row});
        frames_.back().end = own.end();
        rest = {own.end(), rest.count - own.count};
        done += own.count;
      }
    }
  }
}

size_t PromptFrames::count_before(int position) const {
  return static_cast<size_t>(std::ranges::upper_bound(frames_, position, {}, &PromptFrame::end) - frames_.begin());
}

std::span<PromptFrame> PromptFrames::from(int position) { return std::span(frames_).subspan(count_before(position)); }

const PromptFrame* PromptFrames::first_between(int position, int end) const {
  for (size_t index = count_before(position); index < frames_.size() && frames_[index].first < end; ++index) {
    if (frames_[index].medium->modality != Modality::audio) return &frames_[index];
  }
  return nullptr;
}

std::span<const PromptFrames::Run> PromptFrames::runs_in(TokenSpan tokens) const {
  return {std::ranges::partition_point(runs_, [&](const Run& run) { return run.tokens.end() <= tokens.first; }),
          std::ranges::partition_point(runs_, [&](const Run& run) { return run.tokens.first < tokens.end(); })};
}

std::array<int32_t, 3> PromptFrames::position_of(int token) const {
  const auto given = static_cast<int>(media_ ? media_->positions.size() : 0);
  if (token < given) return media_->positions[static_cast<size_t>(token)];
  const int32_t position = next_position_ + token - given;
  return {position, position, position};
}

void PromptFrames::hash(TokenSpan tokens, Sha256& sha) const {
  for (const Run& run : runs_in(tokens)) {
    sha.update(
        fmt::format("{} {} {} {}\n", to_hex(frame_of(run).key), run.tokens.first, run.tokens.count, run.first_row));
  }
  for (int token = tokens.first; has_positions() && token < tokens.end(); ++token) {
    const std::array<int32_t, 3> position = position_of(token);
    if (position != std::array{token, token, token})
      sha.update(fmt::format("{}: {}\n", token, fmt::join(position, " ")));
  }
}

void PromptFrames::release_before(int position) {
  for (PromptFrame& frame : std::span(frames_).first(count_before(position))) frame.encoded.reset();
}

}  // namespace quire
