#pragma once

#include <functional>
#include <string>
#include <vector>

#include "api/endpoints.h"
#include "serving/input/json_writer.h"
#include "serving/pooling/pooling_run.h"

namespace quire::api {

void require_embedder(const ServedModel& model);

// The fields that every pooling route shares.
InputOptions read_input_options(Body& body);
RowActivation read_activation(const ServedModel& model, Body& body);

// Writes the members of a reply that hold its results.
using WriteRows = std::function<void(PooledRows& rows, JsonWriter& json)>;

// A text, token ids, or a list of either.
std::vector<PoolingInput> read_inputs(const ServedModel& model, Body& body, const InputOptions& options);

// Starts the inputs, for a protocol that writes the whole of its own reply.
Reply pool(ServedModel& model, std::vector<PoolingInput> inputs, const Call& call, Protocol protocol,
           std::function<void(PoolingRun& run, JsonWriter& json)> write);

// Starts the inputs. The reply's id begins with `id_prefix`.
Reply pool(ServedModel& model, Body& body, std::vector<PoolingInput> inputs, const Call& call,
           std::string_view id_prefix, WriteRows write);

}  // namespace quire::api
