#pragma once

#include <memory>
#include <utility>

#include "api/endpoints.h"
#include "api/render.h"

namespace quire::api {

Reply create_completion(ServedModel& model, Body& body, const Call& call);
Reply create_chat_completion(ServedModel& model, Body& body, const Call& call);
Reply create_response(ServedModel& model, Body& body, const Call& call);
Reply retrieve_response(ModelSource& models, const Call& call);
Reply delete_response(ModelSource& models, const Call& call);
Reply list_input_items(ModelSource& models, const Call& call);
Reply create_message(ServedModel& model, Body& body, const Call& call);
Reply count_message_tokens(ServedModel& model, Body& body, const Call& call);

Reply create_embeddings(ServedModel& model, Body& body, const Call& call);
Reply embed_for_cohere(ServedModel& model, Body& body, const Call& call);
Reply create_pooling(ServedModel& model, Body& body, const Call& call);
Reply classify(ServedModel& model, Body& body, const Call& call);
Reply score(ServedModel& model, Body& body, const Call& call);
Reply rerank(ServedModel& model, Body& body, const Call& call);

Reply create_transcription(ServedModel& model, Body& body, const Call& call);
Reply create_translation(ServedModel& model, Body& body, const Call& call);

Reply complete_for_llama_server(ServedModel& model, Body& body, const Call& call);
Reply infill_for_llama_server(ServedModel& model, Body& body, const Call& call);
Reply describe_for_llama_server(ServedModel& model, Body& body, const Call& call);

Reply chat_for_ollama(ServedModel& model, Body& body, const Call& call);
Reply generate_for_ollama(ServedModel& model, Body& body, const Call& call);
Reply embed_for_ollama(ServedModel& model, Body& body, const Call& call);
Reply describe_for_ollama(ServedModel& model, Body& body, const Call& call);
Reply list_for_ollama(ModelSource& models, const Call& call);
Reply list_loaded_for_ollama(ModelSource& models, const Call& call);

Reply list_models(ModelSource& models, const Call& call);
Reply describe_model(ModelSource& models, const Call& call);
Reply describe_server(ServedModel& model, Body& body, const Call& call);
Reply load_adapter(ServedModel& model, Body& body, const Call& call);
Reply unload_adapter(ServedModel& model, Body& body, const Call& call);

// Starts the request, to be written by a Writer(generation, settings...).
template <typename Writer, typename... Settings>
Reply generate(ServedModel& model, GenerationRequest request, const Call& call, Settings&&... settings) {
  request.id = call.request_id;
  request.engine = call.engine;
  request.adapter = call.adapter;
  if (call.rendering != Rendering::none) return render(model, std::move(request), call.rendering);
  auto generation = std::make_unique<Generation>(model, std::move(request), call.wake, call.received, call.tracer);
  auto writer = std::make_unique<Writer>(*generation, std::forward<Settings>(settings)...);
  return {std::move(generation), std::move(writer), Writer::kProtocol};
}

}  // namespace quire::api
