#include <fmt/format.h>

#include "base/log.h"
#include "base/terminal/log_sink.h"
#include "cli/commands.h"
#include "cli/serve/registry_flags.h"
#include "cli/serve/server_flags.h"
#include "server/http_server.h"
#include "serving/flags/rank_flags.h"

namespace quire {
namespace {

// A route and a body that the model can answer.
std::pair<std::string_view, std::string_view> first_request(const ServedModel& model) {
  const EngineInfo& info = model.info();
  if (info.task != Task::generate) {
    if (!model.text().has_tokenizer()) return {"/pooling", R"({"input": [1, 2, 3]})"};
    if (model.pooling().labels_tokens) return {"/pooling", R"({"input": "Hello!"})"};
    if (model.pooling().width == 1) return {"/v1/rerank", R"({"query": "A pet", "documents": ["A car", "A cat"]})"};
    return {info.task == Task::embed ? "/v1/embeddings" : "/classify", R"({"input": "Hello!"})"};
  }
  if (!model.text().has_tokenizer()) return {"/v1/completions", R"({"prompt": [1, 2, 3]})"};
  if (model.text().chat_format({}).chat_template.empty())
    return {"/v1/completions", R"({"prompt": "Once upon a time"})"};
  return {"/v1/chat/completions", R"({"messages": [{"role": "user", "content": "Hello!"}]})"};
}

std::string summary_of(const std::vector<ModelCard>& cards) {
  constexpr size_t kMostNamed = 8;
  if (cards.empty()) return "no model until `quire pull` fetches one,";
  std::vector<std::string_view> names;
  for (const ModelCard& card : std::span(cards).first(std::min(cards.size(), kMostNamed))) names.push_back(card.name);
  return fmt::format("{}{}", fmt::join(names, ", "),
                     cards.size() > kMostNamed ? fmt::format(" and {} more", cards.size() - kMostNamed) : "");
}

class ServeCommand : public Command {
 public:
  Flags flags() override {
    Flags flags;
    models_.add_to(flags);
    add_server_flags(flags, server_);
    return flags;
  }

  int run() override {
    RegistryOptions options = models_.options();
    read_key_variable(server_);
    detach_log_from_reader();
    const bool has_one_model = options.has_one_model();
    if (has_one_model && !lead_ranks(options.named.front().checkpoint, options.named.front().engine)) return 0;
    server::HttpServer server(server_);
    ModelRegistry models(std::move(options));
    server.run(models, [&] { announce(server, models, has_one_model); });
    return 0;
  }

 private:
  void announce(const server::HttpServer& server, ModelRegistry& models, bool has_one_model) const {
    const bool on_socket = !server_.uds.empty();
    const std::vector<ModelCard> cards = models.cards();
    log_info("serving {} at {}", has_one_model ? cards.front().name : summary_of(cards),
             on_socket ? "unix:" + server_.uds : server.url());
    if (server.is_loopback()) {
      log_info("only this machine can connect; --host 0.0.0.0 opens it to others, and --api-key guards it");
    } else if (!on_socket && server_.api_keys.empty()) {
      log_warning("anyone who can reach this machine can use the server; --api-key guards it");
    }
    if (!on_socket) log_info("chat and live plots: {}/", server.url());
    std::string request = "/v1/models";
    if (has_one_model) {
      models.for_each_loaded([&](const ServedModel& model) {
        const auto [route, body] = first_request(model);
        request =
            model.transcribes() ? "/v1/audio/transcriptions -F file=@talk.mp3" : fmt::format("{} -d '{}'", route, body);
      });
    }
    if (!server_.api_keys.empty())
      request.insert(std::min(request.find(' '), request.size()), " -H 'Authorization: Bearer KEY'");
    log_info("try: curl {}{}{}", on_socket ? "--unix-socket '" + server_.uds + "' " : "", server.url(), request);
  }

  RegistryFlags models_;
  server::ServerOptions server_;
};

}  // namespace

std::unique_ptr<Command> make_serve_command() { return std::make_unique<ServeCommand>(); }

}  // namespace quire
