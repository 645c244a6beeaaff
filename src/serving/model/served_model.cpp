#include "serving/model/served_model.h"

#include "base/log.h"
#include "engine/load/memory_sharing.h"
#include "media/audio/recording.h"
#include "models/family.h"
#include "models/pooling.h"
#include "serving/media/model_media.h"
#include "serving/model/adapter_registry.h"
#include "serving/model/open_model.h"
#include "serving/model/reply_fingerprint.h"
#include "serving/speech/speech_settings.h"

namespace quire {
namespace {

Task resolve_task(const ModelOptions& options, const Checkpoint& checkpoint) {
  if (options.runner == "generate") {
    if (options.engine.task > Task::generate) fail("--runner is generate, but --convert asks for pooling");
    return Task::generate;
  }
  const Task task = options.engine.task ? *options.engine.task : task_of(checkpoint);
  return task == Task::generate && options.runner == "pooling" ? Task::embed : task;
}

// A GGUF file's vocabulary is filled up to the embedding's size with ids that have no text.
int unpadded_size(const Tokenizer& tokenizer) {
  int size = tokenizer.size();
  while (size > 1 && tokenizer.bytes(size - 1).empty()) --size;
  return size;
}

}  // namespace

ServedModel::ServedModel(const ModelOptions& options) : ServedModel(options, std::make_shared<CommonStores>(options)) {
  load({});
}

ServedModel::ServedModel(ModelOptions options, std::shared_ptr<CommonStores> stores)
    : options_(std::move(options)), seeds_(options_.seed), stores_(std::move(stores)) {
  options_.served_model_names = served_names(options_);
  AdapterRegistry::check_options(options_);
  checkpoint_ = open_model(options_.checkpoint);
  architecture_ = family_of(*checkpoint_).architecture;
  is_gguf_ = checkpoint_->gguf_metadata() != nullptr;
  options_.engine.task = resolve_task(options_, *checkpoint_);
  const bool generates = options_.engine.task == Task::generate;
  if (generates && (options_.engine.pooling || options_.use_activation)) {
    fail("--pooler-config is for a model that embeds or classifies; add --runner pooling");
  }
  // The weights come last, so that a mistake in anything else shows at once.
  text_.emplace(*checkpoint_, options_);
  std::vector<TokenId> end_tokens;
  if (text_->has_tokenizer()) {
    const Tokenizer& tokenizer = *text_->tokenizer({});
    options_.engine.tokenizer_size = unpadded_size(tokenizer);
    end_tokens = tokenizer.end_tokens();
  }
  if (generates) defaults_ = read_generation_defaults(*checkpoint_, options_, std::move(end_tokens));
  media_ = std::make_unique<ModelMedia>(*checkpoint_, *text_, options_);
}

MemoryNeeds ServedModel::plan(MemoryPlanner& planner) const { return planner.plan(*checkpoint_, options_.engine); }

void ServedModel::load(std::optional<size_t> cache_bytes) {
  const std::unique_ptr<Checkpoint> checkpoint = std::move(checkpoint_);
  if (!options_.engine.kv_cache_memory_bytes) options_.engine.kv_cache_memory_bytes = cache_bytes;
  engines_.emplace(*checkpoint, options_.engine);
  admission_.emplace(options_, *engines_, stores_->memory);
  media_->start(info(), admission_->memory());
  adapters_ = std::make_unique<AdapterRegistry>(options_, info());
  if (info().task != Task::generate) pooling_ = read_pooling_settings(*checkpoint, info());
  if (info().source_rows > 0) {
    load_audio_libraries();
    speech_ = std::make_unique<SpeechSettings>(read_speech_settings(*checkpoint, *text_->tokenizer("Whisper"), info()));
  } else if (const auto settings = prompted_speech_settings(*checkpoint); settings && media_->takes(Modality::audio)) {
    speech_ = std::make_unique<SpeechSettings>(*settings);
  }
  std::erase_if(defaults_.end_tokens, [&](TokenId id) { return id < 0 || id >= info().vocabulary; });
  for (const std::unique_ptr<Engine>& engine : *engines_) {
    fingerprints_.push_back(reply_fingerprint(*this, engine->info().fingerprint));
    log_info("system_fingerprint: {}", fingerprints_.back());
  }
}

ServedModel::~ServedModel() = default;

const SpeechSettings& ServedModel::speech() const {
  if (!speech_) fail("{} does not turn speech into text; that takes a model such as openai/whisper-small", name());
  return *speech_;
}

std::string ServedModel::fingerprint(int engine, const Adapter* adapter) const {
  return fingerprint_with(fingerprints_[static_cast<size_t>(engine)], adapter);
}

}  // namespace quire
