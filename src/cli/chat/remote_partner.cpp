#include <fmt/format.h>

#include "cli/chat/partner.h"
#include "cli/client/transfer.h"
#include "serving/input/json_writer.h"

namespace quire {
namespace {

// People give a server's address with or without its scheme and its /v1.
std::string api_root(std::string url) {
  while (url.ends_with('/')) url.pop_back();
  return (url.find("://") == std::string::npos ? "http://" : "") + url + (url.ends_with("/v1") ? "" : "/v1");
}

class RemotePartner final : public Partner {
 public:
  RemotePartner(const std::string& url, const std::string& key, std::string model, const ChatSettings& settings)
      : root_(api_root(url)), model_(std::move(model)), settings_(settings) {
    if (!key.empty()) connection_.headers.push_back("Authorization: Bearer " + key);
    const Field models = Field::parse(client::get(connection_, root_ + "/models"), "the server's list of models");
    for (const Field& card : models["data"].items()) {
      const bool only_transcribes = card["transcribes"].flag() && !card["hears"].flag();
      if (model_.empty() && !card["pools"].flag() && !only_transcribes) model_ = card["id"].text();
    }
    if (model_.empty()) fail("{} has no model that chats", root_);
  }

  std::string description() const override { return fmt::format("{} at {}", model_, root_); }

  std::optional<int64_t> reply(Conversation conversation, const std::function<void(Block)>& add,
                               const std::function<bool()>& stops) override {
    std::string ending;
    int64_t tokens = 0;
    const auto take = [&](const Field& chunk) {
      const Field choice = chunk["choices"].front();
      const Field delta = choice["delta"];
      const Field reasoning = delta[delta["reasoning"] ? "reasoning" : "reasoning_content"];
      if (reasoning.is_set()) add({Block::Kind::reasoning, reasoning.text()});
      if (delta["content"].is_set()) add({.text = delta["content"].text()});
      if (choice["finish_reason"]) ending = choice["finish_reason"].text();
      tokens = chunk["usage"]["completion_tokens"].wide_integer().value_or(tokens);
    };
    const std::string body = body_for(conversation);
    const client::Transfer transfer(connection_, root_ + "/chat/completions", client::chunk_reader(take));
    const curl_xferinfo_callback ask = [](void* question, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
      return (*static_cast<const std::function<bool()>*>(question))() ? 1 : 0;
    };
    curl_easy_setopt(transfer.curl(), CURLOPT_POSTFIELDS, body.c_str());
    curl_easy_setopt(transfer.curl(), CURLOPT_XFERINFOFUNCTION, ask);
    curl_easy_setopt(transfer.curl(), CURLOPT_XFERINFODATA, &stops);
    curl_easy_setopt(transfer.curl(), CURLOPT_NOPROGRESS, 0L);
    const std::string failure = transfer.failure(curl_easy_perform(transfer.curl()));
    if (stops()) return std::nullopt;
    if (!failure.empty() || ending.empty()) fail("{}: {}", root_, failure.empty() ? "the reply broke off" : failure);
    return ending == "length" ? std::optional(tokens) : std::nullopt;
  }

 private:
  std::string body_for(const Conversation& conversation) const {
    std::string body;
    JsonWriter json(body);
    json.begin_object().member("model", model_).key("messages").raw(conversation.messages.dump());
    if (settings_.temperature) json.member("temperature", settings_.temperature);
    if (settings_.max_tokens) json.member("max_tokens", settings_.max_tokens);
    json.member("stream", true).begin_object("stream_options").member("include_usage", true).end_object().end_object();
    return body;
  }

  client::Connection connection_;
  std::string root_;
  std::string model_;
  ChatSettings settings_;
};

}  // namespace

std::unique_ptr<Partner> reach_partner(const std::string& url, const std::string& key, const std::string& model,
                                       const ChatSettings& settings) {
  return std::make_unique<RemotePartner>(url, key, model, settings);
}

}  // namespace quire
