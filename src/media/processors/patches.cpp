#include "media/processors/patches.h"

#include <utility>

#include "base/error.h"

namespace quire {
namespace {

ResizeFilter filter_in(const Config& config, ResizeFilter otherwise) {
  const std::vector<int64_t> given = config.integers("resample");
  if (given.empty()) return otherwise;
  if (given[0] < 1 || given[0] > 3) {
    fail(ErrorKind::unsupported, "{} has resample {}; 1, 2 and 3 are supported", config.origin(), given[0]);
  }
  return static_cast<ResizeFilter>(given[0]);
}

float for_channel(const Config& config, std::string_view key, const std::array<double, 3>& otherwise, size_t channel) {
  const std::vector<double> given = config.numbers(key);
  if (!given.empty() && given.size() != 3) fail("{} must give three numbers for {}", config.origin(), key);
  return static_cast<float>(given.empty() ? otherwise[channel] : given[channel]);
}

}  // namespace

PatchCutter::PatchCutter(const Config& config, const PixelDefaults& defaults, PatchShape shape, Colour background)
    : filter_(filter_in(config, defaults.filter)), shape_(shape), background_(background) {
  if (!config.flag("do_resize", true)) fail(ErrorKind::unsupported, "{} turns do_resize off", config.origin());
  const double scale = config.flag("do_rescale", true) ? config.number("rescale_factor", 1.0 / 255) : 1;
  const bool normalizes = config.flag("do_normalize", defaults.normalizes);
  for (size_t channel = 0; channel < 3; ++channel) {
    const float mean = normalizes ? for_channel(config, "image_mean", defaults.mean, channel) : 0;
    const float deviation = normalizes ? for_channel(config, "image_std", defaults.deviation, channel) : 1;
    if (deviation == 0) fail("{} has an image_std of 0", config.origin());
    for (int byte = 0; byte < 256; ++byte)
      numbers_[channel][byte] = (static_cast<float>(byte * scale) - mean) / deviation;
  }
}

float* PatchCutter::cut(const Image& image, ImageSize size, float* rows, int time, int left, int top) const {
  const int side = shape_.side;
  const int pixel_step = shape_.channels_last ? 3 : 1;
  const int channel_step = shape_.channels_last ? 1 : shape_.times * side * side;
  // Pixels past the last whole patch are dropped, as a convolution drops them.
  for (int patch_top = top; patch_top + side <= top + size.height; patch_top += side) {
    for (int patch_left = left; patch_left + side <= left + size.width; patch_left += side, rows += shape_.numbers()) {
      float* out = rows + int64_t{time} * side * side;
      for (int y = 0; y < side; ++y) {
        const uint8_t* in = image.at(patch_left, patch_top + y);
        for (int x = 0; x < side; ++x, out += pixel_step) {
          for (int64_t channel = 0; channel < 3; ++channel) out[channel * channel_step] = numbers_[channel][*in++];
        }
      }
    }
  }
  return rows;
}

MediumPlan PatchCutter::plan_still(std::string_view file, ImageSize stored, ImageSize size, MediumLayout layout) const {
  return {.layout = std::move(layout),
          .grid = grid_of(size),
          .row_width = shape_.numbers(),
          .working_bytes = decoding_bytes(stored) + resizing_bytes(stored, size),
          .fill = [cutter = *this, file, size](float* rows) {
            const Image image = cutter.resized(cutter.decode(file), size);
            for (int time = 0; time < cutter.shape_.times; ++time) cutter.cut(image, size, rows, time);
          }};
}

MediumPlan PatchCutter::plan_video(std::string_view file, const VideoFacts& facts, const std::vector<int>& pictures,
                                   const std::vector<ImageSize>& sizes, MediumLayout layout) const {
  size_t working_bytes = decoding_bytes(facts);
  for (ImageSize from = facts.size; const ImageSize& size : sizes)
    working_bytes += resizing_bytes(std::exchange(from, size), size);
  return {.layout = std::move(layout),
          .grid = grid_of(sizes.back(), static_cast<int>(pictures.size())),
          .row_width = shape_.numbers(),
          .working_bytes = working_bytes,
          .fill = [=, cutter = *this](float* rows) {
            decode_frames(file, facts, pictures, [&](Image image) {
              for (const ImageSize& size : sizes) image = cutter.resized(std::move(image), size);
              rows = cutter.cut(image, sizes.back(), rows);
            });
          }};
}

std::string time_shown(const VideoFacts& facts, int picture) {
  const auto seconds = static_cast<int>(picture / facts.frame_rate);
  return fmt::format("{:02}:{:02}", seconds / 60, seconds % 60);
}

int small_size(const Config& config, std::string_view key, int otherwise, int most) {
  const int size = config.size(key, otherwise);
  if (size > most) fail("{} has a {} of {}; the limit is {}", config.origin(), key, size, most);
  return size;
}

}  // namespace quire
