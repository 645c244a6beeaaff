// llama-server's /props.

#include "api/handlers.h"

namespace quire::api {

Reply describe_for_llama_server(ServedModel& model, Body& /*body*/, const Call& /*call*/) {
  const SamplingParams& sampling = model.defaults().sampling;
  std::string out;
  JsonWriter json(out);
  json.begin_object().begin_object("default_generation_settings").member("n_ctx", model.info().max_model_len);
  json.begin_object("params").member("n_predict", model.defaults().max_new_tokens.value_or(-1));
  json.member("temperature", sampling.temperature).member("top_k", sampling.top_k).member("top_p", sampling.top_p);
  json.member("min_p", sampling.min_p).member("repeat_penalty", sampling.repetition_penalty);
  json.member("presence_penalty", sampling.presence_penalty).member("frequency_penalty", sampling.frequency_penalty);
  json.end_object().end_object().member("total_slots", model.info().max_num_seqs);
  json.member("model_alias", model.name()).member("model_path", model.options().checkpoint.model);
  const ModelCard::Loaded card = cards_of(model).front().loaded.value();
  json.begin_object("modalities").member("vision", card.sees).member("audio", card.hears).end_object();
  if (model.text().has_tokenizer()) {
    json.member("chat_template", model.text().chat_format({}).chat_template.source(false));
    for (const auto& [name, token] : model.text().tokenizer({})->named_tokens()) {
      if (name == "bos_token" || name == "eos_token") json.member(name, token);
    }
  }
  json.member("build_info", fmt::format("quire-{}", version())).member("is_sleeping", false).end_object();
  return Reply(std::move(out));
}

}  // namespace quire::api
