// Ollama's /api/tags, /api/ps and /api/show.

#include "api/handlers.h"
#include "api/ollama/ollama_writer.h"
#include "api/openai/fill_in_the_middle.h"
#include "base/sha256.h"

namespace quire::api {
namespace {

void write_details(JsonWriter& json, const ModelCard& card) {
  const std::string family = card.loaded ? card.loaded->architecture : "";
  json.begin_object("details")
      .member("parent_model", card.parent)
      .member("format", card.is_gguf ? "gguf" : "safetensors");
  json.member("family", family).begin_array("families");
  if (!family.empty()) json.value(family);
  json.end_array().member("parameter_size", "").member("quantization_level", "").end_object();
}

// Clients tell models apart by the digest. That of the weights is known only once they have been read.
void begin_model(JsonWriter& json, const ModelCard& card) {
  json.begin_object().member("name", card.name).member("model", card.name);
  json.member("digest", to_hex(Sha256().update(card.name).finish()));
  write_details(json, card);
}

void write_capabilities(JsonWriter& json, const ServedModel& model, const ModelCard::Loaded& card) {
  json.begin_array("capabilities");
  if (model.info().task == Task::embed) json.value("embedding");
  if (card.generates) json.value("completion");
  if (card.sees) json.value("vision");
  if (card.generates && model.text().has_tokenizer()) {
    const ReplyFormat& reply = model.text().chat_format({}).reply;
    if (reply.tools() != nullptr) json.value("tools");
    if (reply.reasoning() != nullptr) json.value("thinking");
    if (can_fill_in_the_middle(*model.text().tokenizer({}))) json.value("insert");
  }
  json.end_array();
}

}  // namespace

Reply list_for_ollama(ModelSource& models, const Call& /*call*/) {
  std::string out;
  JsonWriter json(out);
  json.begin_object().begin_array("models");
  for (const ModelCard& card : models.cards()) {
    begin_model(json, card);
    json.member("modified_at", ollama_time(card.modified > 0 ? card.modified : unix_time()));
    json.member("size", card.bytes).end_object();
  }
  json.end_array().end_object();
  return Reply(std::move(out));
}

Reply list_loaded_for_ollama(ModelSource& models, const Call& /*call*/) {
  std::string out;
  JsonWriter json(out);
  json.begin_object().begin_array("models");
  for (const ModelCard& card : models.cards()) {
    if (!card.loaded || !card.parent.empty()) continue;
    begin_model(json, card);
    json.member("size", card.loaded->memory_bytes)
        .member("size_vram", card.loaded->is_on_gpu ? card.loaded->memory_bytes : 0);
    json.member("context_length", card.loaded->context).end_object();
  }
  json.end_array().end_object();
  return Reply(std::move(out));
}

Reply describe_for_ollama(ServedModel& model, Body& /*body*/, const Call& /*call*/) {
  const ModelCard card = cards_of(model).front();
  const ModelCard::Loaded& loaded = card.loaded.value();
  std::string out;
  JsonWriter json(out);
  write_details(json.begin_object(), card);
  if (model.text().has_tokenizer()) json.member("template", model.text().chat_format({}).chat_template.source(false));
  json.begin_object("model_info").member("general.architecture", loaded.architecture);
  json.member("general.basename", model.name()).member(loaded.architecture + ".context_length", loaded.context);
  if (model.info().task == Task::embed) json.member(loaded.architecture + ".embedding_length", model.pooling().width);
  write_capabilities(json.end_object(), model, loaded);
  json.end_object();
  return Reply(std::move(out));
}

}  // namespace quire::api
