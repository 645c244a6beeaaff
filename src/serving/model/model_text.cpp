#include "serving/model/model_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "serving/input/json_writer.h"
#include "serving/input/request_error.h"
#include "text/chat/built_in/mistral.h"
#include "text/chat/reasoning_effort.h"

namespace quire {
namespace {

Field read_effort_map(const std::string& text) {
  Field map = parse_object_flag(text, "--reasoning-effort-map");
  for (const auto& [effort, mapped] : map.members()) {
    if (std::ranges::count(kReasoningEfforts, effort) == 0) {
      fail("--reasoning-effort-map has the key '{}', but the efforts are {}", effort,
           fmt::join(kReasoningEfforts, ", "));
    }
    if (!mapped.is_text() || !mapped.is_set()) fail("--reasoning-effort-map must map '{}' to a word", effort);
  }
  return map;
}

}  // namespace

ModelText::ModelText(const Checkpoint& checkpoint, const ModelOptions& options)
    : options_(options),
      default_template_kwargs_(
          parse_object_flag(options.default_chat_template_kwargs, "--default-chat-template-kwargs")),
      reasoning_effort_map_(read_effort_map(options.reasoning_effort_map)) {
  if (options.skip_tokenizer_init) return;
  const std::filesystem::path path = options_.tokenizer;
  TemplateSources templates;
  const FileFormat format = options_.checkpoint.tokenizer_format;
  bool is_mistrals = format == FileFormat::mistral;
  if (path.empty() || path == options_.checkpoint.model) {
    tokenizer_ = load_tokenizer(checkpoint);
    templates = find_chat_templates(checkpoint);
    is_mistrals = checkpoint.tokenizer_format() == FileFormat::mistral;
  } else if ((std::filesystem::exists(path) && path.extension() != ".gguf") || path.extension() == ".json") {
    tokenizer_ = load_tokenizer(path, format);
    templates = find_chat_templates(std::filesystem::is_directory(path) ? path : absolute(path).parent_path());
  } else {
    const std::unique_ptr<Checkpoint> other = open_checkpoint({.model = options_.tokenizer,
                                                               .download_dir = options_.checkpoint.download_dir,
                                                               .dummy_weights = true,
                                                               .tokenizer_format = format});
    tokenizer_ = load_tokenizer(*other);
    templates = find_chat_templates(*other);
  }
  if (const MistralFormat* mistral = tokenizer_->mistral_format(); mistral && (is_mistrals || templates.empty())) {
    templates = {{"default", mistral_template(*mistral)}};
  }
  if (templates.empty()) templates = find_chat_templates(checkpoint);

  grammars_.emplace(tokenizer_, options_.grammar_compile_timeout.value_or(GrammarCompiler::kDefaultSeconds));
  chat_format_ = compile_chat_format(choose_chat_templates(options_.chat_template, std::move(templates)));
  if (options_.engine.task != Task::generate || checkpoint.config().flag("is_encoder_decoder", false)) return;
  if (chat_format_->chat_template.empty()) {
    log_warning("the model has no chat template, so chat requests will be refused; --chat-template gives it one");
  } else {
    log_info("tool calls: {}; reasoning: {}", chat_format_->reply.tools_name(), chat_format_->reply.reasoning_name());
  }
}

ChatFormat ModelText::compile_chat_format(const TemplateSources& sources) const {
  ChatTemplate chat_template(sources, tokenizer_->named_tokens(),
                             parse_content_format(options_.chat_template_content_format));
  const std::string& source = chat_template.source(true);
  const ReplyFormat reply(source, options_.tool_call_parser, options_.reasoning_parser, options_.checkpoint.plugins);
  if (reply.tools() != nullptr) return {std::move(chat_template), reply, reply};
  const ReplyFormat generic(source, "generic", options_.reasoning_parser, options_.checkpoint.plugins);
  // A template that prints tools teaches the model a format of its own, which would go unread.
  const bool teaches_generic = !chat_template.prints_tools() && options_.tool_call_parser != "none";
  return {std::move(chat_template), teaches_generic ? generic : reply, generic};
}

std::string ModelText::identity() const {
  if (!tokenizer_) return {};
  std::string text;
  JsonWriter json(text);
  const ChatTemplate& chat_template = chat_format_->chat_template;
  json.begin_object().member("template", chat_template.source(false));
  json.member("tool_template", chat_template.source(true)).begin_object("named_tokens");
  for (const auto& [name, token] : tokenizer_->named_tokens()) json.member(name, token);
  auto kwargs = default_template_kwargs_.members();
  std::ranges::sort(kwargs, {}, &std::pair<std::string, Field>::first);
  json.end_object().begin_object("kwargs");
  for (const auto& [name, value] : kwargs) json.key(name).raw(value.dump());
  json.end_object().member("content_format", options_.chat_template_content_format);
  json.member("tools", chat_format_->reply.tools_name()).member("reasoning", chat_format_->reply.reasoning_name());
  for (const std::string_view effort : kReasoningEfforts) {
    if (const Field mapped = reasoning_effort_map_[effort])
      json.member(fmt::format("effort_{}", effort), mapped.text());
  }
  json.member("special_tokens_in_messages", options_.allow_special_tokens_in_messages);
  json.member("hides_tools", options_.exclude_tools_when_tool_choice_none);
  json.member("disable_any_whitespace", options_.disable_any_whitespace);
  json.member("disable_additional_properties", options_.disable_additional_properties).end_object();
  return text;
}

const std::shared_ptr<const Tokenizer>& ModelText::tokenizer(std::string_view needed_by) const {
  if (!tokenizer_) reject(needed_by, "needs a tokenizer, and the server was started with --skip-tokenizer-init");
  return tokenizer_;
}

const ChatFormat& ModelText::chat_format(std::string_view needed_by) const {
  tokenizer(needed_by);
  return *chat_format_;
}

GrammarCompiler& ModelText::grammars(std::string_view needed_by) {
  tokenizer(needed_by);
  return *grammars_;
}

}  // namespace quire
