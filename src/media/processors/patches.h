#pragma once

#include <array>
#include <string_view>

#include "media/image/resize.h"
#include "media/processors/processor.h"
#include "media/video/video.h"

namespace quire {

// What a processor's class in transformers takes for keys that its config leaves out.
struct PixelDefaults {
  ResizeFilter filter = ResizeFilter::bicubic;
  std::array<double, 3> mean = {0.5, 0.5, 0.5};
  std::array<double, 3> deviation = {0.5, 0.5, 0.5};
  bool normalizes = true;
};

inline constexpr PixelDefaults kClipPixels = {.mean = {0.48145466, 0.4578275, 0.40821073},
                                              .deviation = {0.26862954, 0.26130258, 0.27577711}};

// The order of a patch's numbers: [channel][time][y][x], or [y][x][channel].
struct PatchShape {
  int side = 1;
  int times = 1;
  bool channels_last = false;

  int numbers() const { return 3 * times * side * side; }
};

// Resizes pictures, and cuts them into rows of normalised numbers.
class PatchCutter {
 public:
  PatchCutter(const Config& config, const PixelDefaults& defaults, PatchShape shape, Colour background);

  const PatchShape& shape() const { return shape_; }
  Image decode(std::string_view file) const { return decode_image(file, background_); }
  Image resized(Image image, ImageSize size) const { return resize(std::move(image), size, filter_); }
  PatchGrid grid_of(ImageSize size, int frames = 1) const {
    return {frames, size.height / shape_.side, size.width / shape_.side};
  }

  // Writes the picture of `size` whose corner is at `left` and `top`, as one time of a frame's patches. Returns the
  // end of the frame's rows.
  float* cut(const Image& image, ImageSize size, float* rows, int time = 0, int left = 0, int top = 0) const;

  // For a model that takes a whole image, of the size `stored`, as one frame of `size`.
  MediumPlan plan_still(std::string_view file, ImageSize stored, ImageSize size, MediumLayout layout) const;
  // For one that takes each of a video's `pictures` as a frame. Each is resized to `sizes` in turn.
  MediumPlan plan_video(std::string_view file, const VideoFacts& facts, const std::vector<int>& pictures,
                        const std::vector<ImageSize>& sizes, MediumLayout layout) const;

 private:
  ResizeFilter filter_;
  PatchShape shape_;
  Colour background_;
  std::array<std::array<float, 256>, 3> numbers_;  // For each channel's bytes.
};

// When a video's picture is shown, as "01:59".
std::string time_shown(const VideoFacts& facts, int picture);

// A setting that multiplies others, so it is bounded.
int small_size(const Config& config, std::string_view key, int otherwise, int most);

}  // namespace quire
