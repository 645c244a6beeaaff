// /v1/models.

#include <algorithm>

#include "api/handlers.h"

namespace quire::api {
namespace {

void write_card(JsonWriter& json, const ModelCard& card) {
  json.begin_object().member("id", card.name).member("object", "model").member("created", unix_time());
  json.member("owned_by", "quire").member("root", card.root).text_or_null("parent", card.parent);
  json.member("loaded", card.loaded.has_value());
  if (const std::optional<ModelCard::Loaded>& model = card.loaded) {
    if (!model->generates && !model->transcribes) json.member("pools", true);
    if (model->transcribes) json.member("transcribes", true);
    if (model->sees) json.member("sees", true);
    if (model->hears) json.member("hears", true);
    json.member("max_model_len", model->context);
  }
  json.end_object();
}

}  // namespace

Reply list_models(ModelSource& models, const Call& /*call*/) {
  std::string out;
  JsonWriter json(out);
  json.begin_object().member("object", "list").begin_array("data");
  for (const ModelCard& card : models.cards()) write_card(json, card);
  json.end_array().end_object();
  return Reply(std::move(out));
}

Reply describe_model(ModelSource& models, const Call& call) {
  std::vector<std::string> names;
  for (const ModelCard& card : models.cards()) {
    if (names.emplace_back(card.name) != call.parameter) continue;
    std::string out;
    JsonWriter json(out);
    write_card(json, card);
    return Reply(std::move(out));
  }
  refuse_model(call.parameter, names);
}

}  // namespace quire::api
