#pragma once

#include "serving/generation/generation_request.h"
#include "serving/input/field.h"
#include "serving/model/served_model.h"

namespace quire::api {

// A request with the model's defaults and the fields that every generating route shares.
GenerationRequest read_common_fields(const ServedModel& model, Body& body);

// Call it after read_common_fields. `least` is the smallest limit that the route takes.
void read_output_limit(Body& body, int least, GenerationRequest& request);

// `n` and beam search. Call it after read_common_fields.
void read_choice_fields(Body& body, GenerationRequest& request);

// A text, token ids, or a list of either.
std::vector<Prompt> read_prompts(const Field& field, int vocabulary);

// `format` is Ollama's: "json", or a schema.
void read_json_format(const Field& format, GenerationRequest& request);

// `format` is OpenAI's `response_format`, or its flat form in the other protocols.
void read_output_format(const Field& format, GenerationRequest& request);

}  // namespace quire::api
