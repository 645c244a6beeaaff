#include "base/json.h"
#include "base/terminal/printable.h"
#include "cli/batch/batch_file.h"
#include "cli/commands.h"
#include "serving/flags/engine_flags.h"
#include "serving/flags/model_flags.h"
#include "serving/flags/rank_flags.h"
#include "serving/model/adapter_registry.h"
#include "verify/reply_difference.h"

namespace quire {
namespace {

using namespace std::chrono_literals;

// A line of the file: {"url": ..., "body": the request, "response": its reply}.
struct Exchange {
  size_t line = 0;
  const api::Endpoint* endpoint = nullptr;
  Json request;
  Json reply;
};

Exchange parse_exchange(const BatchLine& line) {
  const Json record = parse_json(line.text, "it");
  const auto object = [&](std::string_view key) {
    const Json* member = find_member(record, key);
    if (member == nullptr || !member->is_object()) fail("`{}` must be a JSON object", key);
    return *member;
  };
  Exchange exchange{.line = line.number};
  exchange.endpoint = &post_endpoint(Field::parse(line.text, "it")["url"]);
  exchange.request = object("body");
  exchange.reply = object("response");
  // As run-batch writes it.
  if (const Json* body = find_member(exchange.reply, "body")) exchange.reply = Json(*body);
  if (find_member(exchange.reply, "error") != nullptr) fail("`response` is an error, which has no tokens to compare");
  for (const char* key : {"choices", "output", "content", "data", "results"}) {
    if (find_member(exchange.reply, key) != nullptr) return exchange;
  }
  fail("`response` is not a whole reply: it has no choices, output, content, data or results");
}

class ReplayCommand final : public Command {
 public:
  Flags flags() override {
    Flags flags = {{"FILE", "FILE", "JSON lines, each with `url`, the request's `body` and its `response`",
                    Flag::Kind::positional, into(file_)}};
    add_model_flags(flags, options_);
    add_reply_flags(flags, options_);
    return flags;
  }

  int run() override {
    const std::vector<Exchange> exchanges = read_exchanges();
    const Json* saved_name = find_member(exchanges.front().reply, "model");
    if (options_.checkpoint.model.empty() && saved_name != nullptr && saved_name->is_string()) {
      options_.checkpoint.model = saved_name->get<std::string>();
    }
    require_model(options_.checkpoint);
    if (!lead_ranks(options_.checkpoint, options_.engine)) return 0;
    ServedModel model(options_);

    size_t differing = 0;
    for (const Exchange& exchange : exchanges) {
      const std::string difference = replay(model, exchange);
      if (!difference.empty()) ++differing;
      fmt::print("line {}: {}\n", exchange.line, difference.empty() ? "identical" : printable(difference));
      std::fflush(stdout);
    }
    fmt::print("{} of {} replies are identical\n", exchanges.size() - differing, exchanges.size());
    return differing == 0 ? 0 : 1;
  }

 private:
  std::vector<Exchange> read_exchanges() const {
    if (file_.empty()) fail("no file was given; see `quire replay --help`");
    const std::string text = read_batch_file(file_);
    std::vector<Exchange> exchanges;
    for (const BatchLine& line : split_batch_lines(text)) {
      try {
        exchanges.push_back(parse_exchange(line));
      } catch (const Error& error) {
        fail("{} line {}: {}", file_, line.number, error.what());
      }
    }
    if (exchanges.empty()) fail("{} has no request to replay", file_);
    return exchanges;
  }

  // The same request, answered whole, by this model under any name, with the seed that the server drew.
  static Json request_for(const ServedModel& model, const Exchange& exchange) {
    Json request = exchange.request;
    for (const char* key : {"stream", "stream_options"}) request.erase(key);
    const Json* name = find_member(request, "model");
    if (name != nullptr && !(name->is_string() && model.adapters().find(name->get<std::string>()))) {
      request.erase("model");
    }
    if (const Json* seed = find_member(exchange.reply, "seed")) request["seed"] = *seed;
    if (exchange.reply.contains("choices")) request["return_token_ids"] = true;
    return request;
  }

  static std::string replay(ServedModel& model, const Exchange& exchange) {
    Doorbell doorbell;
    api::Reply reply =
        answer(model, *exchange.endpoint, dump_json(request_for(model, exchange)), {.wake = [&] { doorbell.ring(); }});
    std::string body;
    while (!reply.poll(body)) doorbell.wait(1s);
    if (reply.status() != 200) {
      return fmt::format("the request now fails: {}", Field::parse(body, "an error")["error"]["message"].text());
    }
    const auto bytes_of = [&](TokenId id) {
      return model.text().has_tokenizer() ? model.text().tokenizer("")->bytes(id) : "";
    };
    return verify::reply_difference(exchange.reply, parse_json(body, "the reply"), bytes_of);
  }

  std::string file_;
  ModelOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_replay_command() { return std::make_unique<ReplayCommand>(); }

}  // namespace quire
