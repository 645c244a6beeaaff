#include "media/processors/processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config/model_config.h"
#include "media/processors/families.h"
#include "text/tokenizer/tokenizer.h"

namespace quire {
namespace {

constexpr auto kProcessorFamilies = std::to_array<std::pair<std::string_view, MakeProcessors*>>({
    {"Idefics3ForConditionalGeneration", idefics3_processors},
    {"SmolVLMForConditionalGeneration", smolvlm_processors},
    {"Qwen2VLForConditionalGeneration", qwen2_vl_processors},
    {"Qwen2_5_VLForConditionalGeneration", qwen2_5_vl_processors},
    {"Qwen3VLForConditionalGeneration", qwen3_vl_processors},
    {"Qwen3VLMoeForConditionalGeneration", qwen3_vl_processors},
    {"Qwen3_5ForConditionalGeneration", qwen3_vl_processors},
    {"Qwen3_5MoeForConditionalGeneration", qwen3_vl_processors},
    {"Qwen4ExpForConditionalGeneration", qwen3_vl_processors},
    {"Qwen4MoeForConditionalGeneration", qwen3_vl_processors},
    {"Gemma3ForConditionalGeneration", gemma3_processors},
    {"Gemma4ForConditionalGeneration", gemma4_processors},
    {"Gemma4UnifiedForConditionalGeneration", gemma4_unified_processors},
    {"Mistral3ForConditionalGeneration", pixtral_processors},
    {"Qwen3ASRForConditionalGeneration", qwen3_asr_processors},
    {"VoxtralForConditionalGeneration", voxtral_processors},
});

MakeProcessors* family_of(const Config& model) {
  for (const std::string& architecture : model.texts("architectures")) {
    for (const auto& [name, make] : kProcessorFamilies) {
      if (name == architecture) return make;
    }
  }
  return nullptr;
}

// Objects are merged member by member.
Config laid_over(const Config& under, const Json& over, std::string origin) {
  const auto merged = std::make_shared<Json>(under.json());
  merged->update(over, true);
  return {merged, std::move(origin)};
}

Config with_changes(const Config& stored, const Config& changes) {
  if (changes.json().empty()) return stored;
  Json over = changes.json();
  // A file may bound the pixels in both ways, and then its min_pixels and max_pixels would win over a user's `size`.
  for (const auto& [edge, bound] : {std::pair{"shortest_edge", "min_pixels"}, {"longest_edge", "max_pixels"}}) {
    if (changes.child("size").has(edge) && !changes.has(bound)) over[bound] = nullptr;
  }
  return laid_over(stored, over, changes.origin());
}

}  // namespace

std::string ProcessorSettings::identity() const {
  return fmt::format("{} {} {} {} {} {}", dump_json(image.json()), dump_json(video.json()), dump_json(changes.json()),
                     fmt::join(background, ","), max_frame_tokens.value_or(0),
                     model.child("vision_config").number("tokens_per_second", 0));
}

ProcessorSettings ProcessorSettings::changed(const Config& more) const {
  ProcessorSettings result = *this;
  result.changes = with_changes(changes, more);
  // Each is a way to say how many frames to take.
  if (more.has("fps") && !more.has("num_frames")) {
    result.changes = laid_over(result.changes, {{"num_frames", nullptr}}, more.origin());
  }
  return result;
}

bool has_processors(const Config& model) { return family_of(model) != nullptr; }

ProcessorSettings read_processor_settings(const Config& model, const std::filesystem::path& folder) {
  const Config none(std::make_shared<Json>(Json::object()), "the processor's settings");
  const auto with_video = [&](const Config& image, const Config& video, const Config& audio) {
    return ProcessorSettings{model, image, video.json().empty() ? image : video, audio, none};
  };
  // Those of a GGUF file, and of Mistral's own format, are translated into the config.
  if (folder.empty() || model.has("image_processor")) {
    if (!model.has("image_processor") && !model.has("audio_config"))
      fail(ErrorKind::unsupported, "the model has no mmproj file");
    return with_video(model.child("image_processor"), model.child("video_processor"), none);
  }
  const Config shared = read_optional_config(folder / "processor_config.json");
  const auto part = [&](const char* key, const char* file) {
    return shared.has(key) ? shared.child(key) : read_optional_config(folder / file);
  };
  const Config image = part("image_processor", "preprocessor_config.json");
  const Config audio = part("feature_extractor", "preprocessor_config.json");
  if (model.has("audio_config") && !model.has("vision_config")) return with_video(none, none, audio);
  if (image.json().empty()) fail(ErrorKind::unsupported, "{} has no preprocessor_config.json", folder.string());
  return with_video(laid_over(shared, image.json(), image.origin()),
                    part("video_processor", "video_preprocessor_config.json"), audio);
}

std::vector<MediumProcessor> make_processors(const ProcessorSettings& settings, const Tokenizer& tokenizer) {
  ProcessorSettings merged = settings;
  merged.image = with_changes(settings.image, settings.changes);
  merged.video = with_changes(settings.video, settings.changes);
  std::vector<MediumProcessor> processors = family_of(settings.model)(merged, tokenizer);
  std::vector<std::string_view> known;
  for (const MediumProcessor& processor : processors) {
    known.insert(known.end(), processor.adjustable.begin(), processor.adjustable.end());
    if (!tokenizer.find(processor.filler)) {
      fail(ErrorKind::unsupported, "the tokenizer has no token {}", processor.filler);
    }
  }
  for (const auto& [name, value] : settings.changes.json().items()) {
    if (value.is_null() || std::ranges::count(known, name) > 0) continue;
    fail("{} has '{:.40}', but this model's processor takes {}", settings.changes.origin(), name,
         known.empty() ? "no settings" : fmt::format("only {}", fmt::join(known, ", ")));
  }
  return processors;
}

}  // namespace quire
