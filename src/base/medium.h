#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "base/sha256.h"

namespace quire {

enum class Modality : uint8_t { image, video, audio };

constexpr std::string_view name_of(Modality modality) {
  constexpr std::array<std::string_view, 3> kNames = {"image", "video", "audio"};
  return kNames.at(static_cast<size_t>(modality));
}

// A medium's patches. Each frame is encoded on its own: it is a whole image, a tile, the pictures of a video that one
// patch spans, or a stretch of sound, whose height is 1.
struct PatchGrid {
  int frames = 1;
  int height = 1;
  int width = 1;
  int missing = 0;  // The last frame of a sound may lack so many of its patches.

  int64_t frame_patches() const { return int64_t{height} * width; }
  int64_t patches() const { return frames * frame_patches() - missing; }
  PatchGrid of_frame(int index) const { return {1, height, index == frames - 1 ? width - missing : width}; }
};

// An image, a video or a sound, as its encoder takes it.
struct Medium {
  Modality modality = Modality::image;
  Digest digest{};  // Two media with one digest must have the same grid and the same rows.
  PatchGrid grid;
  // [frame][y][x][number]. A patch's numbers are in the order of the columns of the encoder's first weight.
  std::vector<float> rows;
};

struct TokenSpan {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
};

// The encoder's outputs, frame by frame and then row by row, replace the embeddings of the tokens in `spans`.
struct PlacedMedium {
  std::shared_ptr<const Medium> medium;
  std::vector<TokenSpan> spans;  // Ascending. A span need not end where a frame does.
};

struct PromptMedia {
  std::vector<PlacedMedium> items;  // In the prompt's order. One ends before the next begins.
  // For a model with three-axis RoPE: the time, height and width of the prompt's first tokens. Later tokens count on
  // from the greatest of them, on all axes. Empty for other models.
  std::vector<std::array<int32_t, 3>> positions;
};

}  // namespace quire
