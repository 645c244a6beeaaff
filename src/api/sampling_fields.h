#pragma once

#include "api/field.h"
#include "api/generation_request.h"
#include "api/served_model.h"

namespace quire::api {

// The fields that a generation config may also hold: temperature, top-k, top-p, min-p and the penalties.
void read_sampling_numbers(Body& body, SamplingParams& sampling);

// A request with the model's defaults and the fields that every generating route shares.
GenerationRequest read_common_fields(const ServedModel& model, Body& body);

// `n` and beam search. Call it after read_common_fields.
void read_choice_fields(Body& body, GenerationRequest& request);

// `format` is OpenAI's `response_format`, or its flat form in the other protocols.
void read_output_format(const Field& format, GenerationRequest& request);

}  // namespace quire::api
