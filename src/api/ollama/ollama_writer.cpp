#include "api/ollama/ollama_writer.h"

#include <fmt/chrono.h>

#include "api/openai/token_logprobs.h"
#include "api/reply/phases.h"
#include "base/json.h"
#include "serving/model/adapter_registry.h"

namespace quire::api {

std::string ollama_time(int64_t seconds_since_1970) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(seconds_since_1970));
}

void OllamaWriter::write_whole(const std::vector<Delta>& choices, std::string& out) {
  gather_calls(choices.front());
  write(choices.front(), out);
}

// As in Ollama's own stream, the last line has the figures and no text.
void OllamaWriter::stream_delta(const Delta& delta, std::string& out) {
  gather_calls(delta);
  const auto add_line = [&](const Delta& part) {
    std::string line;
    write(part, line);
    out += line + "\n";
  };
  const bool has_text =
      std::ranges::any_of(delta.blocks, [](const Block& block) { return block.kind != Block::Kind::call; });
  std::vector<Block> open_calls = delta.ending ? std::vector<Block>() : std::exchange(calls_, {});
  if (has_text || !calls_.empty() || (generation_.prepared().request.sampling.logprobs && !delta.tokens.empty())) {
    add_line({.tokens = delta.tokens, .blocks = delta.blocks});
  }
  calls_ = std::move(open_calls);
  if (delta.ending) add_line({.ending = delta.ending});
}

void OllamaWriter::stream_failure(const Failure& failure, std::string& out) {
  out += error_body(failure, kProtocol) + "\n";
}

// A call that the reply's end has cut off is no call.
void OllamaWriter::gather_calls(const Delta& delta) {
  for (const Block& block : delta.blocks) {
    if (block.kind == Block::Kind::call) append_block(calls_, block);
  }
  if (delta.ending) std::erase_if(calls_, [](const Block& call) { return !Json::accept(call.text); });
}

void OllamaWriter::write(const Delta& delta, std::string& out) const {
  const PreparedRequest& prepared = generation_.prepared();
  JsonWriter json(out);
  json.begin_object().member("model", name_with(generation_.model().name(), prepared.request.adapter.get()));
  json.member("created_at", ollama_time(unix_time()));
  if (is_chat_) json.begin_object("message").member("role", "assistant");
  json.member(is_chat_ ? "content" : "response", joined_text(delta.blocks, Block::Kind::content));
  if (const std::string thinking = joined_text(delta.blocks, Block::Kind::reasoning); !thinking.empty()) {
    json.member("thinking", thinking);
  }
  if (!calls_.empty()) write_calls(json);
  if (is_chat_) json.end_object();
  if (prepared.request.sampling.logprobs && !delta.tokens.empty()) {
    write_token_logprobs(json.key("logprobs"), delta.tokens, *prepared.tokenizer, false);
  }
  json.member("done", delta.ending.has_value());
  if (delta.ending) write_ending(json, *delta.ending);
  json.end_object();
}

void OllamaWriter::write_calls(JsonWriter& json) const {
  json.begin_array("tool_calls");
  for (const Block& call : calls_) {
    json.begin_object().member("id", call.id).begin_object("function").member("index", call.call);
    // Written again, since a line of the stream may hold no line break.
    json.member("name", call.name).key("arguments").raw(Field::parse(call.text, "a call's arguments").dump());
    json.end_object().end_object();
  }
  json.end_array();
}

void OllamaWriter::write_ending(JsonWriter& json, const Ending& ending) const {
  const Usage& usage = generation_.usage();
  const Phases phases(generation_, 0);
  json.member("done_reason", ending.reason == Ending::Reason::length ? "length" : "stop");
  json.member("total_duration", (phases.waiting + phases.prefill + phases.decode).count());
  json.member("load_duration", phases.waiting.count());
  json.member("prompt_eval_count", usage.prompt_tokens).member("prompt_eval_duration", phases.prefill.count());
  json.member("eval_count", usage.completion_tokens).member("eval_duration", phases.decode.count());
  json.member("system_fingerprint", generation_.fingerprint()).member("seed", generation_.prepared().request.seed);
}

}  // namespace quire::api
