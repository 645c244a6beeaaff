// The routes under /v1/responses/{id}.

#include <algorithm>
#include <span>

#include "api/handlers.h"
#include "api/openai/responses/history.h"

namespace quire::api {
namespace {

[[noreturn]] void refuse_id(const ResponseStore& store, const Call& call) {
  throw RequestError(ErrorKind::not_found, not_stored(store, "response_id", "response", call.parameter), "response_id",
                     "response_not_found", "the response is not stored");
}

std::shared_ptr<const StoredResponse> named_response(ResponseStore& store, const Call& call) {
  std::shared_ptr<const StoredResponse> response = store.find(call.caller, call.parameter);
  if (!response) refuse_id(store, call);
  return response;
}

}  // namespace

Reply retrieve_response(ModelSource& models, const Call& call) {
  if (call.query.scalar("stream").flag()) reject("stream", "is not supported here: a response's events are not stored");
  return Reply(named_response(models.stores().responses, call)->body);
}

Reply delete_response(ModelSource& models, const Call& call) {
  ResponseStore& store = models.stores().responses;
  if (!store.erase(call.caller, call.parameter)) refuse_id(store, call);
  std::string out;
  JsonWriter json(out);
  json.begin_object().member("id", call.parameter).member("object", "response").member("deleted", true).end_object();
  return Reply(std::move(out));
}

Reply list_input_items(ModelSource& models, const Call& call) {
  constexpr int kUsualLimit = 20;
  constexpr int kMaxLimit = 100;
  const auto limit = static_cast<size_t>(call.query.scalar("limit").integer(1, kMaxLimit).value_or(kUsualLimit));
  const std::shared_ptr<const StoredResponse> response = named_response(models.stores().responses, call);
  StoredItems items = response->items;
  items.resize(response->inputs);
  if (call.query.text("order").one_of({"asc", "desc"}) != "asc") std::ranges::reverse(items);

  std::span rest(items);
  if (const std::string after = call.query.text("after").text(); !after.empty()) {
    // The last of that id, so that paging ends though a client has repeated one.
    const auto last = std::find_if(rest.rbegin(), rest.rend(), [&](const auto& item) { return item->id == after; });
    if (last == rest.rend()) reject("after", "is not the id of one of this response's input items");
    rest = rest.last(static_cast<size_t>(last - rest.rbegin()));
  }
  const std::span page = rest.first(std::min(limit, rest.size()));

  std::string out;
  JsonWriter json(out);
  json.begin_object().member("object", "list").begin_array("data");
  for (const auto& item : page) json.raw(item->json);
  json.end_array().text_or_null("first_id", page.empty() ? "" : page.front()->id);
  json.text_or_null("last_id", page.empty() ? "" : page.back()->id);
  json.member("has_more", page.size() < rest.size()).end_object();
  return Reply(std::move(out));
}

}  // namespace quire::api
