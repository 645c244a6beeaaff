#include "serving/media/model_media.h"

#include <algorithm>

#include "base/json.h"
#include "base/log.h"
#include "media/audio/recording.h"
#include "serving/input/request_error.h"

namespace quire {
namespace {

constexpr int kDefaultMediaPerPrompt = 999;

std::array<int, 3> read_limits(const std::string& text) {
  std::array limits{kDefaultMediaPerPrompt, kDefaultMediaPerPrompt, kDefaultMediaPerPrompt};
  for (const auto& [name, limit] : parse_object_flag(text, "--limit-mm-per-prompt").members()) {
    const std::optional<Modality> modality = modality_named(name);
    if (!modality) reject(limit.path(), "is not image, video or audio");
    // An object's other members are vLLM's hints for measuring memory.
    const Field count = limit.is_object() ? limit["count"] : limit;
    limits.at(static_cast<size_t>(*modality)) = count.integer(0).value_or(kDefaultMediaPerPrompt);
  }
  return limits;
}

size_t cache_capacity(const MediaOptions& options) {
  if (!options.mm_processor_cache_gb) return default_request_memory() / 4;
  const double gibibytes = *options.mm_processor_cache_gb;
  if (!(gibibytes >= 0 && gibibytes < 1e6)) fail("--mm-processor-cache-gb must not be negative or huge");
  return static_cast<size_t>(gibibytes * (1 << 30));
}

Colour read_colour(const Field& list) {
  const std::vector<Field> items = list.items();
  if (items.size() != 3) list.mismatch("three numbers");
  Colour colour{};
  for (size_t i = 0; i < 3; ++i) colour.at(i) = static_cast<uint8_t>(*items[i].required().integer(0, 255));
  return colour;
}

void apply_io_settings(const std::string& text, ProcessorSettings& settings) {
  const auto video = std::make_shared<Json>(settings.video.json());
  for (const auto& [kind, group] : parse_object_flag(text, "--media-io-kwargs").members()) {
    for (const auto& [name, value] : group.members()) {
      if (kind == "image" && name == "rgba_background_color") {
        settings.background = read_colour(value);
      } else if (kind == "video" && name == "fps") {
        if (const std::optional<double> rate = value.number(-1, 1000); rate > 0) (*video)["fps"] = *rate;
      } else if (kind == "video" && name == "num_frames") {
        if (const std::optional<int> count = value.integer(-1); count > 0) (*video)["max_frames"] = *count;
      } else {
        reject(value.path(), "is not supported; there are image.rgba_background_color, video.fps and video.num_frames");
      }
    }
  }
  settings.video = Config(video, settings.video.origin());
}

ProcessorSettings with_kwargs(const ProcessorSettings& settings, const Field& kwargs) {
  if (!kwargs.is_set()) return settings;
  return settings.changed({std::make_shared<Json>(*kwargs.object().json()), kwargs.path()});
}

// A model that also sees or reads does so without them.
bool has_audio_libraries() {
  try {
    load_audio_libraries();
    return true;
  } catch (const Error& error) {
    log_warning("audio will be refused: {}", error.what());
    return false;
  }
}

}  // namespace

std::optional<Modality> modality_named(std::string_view name) {
  for (const Modality modality : {Modality::image, Modality::video, Modality::audio}) {
    if (name_of(modality) == name) return modality;
  }
  return std::nullopt;
}

const MediumProcessor& ProcessorSet::of(Modality modality) const {
  return *std::ranges::find(processors, modality, &MediumProcessor::modality);
}

ModelMedia::ModelMedia(const Checkpoint& checkpoint, const ModelText& text, ModelOptions& options)
    : text_(text),
      trusts_requests_(options.media.trust_request_mm_kwargs),
      limits_(read_limits(options.media.limit_mm_per_prompt)),
      fetcher_(options.media.allowed_media_domains, options.media.allowed_local_media_path),
      cache_(cache_capacity(options.media)) {
  EngineOptions& engine = options.engine;
  if (!has_processors(checkpoint.config())) return;
  if (!engine.language_model_only && engine.task == Task::generate && text.has_tokenizer()) {
    read_processors(checkpoint, options.media);
  }
  engine.language_model_only = true;
  for (const MediumProcessor& processor : own_.processors) {
    if (limit_of(processor.modality) == 0) continue;
    engine.language_model_only = false;
    engine.max_frame_tokens = std::max(engine.max_frame_tokens, processor.max_frame_tokens);
  }
}

// A checkpoint whose processor is missing or unsupported still serves text.
void ModelMedia::read_processors(const Checkpoint& checkpoint, const MediaOptions& options) {
  try {
    settings_ = read_processor_settings(checkpoint.config(), checkpoint.folder());
    apply_io_settings(options.media_io_kwargs, *settings_);
    settings_ = with_kwargs(*settings_, parse_object_flag(options.mm_processor_kwargs, "--mm-processor-kwargs"));
    own_ = processors({});
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    log_warning("the model will take only text: {}", error.what());
  }
}

void ModelMedia::start(const EngineInfo& engine, RequestMemory& memory) {
  memory_ = &memory;
  if (own_.processors.empty()) return;
  if (const EncoderInfo* tower = engine.encoder_of(Modality::image)) {
    settings_->max_frame_tokens = tower->max_patches / (tower->merge_height * tower->merge_width);
    own_ = processors({});
  }
  for (const MediumProcessor& processor : own_.processors) {
    const bool is_sound = processor.modality == Modality::audio;
    if (engine.encoder_of(processor.modality) == nullptr || limit_of(processor.modality) == 0) continue;
    if (is_sound && !has_audio_libraries()) continue;
    placeholders_.push_back({std::string(name_of(processor.modality)), processor.token, processor.spelling});
    if (is_sound) {
      log_info("it takes audio");
    } else {
      log_info("it takes {}s, of at most {} tokens a frame", name_of(processor.modality), *settings_->max_frame_tokens);
    }
  }
}

bool ModelMedia::takes(Modality modality) const {
  return std::ranges::count(placeholders_, name_of(modality), &MediumPlaceholder::kind) > 0;
}

ProcessorSet ModelMedia::processors(const Field& changes) const {
  if (changes.is_set() && !trusts_requests_) {
    reject(changes.path(), "is accepted only by a server started with --trust-request-mm-kwargs");
  }
  const ProcessorSettings settings = with_kwargs(*settings_, changes);
  return {make_processors(settings, *text_.tokenizer({})), settings.identity()};
}

}  // namespace quire
