#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "api/field.h"
#include "api/model_options.h"
#include "api/observer.h"
#include "api/pooling_settings.h"
#include "engine/engine.h"
#include "text/chat/chat_template.h"
#include "text/dialects/reply_format.h"
#include "text/grammar/grammar.h"
#include "text/tokenizer/tokenizer.h"

namespace quire::api {

class AdapterRegistry;
class Dispatcher;

// A chat template, and how replies to it are written.
struct ChatFormat {
  ChatTemplate chat_template;
  ReplyFormat reply;
  ReplyFormat forced_call;  // The same, but that a model with no tool dialect is given one for its grammar to enforce.
};

// A model's engines, with all that turns text into their requests. Any thread may call it. It must outlive its
// generations.
class ServedModel {
 public:
  explicit ServedModel(ModelOptions options);
  ~ServedModel();

  const ModelOptions& options() const { return options_; }
  const std::string& name() const { return options_.served_model_names.front(); }

  // One for each of --data-parallel-size. The dispatcher chooses among them.
  const std::vector<std::unique_ptr<Engine>>& engines() const { return engines_; }
  Engine& engine(int index) const { return *engines_[static_cast<size_t>(index)]; }
  Dispatcher& dispatcher() { return *dispatcher_; }
  AdapterRegistry& adapters() const { return *adapters_; }
  // Of the engine with the shortest context. On unlike devices, each engine has its own fingerprint and cache size.
  const EngineInfo& info() const { return *info_; }
  // That of the first engine that has stopped.
  std::optional<Error> failure() const;
  void reset_prefix_cache();

  bool has_tokenizer() const { return tokenizer_ != nullptr; }
  // Each rejects the request's field `needed_by` where the model is served without a tokenizer.
  const std::shared_ptr<const Tokenizer>& tokenizer(std::string_view needed_by) const;
  const ChatFormat& chat_format(std::string_view needed_by) const;
  GrammarCompiler& grammars(std::string_view needed_by);

  ChatFormat compile_chat_format(const TemplateSources& sources) const;
  const Field& default_template_kwargs() const { return default_template_kwargs_; }

  const SamplingParams& default_sampling() const { return default_sampling_; }
  std::optional<int> max_new_tokens() const { return max_new_tokens_; }
  // Of the tokenizer, the config and the generation config together.
  const std::vector<TokenId>& end_tokens() const { return end_tokens_; }

  // Of a model that embeds or classifies.
  const PoolingSettings& pooling() const { return pooling_; }

  // Below 2^53, so that a client in any language can send it back.
  int64_t draw_seed();

  // Logs each name the first time that it is seen.
  void note_ignored_fields(const std::vector<std::string>& names);

  // Call it while no request is open. Null observes nothing.
  void observe(int engine, Observer* observer);
  Observer& observer(int engine) { return *observers_[static_cast<size_t>(engine)]; }

  // Counts the choices as open and their prompts' tokens as queued, or fails with ErrorKind::exhausted.
  void admit(int engine, int choices, int64_t tokens);
  void release(int choices, int64_t tokens);

 private:
  void load_text(const Checkpoint& checkpoint);
  void load_defaults(const Checkpoint& checkpoint);

  ModelOptions options_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::optional<ChatFormat> chat_format_;
  std::optional<GrammarCompiler> grammars_;
  Field default_template_kwargs_;
  SamplingParams default_sampling_;
  std::optional<int> max_new_tokens_;
  std::vector<TokenId> end_tokens_;
  PoolingSettings pooling_;
  std::atomic<uint64_t> seed_state_;
  Observer no_observer_;
  std::vector<Observer*> observers_;

  std::mutex mutex_;  // Guards the next three.
  std::set<std::string> noted_fields_;
  int open_choices_ = 0;
  int64_t queued_tokens_ = 0;

  std::unique_ptr<Dispatcher> dispatcher_;
  std::unique_ptr<AdapterRegistry> adapters_;
  const EngineInfo* info_ = nullptr;
  std::vector<std::unique_ptr<Engine>> engines_;
};

}  // namespace quire::api
