#include "api/served_model.h"

#include <algorithm>
#include <filesystem>

#include "api/adapter_registry.h"
#include "api/dispatcher.h"
#include "api/engine_set.h"
#include "api/failure.h"
#include "api/random_id.h"
#include "api/sampling_fields.h"
#include "base/files.h"
#include "base/log.h"
#include "models/pooling.h"

namespace quire::api {
namespace {

constexpr size_t kMaxNotedFields = 256;

Field parse_object_flag(const std::string& text, const std::string& flag) {
  return text.empty() ? Field() : Field::parse(text, flag, flag).object();
}

void add_end_tokens(const Field& config, std::vector<TokenId>& tokens) {
  const Field ids = config["eos_token_id"];
  for (const Field& id : ids.is_list() ? ids.items() : std::vector{ids}) {
    if (const std::optional<int> token = id.integer(-1)) tokens.push_back(*token);
  }
}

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

// Valid while the config is.
Field view_of(const Config& config) {
  return {std::shared_ptr<const Json>(std::shared_ptr<void>(), &config.json()), config.origin()};
}

}  // namespace

ServedModel::ServedModel(ModelOptions options)
    : options_(std::move(options)),
      default_template_kwargs_(
          parse_object_flag(options_.default_chat_template_kwargs, "--default-chat-template-kwargs")),
      seed_state_(options_.seed ? static_cast<uint64_t>(*options_.seed) : random_bits()) {
  if (options_.served_model_names.empty()) options_.served_model_names = {options_.checkpoint.model};
  AdapterRegistry::check_options(options_);
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(options_.checkpoint);
  options_.engine.task = resolve_task(options_, *checkpoint);
  const bool generates = options_.engine.task == Task::generate;
  if (generates && (options_.engine.pooling || options_.use_activation)) {
    fail("--pooler-config is for a model that embeds or classifies; add --runner pooling");
  }
  // The weights come last, so that a mistake in anything else shows at once.
  if (!options_.skip_tokenizer_init) load_text(*checkpoint);
  if (generates) load_defaults(*checkpoint);
  engines_ = load_engines(*checkpoint, options_.engine);
  observers_.assign(engines_.size(), &no_observer_);
  std::vector<Dispatcher::Cache> caches;
  for (const std::unique_ptr<Engine>& engine : engines_) {
    const EngineInfo& own = engine->info();
    if (info_ == nullptr || own.max_model_len < info_->max_model_len) info_ = &own;
    const int groups = std::max(static_cast<int>(own.cache_groups.size()), 1);
    caches.push_back({own.page_tokens, own.prefix_caching ? own.pages / groups : 0});
  }
  adapters_ = std::make_unique<AdapterRegistry>(options_, info());
  dispatcher_ = std::make_unique<Dispatcher>(caches);
  if (!generates) pooling_ = read_pooling_settings(*checkpoint, info());

  std::erase_if(end_tokens_, [&](TokenId id) { return id < 0 || id >= info().vocabulary; });
  std::sort(end_tokens_.begin(), end_tokens_.end());
  end_tokens_.erase(std::unique(end_tokens_.begin(), end_tokens_.end()), end_tokens_.end());
}

ServedModel::~ServedModel() = default;

std::optional<Error> ServedModel::failure() const {
  for (const std::unique_ptr<Engine>& engine : engines_) {
    if (std::optional<Error> error = engine->failure()) return error;
  }
  return std::nullopt;
}

void ServedModel::reset_prefix_cache() {
  for (const std::unique_ptr<Engine>& engine : engines_) engine->reset_prefix_cache();
  dispatcher_->forget_prefixes();
}

void ServedModel::observe(int engine, Observer* observer) {
  observers_[static_cast<size_t>(engine)] = observer != nullptr ? observer : &no_observer_;
}

void ServedModel::load_text(const Checkpoint& checkpoint) {
  const std::filesystem::path path = options_.tokenizer;
  TemplateSources templates;
  if (path.empty() || path == options_.checkpoint.model) {
    tokenizer_ = load_tokenizer(checkpoint);
    templates = find_chat_templates(checkpoint);
  } else if (std::filesystem::is_directory(path) || path.extension() == ".json") {
    tokenizer_ = load_tokenizer(path);
    templates = find_chat_templates(std::filesystem::is_directory(path) ? path : absolute(path).parent_path());
  } else {
    const std::unique_ptr<Checkpoint> other = open_checkpoint(
        {.model = options_.tokenizer, .download_dir = options_.checkpoint.download_dir, .dummy_weights = true});
    tokenizer_ = load_tokenizer(*other);
    templates = find_chat_templates(*other);
  }
  if (templates.empty()) templates = find_chat_templates(checkpoint);

  options_.engine.tokenizer_size = unpadded_size(*tokenizer_);
  end_tokens_ = tokenizer_->end_tokens();
  grammars_.emplace(tokenizer_, options_.grammar_compile_timeout.value_or(GrammarCompiler::kDefaultSeconds));
  chat_format_ = compile_chat_format(choose_chat_templates(options_.chat_template, std::move(templates)));
  if (options_.engine.task != Task::generate) return;
  if (chat_format_->chat_template.empty()) {
    log_warning("the model has no chat template, so chat requests will be refused; --chat-template gives it one");
  } else {
    log_info("tool calls: {}; reasoning: {}", chat_format_->reply.tools_name(), chat_format_->reply.reasoning_name());
  }
}

void ServedModel::load_defaults(const Checkpoint& checkpoint) {
  const Field own = view_of(checkpoint.generation_config());
  Field chosen;
  if (options_.generation_config == "auto") {
    chosen = own;
  } else if (options_.generation_config != "vllm") {
    const std::filesystem::path file = std::filesystem::path(options_.generation_config) / "generation_config.json";
    chosen = Field::parse(read_file(file), file.string(), file.string());
  }
  const Field overrides = parse_object_flag(options_.override_generation_config, "--override-generation-config");

  for (const Field& config : {view_of(checkpoint.config()), own, chosen, overrides})
    add_end_tokens(config, end_tokens_);
  const auto apply = [&](const Field& config) {
    Body settings(config);
    read_sampling_numbers(settings, default_sampling_);
    if (const std::optional<int> cap = settings.take("max_new_tokens").integer(1)) max_new_tokens_ = cap;
    settings.take("eos_token_id");
    return settings.ignored();
  };
  if (chosen) apply(chosen);
  if (overrides) {
    for (const std::string& name : apply(overrides)) reject(overrides[name].path(), "is not supported");
  }
  const SamplingParams& sampling = default_sampling_;
  log_info("sampling defaults: temperature {}, top_k {}, top_p {}, min_p {}, repetition_penalty {}{}",
           sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p, sampling.repetition_penalty,
           max_new_tokens_ ? fmt::format("; replies are capped at {} tokens", *max_new_tokens_) : "");
}

ChatFormat ServedModel::compile_chat_format(const TemplateSources& sources) const {
  ChatTemplate chat_template(sources, tokenizer_->named_tokens(),
                             parse_content_format(options_.chat_template_content_format));
  const std::string& source = chat_template.source(true);
  const ReplyFormat reply(source, options_.tool_call_parser, options_.reasoning_parser);
  const ReplyFormat forced =
      reply.tools() != nullptr ? reply : ReplyFormat(source, "hermes", options_.reasoning_parser);
  return {std::move(chat_template), reply, forced};
}

const std::shared_ptr<const Tokenizer>& ServedModel::tokenizer(std::string_view needed_by) const {
  if (!tokenizer_) reject(needed_by, "needs a tokenizer, and the server was started with --skip-tokenizer-init");
  return tokenizer_;
}

const ChatFormat& ServedModel::chat_format(std::string_view needed_by) const {
  tokenizer(needed_by);
  return *chat_format_;
}

GrammarCompiler& ServedModel::grammars(std::string_view needed_by) {
  tokenizer(needed_by);
  return *grammars_;
}

int64_t ServedModel::draw_seed() {
  // An odd step visits every seed once. The sampler hashes its seed, so neighbours give unrelated noise.
  return static_cast<int64_t>(seed_state_.fetch_add(0x9E3779B97F4A7C15) % (uint64_t{1} << 53));
}

void ServedModel::note_ignored_fields(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const std::lock_guard lock(mutex_);
    if (noted_fields_.size() < kMaxNotedFields && noted_fields_.insert(name).second) {
      log_warning("a request's `{}` has no effect here and is ignored", name);
    }
  }
}

void ServedModel::admit(int engine, int choices, int64_t tokens) {
  const std::lock_guard lock(mutex_);
  if (const auto limit = options_.max_num_queued_reqs; limit && open_choices_ + choices > *limit) {
    if (choices > *limit) reject("n", "asks for {} choices, and --max-num-queued-reqs is {}", choices, *limit);
    observer(engine).turned_away("max_num_queued_reqs");
    fail(ErrorKind::exhausted, "the server is full: --max-num-queued-reqs is {}; try again later", *limit);
  }
  if (const auto limit = options_.max_num_queued_tokens; limit && queued_tokens_ >= *limit) {
    observer(engine).turned_away("max_num_queued_tokens");
    fail(ErrorKind::exhausted, "the server is full: --max-num-queued-tokens is {}; try again later", *limit);
  }
  open_choices_ += choices;
  queued_tokens_ += tokens;
}

void ServedModel::release(int choices, int64_t tokens) {
  const std::lock_guard lock(mutex_);
  open_choices_ -= choices;
  queued_tokens_ -= tokens;
}

}  // namespace quire::api
