#pragma once

#include <array>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/media/frame_cache.h"
#include "engine/request.h"

namespace quire {

// One frame of a medium in a prompt.
struct PromptFrame {
  std::shared_ptr<const Medium> medium;
  int index = 0;
  Digest key{};   // Equal keys give equal rows.
  int first = 0;  // Its tokens lie from here to `end`, perhaps with text between them.
  int end = 0;
  std::shared_ptr<EncodedFrame> encoded;  // Held from when the prompt asks for it until it has passed it.

  PatchGrid grid() const { return medium->grid.of_frame(index); }
};

// Where a sequence's media are among its tokens. It is empty for text.
class PromptFrames {
 public:
  // Tokens that take consecutive rows of one frame.
  struct Run {
    TokenSpan tokens;
    size_t frame = 0;
    int first_row = 0;
  };

  PromptFrames() = default;
  // The request's media have been checked. `encoders` identifies the towers and how the model reads them.
  PromptFrames(const Request& request, std::string_view encoders);

  // The frames that end after `position`.
  std::span<PromptFrame> from(int position);
  // The first of those that is not of sound, if it starts before `end`. Only a picture's tokens ever attend both ways.
  const PromptFrame* first_between(int position, int end) const;
  const PromptFrame& frame_of(const Run& run) const { return frames_[run.frame]; }
  // The runs that have any of these tokens.
  std::span<const Run> runs_in(TokenSpan tokens) const;

  bool has_positions() const { return media_ && !media_->positions.empty(); }
  std::array<int32_t, 3> position_of(int token) const;

  // Adds whatever, besides their ids, these tokens' keys and values depend on. That is nothing before the first medium.
  void hash(TokenSpan tokens, Sha256& sha) const;

  // Lets go of the rows of the frames that end by `position`.
  void release_before(int position);

 private:
  size_t count_before(int position) const;

  std::shared_ptr<const PromptMedia> media_;
  std::vector<PromptFrame> frames_;
  std::vector<Run> runs_;
  int32_t next_position_ = 0;  // Of the first token after those whose positions are given.
};

}  // namespace quire
