// Idefics3 and SmolVLM: an image is cut into square tiles, and followed by the whole of it in one more.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/checked.h"
#include "media/limits.h"
#include "media/processors/families.h"
#include "media/processors/patches.h"

namespace quire {
namespace {

constexpr int kMaxScaledSide = 4096;
constexpr const char* kAround = "<fake_token_around_image>";

// The shorter side, where the longer becomes `longer`. The order of operations is transformers', as it truncates.
int shorter_side(ImageSize size, int longer) {
  const double aspect = static_cast<double>(size.width) / size.height;
  return static_cast<int>(size.width >= size.height ? longer / aspect : longer * aspect);
}

ImageSize with_sides(ImageSize like, int longer, int shorter) {
  return like.width >= like.height ? ImageSize{longer, shorter} : ImageSize{shorter, longer};
}

struct Tiling {
  PatchCutter cutter;
  int longest_side;
  int tile_side;
  int tile_tokens;
  bool splits;

  ImageSize scaled(ImageSize size) const {
    return with_sides(size, longest_side, std::max(round_up(shorter_side(size, longest_side), 2), 1));
  }

  ImageSize in_whole_tiles(ImageSize size) const {
    if (!splits) return {tile_side, tile_side};
    const int longer = round_up(std::max(size.width, size.height), tile_side);
    return with_sides(size, longer, round_up(std::max(shorter_side(size, longer), 1), tile_side));
  }

  MediumPlan operator()(std::string_view file) const {
    const ImageSize stored = read_image_size(file);
    const ImageSize first = scaled(stored);
    const ImageSize second = in_whole_tiles(first);
    const ImageSize tile{tile_side, tile_side};
    const int rows = second == tile ? 0 : second.height / tile_side;
    const int columns = second.width / tile_side;

    MediumLayout layout{.runs = rows * columns + 1, .run_tokens = tile_tokens};
    for (int row = 1; row <= rows; ++row) {
      for (int column = 1; column <= columns; ++column) {
        layout.text += fmt::format("{}<row_{}_col_{}><image>", kAround, row, column);
      }
      layout.text += row == rows ? "\n\n" : "\n";
    }
    layout.text += fmt::format("{0}<global-img><image>{0}", kAround);
    return {.layout = layout,
            .grid = cutter.grid_of(tile, layout.runs),
            .row_width = cutter.shape().numbers(),
            .working_bytes = decoding_bytes(stored) + resizing_bytes(stored, first) + resizing_bytes(first, second),
            .fill = [=, cutter = cutter](float* out) {
              Image image = cutter.resized(cutter.resized(cutter.decode(file), first), second);
              for (int i = 0; i < rows * columns; ++i) {
                out = cutter.cut(image, tile, out, 0, i % columns * tile.width, i / columns * tile.height);
              }
              cutter.cut(cutter.resized(std::move(image), tile), tile, out);
            }};
  }
};

// Below a thousand, in British English.
std::string in_words(int number) {
  constexpr std::array kSmall = {"zero",     "one",     "two",     "three",     "four",     "five",    "six",
                                 "seven",    "eight",   "nine",    "ten",       "eleven",   "twelve",  "thirteen",
                                 "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"};
  constexpr std::array kTens = {"twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"};
  if (number < 20) return kSmall.at(number);
  if (number < 100) return kTens.at(number / 10 - 2) + (number % 10 == 0 ? "" : "-" + in_words(number % 10));
  return in_words(number / 100) + " hundred" + (number % 100 == 0 ? "" : " and " + in_words(number % 100));
}

// SmolVLM2 takes each of a video's pictures as one tile, after its time.
struct Storyboard {
  Tiling tiling;
  double rate;
  int most_pictures;

