#include "api/openai/responses/history.h"

#include <memory>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "serving/input/early_checks.h"
#include "serving/requests/random_id.h"

namespace quire::api {
namespace {

bool is_reference(const Field& item) {
  return item["type"] ? item["type"].text() == "item_reference" : item["id"] && !item["role"] && !item["content"];
}

std::vector<Field> read_input(const Field& input) {
  if (!input.is_text()) return input.items();
  std::string message;
  JsonWriter(message).begin_object().member("role", "user").member("content", input.text()).end_object();
  return {Field::parse(message, "the input", input.path())};
}

// An input may leave out much that OpenAI's types require of a listed item.
std::shared_ptr<const StoredItem> completed(const Field& given, std::string_view stem, size_t index) {
  Json item = *given.json();
  if (!given["type"].is_set()) item["type"] = "message";
  const bool is_message = item["type"] == "message";
  const bool needs_id = !given["id"].is_text() || !given["id"].is_set();
  if (needs_id) item["id"] = fmt::format("{}_{}_{}", is_message ? "msg" : "item", stem, index);
  if (!given["status"]) item["status"] = "completed";
  if (is_message) {
    const bool is_output = item["role"] == "assistant";
    if (given["content"].is_text()) {
      item["content"] = Json::array({{{"type", is_output ? "output_text" : "input_text"}, {"text", item["content"]}}});
    }
    for (Json& part : item["content"]) {
      if (part["type"] == "output_text" && !find_member(part, "annotations")) part["annotations"] = Json::array();
    }
  }
  return std::make_shared<const StoredItem>(StoredItem{item["id"].get<std::string>(), dump_json(item), needs_id});
}

}  // namespace

History::History(ServedModel& model, Body& body, const Call& call) : held_(model.admission().memory()) {
  const Field previous = body.take("previous_response_id");
  if (previous.is_set()) {
    const std::string id = previous.text();
    const std::shared_ptr<const StoredResponse> response = model.responses().find(call.caller, id);
    if (!response) {
      throw RequestError(ErrorKind::invalid, not_stored(model.responses(), previous.path(), "response", id),
                         previous.path(), "previous_response_not_found", "the previous response is not stored");
    }
    stored_ = response->items;
    for (size_t i = 0; i < stored_.size(); ++i) items_.emplace_back(nullptr, fmt::format("previous_response[{}]", i));
  }
  const Field input = body.take("input");
  for (const Field& item : read_input(previous.is_set() ? input : input.required())) {
    items_.push_back(item.required());
    stored_.emplace_back();
    if (!is_reference(item)) continue;
    const std::string id = item["id"].required().text();
    stored_.back() = model.responses().find_item(call.caller, id);
    if (!stored_.back())
      throw RequestError(ErrorKind::invalid, not_stored(model.responses(), item["id"].path(), "item", id),
                         item["id"].path(), {}, "an item that `input` refers to is not stored");
  }
  if (items_.empty()) reject("input", "must not be empty");
  if (items_.size() > kMaxListItems) reject("input", "and the items before it are more than {}", kMaxListItems);

  // A short request may name much, so what it names has the limits of a body.
  std::string named;
  for (const auto& item : stored_) {
    if (!item) continue;
    if (named.size() + item->json.size() > kMaxBodyBytes) {
      reject("input", "and `previous_response_id` name stored items of more than {}", format_bytes(kMaxBodyBytes));
    }
    named += item->json;
  }
  check_body_size(named);
  constexpr size_t kCopies = 4;  // Of the text, on its way to a prompt.
  held_.admit(parsed_bytes(named) + kCopies * named.size());
  for (size_t i = 0; i < items_.size(); ++i) {
    if (stored_[i]) items_[i] = Field::parse(stored_[i]->json, "a stored item", items_[i].path());
  }
}

StoredItems History::to_store() const {
  const std::string stem = random_id();
  StoredItems items = stored_;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!items[i]) items[i] = completed(items_[i], stem, i);
  }
  return items;
}

std::string not_stored(const ResponseStore& store, std::string_view param, std::string_view what, std::string_view id) {
  const std::string cause =
      store.max_bytes() == 0
          ? "This server stores nothing, since its --responses-store-bytes is 0"
          : fmt::format(
                "It has expired or been deleted, or was not stored with this API key. This server keeps a response for "
                "{} s, and {} of them in all, until it stops",
                store.seconds(), format_bytes(store.max_bytes()));
  return fmt::format(
      "`{}` names the {} '{:.200}', which was not found. {}. To go on, send the whole history in `input`.", param, what,
      id, cause);
}

}  // namespace quire::api
