// Ollama's /api/embed.

#include "api/handlers.h"
#include "api/pooling/pooling_job.h"
#include "api/pooling/vector_format.h"
#include "serving/model/adapter_registry.h"

namespace quire::api {

Reply embed_for_ollama(ServedModel& model, Body& body, const Call& call) {
  require_embedder(model);
  InputOptions options = read_input_options(body);
  // Ollama cuts a long input unless told not to. Its vector would then be of another text, with no sign of that.
  if (const Field truncate = body.take("truncate")) {
    options.may_truncate = truncate.flag();
    if (truncate.flag()) options.truncate_prompt_tokens = -1;
  }
  VectorFormat format(model, body, body.take("dimensions"));
  format.activation = activation_for(model, true);
  const auto write = [&model, format, received = call.received](PoolingRun& run, JsonWriter& json) {
    json.begin_object().member("model", name_with(model.name(), run.adapter())).begin_array("embeddings");
    for (size_t i = 0; i < run.rows().size(); ++i) json.numbers(format.apply(run.rows()[i]));
    json.end_array().member("total_duration", std::chrono::nanoseconds(Clock::now() - received).count());
    json.member("prompt_eval_count", run.tokens());
    json.member("system_fingerprint", model.fingerprint(run.engine(), run.adapter())).end_object();
  };
  return pool(model, read_inputs(model, body, options), call, Protocol::ollama, write);
}

}  // namespace quire::api
