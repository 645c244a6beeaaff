// Gemma 3 squeezes an image into a square. Gemma 4 keeps its shape, within a budget of tokens.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "media/limits.h"
#include "media/processors/families.h"
#include "media/processors/patches.h"
#include "text/tokenizer/tokenizer.h"

namespace quire {
namespace {

// Configs spell the key in both ways.
std::string token_named(const Config& model, const Tokenizer& tokenizer, const std::string& name, int otherwise) {
  const int id = model.size(name + "_token_index", model.size(name + "_token_id", otherwise));
  if (id >= tokenizer.size()) fail(ErrorKind::unsupported, "the tokenizer has no {} token, whose id is {}", name, id);
  return std::string(tokenizer.spelling(id));
}

// The most columns and rows of tokens that keep the image's shape, and at least one of each.
ImageSize tokens_within(ImageSize size, int budget, int token_side) {
  const double scale =
      std::sqrt(static_cast<double>(budget) * token_side * token_side / static_cast<double>(size.pixels()));
  const auto columns = static_cast<int>(scale * size.width / token_side);
  const auto rows = static_cast<int>(scale * size.height / token_side);
  if (rows == 0) return {std::clamp(size.width / size.height, 1, budget), 1};
  if (columns == 0) return {1, std::clamp(size.height / size.width, 1, budget)};
  return {columns, rows};
}

// The Unified models take the pixels of a whole token as one patch.
struct TokenBudget {
  TokenBudget(const Config& config, int usual_tokens, bool is_unified, Colour background)
      : patch(small_size(config, "patch_size", 16, 256)),
        token_side(patch * small_size(config, "pooling_kernel_size", 3, 16)),
        tokens(small_size(config, "max_soft_tokens", usual_tokens, 1120)),
        cutter(config, {.mean = {0, 0, 0}, .deviation = {1, 1, 1}, .normalizes = false},
               {.side = is_unified ? token_side : patch, .channels_last = true}, background) {}

  ImageSize fit(ImageSize stored) const {
    const ImageSize across = tokens_within(stored, tokens, token_side);
    return {across.width * token_side, across.height * token_side};
  }
  int tokens_in(ImageSize size) const { return size.width / token_side * (size.height / token_side); }

  int patch;
  int token_side;
  int tokens;
  PatchCutter cutter;
};

// So many pictures, evenly spread, each after its time. `frame` is the text of one.
std::function<MediumPlan(std::string_view)> plan_timed_frames(const Config& config, const TokenBudget& budget,
                                                              const std::string& frame) {
  const int most =
      std::min(small_size(config, "num_frames", 32, kMaxSampledFrames), config.size("max_frames", kMaxSampledFrames));
  const double rate = config.number("fps", INT32_MAX);
  if (!(rate > 0)) fail("{} must have a positive fps", config.origin());
  return [=](std::string_view file) {
    const VideoFacts facts = probe_video(file);
    const auto count =
        static_cast<int>(std::clamp<double>(facts.frames / facts.frame_rate * rate, 1, std::min(most, facts.frames)));
    const ImageSize size = budget.fit(facts.size);
    MediumLayout layout{.runs = count, .run_tokens = budget.tokens_in(size)};
    std::vector<int> pictures;
    for (int i = 0; i < count; ++i) {
      pictures.push_back(static_cast<int>(static_cast<float>(i * (static_cast<double>(facts.frames) / count))));
      layout.text += fmt::format("{}{} {}", i > 0 ? " " : "", time_shown(facts, pictures.back()), frame);
    }
    return budget.cutter.plan_video(file, facts, pictures, {size}, layout);
  };
}

std::vector<MediumProcessor> within_a_budget(const ProcessorSettings& settings, const Tokenizer& tokenizer,
                                             bool is_unified) {
  const auto token = [&](const std::string& name, int usual) {
    return token_named(settings.model, tokenizer, name, usual);
  };
  const auto framed = [&](const std::string& filler) { return token("boi", 255999) + filler + token("eoi", 258882); };
  const TokenBudget still(settings.image, 280, is_unified, settings.background);
  const TokenBudget moving(settings.video, 70, is_unified, settings.background);
  const std::string image = token("image", 258880);
  const auto plan_still = [still, text = framed(image)](std::string_view file) {
    const ImageSize stored = read_image_size(file);
    const ImageSize size = still.fit(stored);
    return still.cutter.plan_still(file, stored, size, {.text = text, .run_tokens = still.tokens_in(size)});
  };
  // The first tokenizers lack this token. The model never sees a filler's id.
  const std::string video = "<|video|>";
  const std::string video_filler = tokenizer.find(video) ? video : image;
  std::vector<MediumProcessor> processors = {{.token = image,
                                              .spelling = image,
                                              .filler = image,
                                              .max_frame_tokens = still.tokens,
                                              .adjustable = {"max_soft_tokens"},
                                              .plan = plan_still},
                                             {.modality = Modality::video,
                                              .token = video,
                                              .spelling = video,
                                              .filler = video_filler,
                                              .max_frame_tokens = moving.tokens,
                                              .adjustable = {"fps", "num_frames"},
                                              .plan = plan_timed_frames(settings.video, moving, framed(video_filler))}};
  if (settings.model.has("audio_config")) {
    processors.push_back(gemma4_sound_processor(settings, is_unified, token("boa", 256000), token("audio", 258881),
                                                token("eoa", 258883)));
  }
  return processors;
}

}  // namespace

std::vector<MediumProcessor> gemma3_processors(const ProcessorSettings& settings, const Tokenizer& tokenizer) {
  const Config& config = settings.image;
  const int patch = small_size(settings.model.child("vision_config"), "patch_size", 16, 256);
  const PatchCutter cutter(config, {.filter = ResizeFilter::bilinear}, {.side = patch}, settings.background);
  const ImageSize size{small_size(config.child("size"), "width", 224, 4096),
                       small_size(config.child("size"), "height", 224, 4096)};
  if (size.width % patch != 0 || size.height % patch != 0) {
    fail("{} has a size that is not whole patches of {}", config.origin(), patch);
  }
  const std::string opening = token_named(settings.model, tokenizer, "boi", 255999);
  const std::string closing = token_named(settings.model, tokenizer, "eoi", 256000);
  const std::string filler = token_named(settings.model, tokenizer, "image", 262144);
  const MediumLayout layout{.text = "\n\n" + opening + filler + closing + "\n\n",
                            .run_tokens = config.size("image_seq_length", 256)};
  return {{.token = opening, .spelling = opening, .filler = filler, .plan = [=](std::string_view file) {
             return cutter.plan_still(file, read_image_size(file), size, layout);
           }}};
}

std::vector<MediumProcessor> gemma4_processors(const ProcessorSettings& settings, const Tokenizer& tokenizer) {
  return within_a_budget(settings, tokenizer, false);
}

std::vector<MediumProcessor> gemma4_unified_processors(const ProcessorSettings& settings, const Tokenizer& tokenizer) {
  return within_a_budget(settings, tokenizer, true);
}

}  // namespace quire
