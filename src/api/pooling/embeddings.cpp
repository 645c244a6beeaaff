// /v1/embeddings, /pooling and /classify: a result for each input.

#include <algorithm>
#include <span>

#include "api/handlers.h"
#include "api/pooling/pooling_job.h"
#include "api/pooling/vector_format.h"

namespace quire::api {
namespace {

void write_rows(JsonWriter& json, std::span<const float> numbers, size_t width, bool per_token) {
  if (per_token) json.begin_array();
  for (; !numbers.empty(); numbers = numbers.subspan(width)) json.numbers(numbers.first(width));
  if (per_token) json.end_array();
}

WriteRows list_of_vectors(const ServedModel& model, Body& body, const char* object, const char* member,
                          bool per_token = false) {
  body.take("embed_dtype").one_of({"float32"});
  body.take("endianness").one_of({"native", "little"});
  const VectorFormat format(model, body, body.take("dimensions"));
  const bool base64 = body.take("encoding_format").one_of({"float", "base64"}) == "base64";
  return [=](PooledRows& rows, JsonWriter& json) {
    json.member("object", "list").begin_array("data");
    for (size_t i = 0; i < rows.size(); ++i) {
      json.begin_object().member("index", i).member("object", object).key(member);
      if (base64) {
        json.value(to_base64(format.apply(rows[i])));
      } else {
        write_rows(json, format.apply(rows[i]), format.kept, per_token);
      }
      json.end_object();
    }
    json.end_array();
  };
}

}  // namespace

Reply create_embeddings(ServedModel& model, Body& body, const Call& call) {
  require_embedder(model);
  std::vector<PoolingInput> inputs = read_inputs(model, body, read_input_options(body));
  return pool(model, body, std::move(inputs), call, "embd-", list_of_vectors(model, body, "embedding", "embedding"));
}

Reply create_pooling(ServedModel& model, Body& body, const Call& call) {
  std::vector<PoolingInput> inputs = read_inputs(model, body, read_input_options(body));
  const Field task = body.take("task");
  const std::string name = model.info().task == Task::embed ? task.one_of({"embed", "token_embed"})
                                                            : task.one_of({"classify", "token_classify"});
  const bool per_token = name.starts_with("token_") || (!task && model.pooling().labels_tokens);
  for (PoolingInput& input : inputs) {
    if (per_token) input.request.pooling = Pooling::each;
  }
  return pool(model, body, std::move(inputs), call, "pool-",
              list_of_vectors(model, body, "pooling", "data", per_token));
}

Reply classify(ServedModel& model, Body& body, const Call& call) {
  if (model.info().task != Task::classify) fail("{} is not a classifier", model.name());
  const auto write = [&labels = model.pooling().labels, activation = read_activation(model, body)](PooledRows& rows,
                                                                                                   JsonWriter& json) {
    json.member("object", "list").begin_array("data");
    for (size_t i = 0; i < rows.size(); ++i) {
      const auto best = static_cast<size_t>(std::ranges::max_element(rows[i]) - rows[i].begin());
      activate(activation, rows[i]);
      json.begin_object().member("index", i).text_or_null("label", labels[best]);
      json.key("probs").numbers(rows[i]).member("num_classes", rows[i].size()).end_object();
    }
    json.end_array();
  };
  return pool(model, body, read_inputs(model, body, read_input_options(body)), call, "classify-", write);
}

}  // namespace quire::api