  // A long video loses its first and last second.
  std::vector<int> sample(const VideoFacts& facts) const {
    const double seconds = facts.frames / facts.frame_rate;
    const auto count = static_cast<int>(std::clamp<double>(std::nearbyint(rate * seconds), 1, most_pictures));
    const bool is_trimmed = seconds - 2 > most_pictures * rate;
    const int first = is_trimmed ? static_cast<int>(facts.frame_rate) : 0;
    const int last =
        std::min(facts.frames - 1, is_trimmed ? static_cast<int>(facts.frames - facts.frame_rate) : INT32_MAX);
    std::vector<int> pictures{first};
    for (int i = 1; i < count; ++i) {
      const int picture =
          i == count - 1 ? last : static_cast<int>(i * (static_cast<double>(last - first) / (count - 1)) + first);
      if (picture > pictures.back()) pictures.push_back(picture);
    }
    return pictures;
  }

  MediumPlan operator()(std::string_view file) const {
    const VideoFacts facts = probe_video(file);
    const std::vector<int> pictures = sample(facts);
    const auto seconds = static_cast<int>(facts.frames / facts.frame_rate);
    MediumLayout layout{.runs = static_cast<int>(pictures.size()), .run_tokens = tiling.tile_tokens};
    layout.text =
        fmt::format("You are provided the following series of {} frames from a {}:{:02}:{:02} [H:MM:SS] video.\n",
                    in_words(layout.runs), seconds / 3600, seconds / 60 % 60, seconds % 60);
    for (const int picture : pictures) {
      layout.text += fmt::format("\nFrame from {0}:{1}<global-img><image>{1}", time_shown(facts, picture), kAround);
    }
    layout.text += "\n\n";
    return tiling.cutter.plan_video(file, facts, pictures,
                                    {tiling.scaled(facts.size), {tiling.tile_side, tiling.tile_side}}, layout);
  }
};

Tiling read_tiling(const ProcessorSettings& settings, const Config& config, int usual_longest_side) {
  const int patch = small_size(settings.model.child("vision_config"), "patch_size", 32, 256);
  Tiling tiling{.cutter = {config, {.filter = ResizeFilter::lanczos}, {.side = patch}, settings.background},
                .longest_side = small_size(config.child("size"), "longest_edge", usual_longest_side, kMaxScaledSide),
                .tile_side = small_size(config.child("max_image_size"), "longest_edge", 364, kMaxScaledSide),
                .tile_tokens = settings.image.size("image_seq_len", 169),
                .splits = config.flag("do_image_splitting", true)};
  if (tiling.tile_side < patch) fail("{} has tiles that are smaller than a patch of {}", config.origin(), patch);
  return tiling;
}

}  // namespace

std::vector<MediumProcessor> idefics3_processors(const ProcessorSettings& settings, const Tokenizer& /*tokenizer*/) {
  return {{.token = "<image>",
           .spelling = "<image>",
           .filler = "<image>",
           .adjustable = {"size", "do_image_splitting"},
           .plan = read_tiling(settings, settings.image, 4 * 364)}};
}

std::vector<MediumProcessor> smolvlm_processors(const ProcessorSettings& settings, const Tokenizer& tokenizer) {
  const Config& config = settings.video;
  const Config sampling = config.child("video_sampling");
  const int usual_count = config.size("max_frames", sampling.size("max_frames", 64));
  const Storyboard video{
      .tiling = read_tiling(settings, config, sampling.child("video_size").size("longest_edge", 4 * 364)),
      .rate = config.number("fps", sampling.number("fps", 1)),
      .most_pictures = std::min(
          {config.size("num_frames", usual_count), config.size("max_frames", kMaxSampledFrames), kMaxSampledFrames})};
  if (!(video.rate > 0)) fail("{} must have a positive fps", config.origin());
  std::vector<MediumProcessor> processors = idefics3_processors(settings, tokenizer);
  processors.push_back({.modality = Modality::video,
                        .token = "<video>",
                        .spelling = "<video>",
                        .filler = "<image>",
                        .adjustable = {"fps", "num_frames"},
                        .plan = video});
  return processors;
}

}  // namespace quire
