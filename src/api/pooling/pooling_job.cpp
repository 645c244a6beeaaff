#include "api/pooling/pooling_job.h"

#include "serving/model/adapter_registry.h"

namespace quire::api {
namespace {

class PoolingJob : public Producer {
 public:
  using Write = std::function<void(PoolingRun& run, JsonWriter& json)>;

  PoolingJob(ServedModel& model, std::vector<PoolingInput> inputs, const Call& call, Write write)
      : write_(std::move(write)),
        run_(model, std::move(inputs),
             {call.wake, call.received, call.engine, call.adapter, call.tracer, call.request_id}, held) {
    run_.start();
  }

  bool advance(std::string& body) override {
    if (!run_.poll()) return false;
    JsonWriter json(body);
    write_(run_, json);
    return true;
  }

 private:
  Write write_;
  PoolingRun run_;
};

}  // namespace

void require_embedder(const ServedModel& model) {
  if (model.info().task == Task::classify) fail("{} is a classifier; use /classify, /score or /rerank", model.name());
}

InputOptions read_input_options(Body& body) {
  body.refuse("messages", "send text or token ids");
  InputOptions options;
  if (const Field add = body.take("add_special_tokens")) options.add_special_tokens = add.flag();
  const Field truncation = body.take("truncate_prompt_tokens");
  options.truncate_prompt_tokens = truncation.integer(-1);
  if (options.truncate_prompt_tokens == 0) truncation.mismatch("positive, or -1 for what fits");
  options.truncate_left = body.take("truncation_side").one_of({"left", "right"}) == "left";
  if (const Field name = body.take("prompt_name")) options.prompt_name = name.text(kMaxPhraseBytes);
  if (const Field instruction = body.take("instruction")) options.instruction = instruction.text();
  options.chat_template_kwargs = body.take("chat_template_kwargs");
  options.priority = body.take("priority").wide_integer().value_or(0);
  options.cache_salt = body.take("cache_salt").text(kMaxPhraseBytes);
  return options;
}

std::vector<PoolingInput> read_inputs(const ServedModel& model, Body& body, const InputOptions& options) {
  const InputEncoder encoder(model, options);
  const Field field = body.take("input").required();
  const bool is_batch = field.front().is_text() || field.front().is_list();
  std::vector<PoolingInput> inputs;
  for (const Field& input : is_batch ? field.items(kMaxChoices) : std::vector{field}) {
    if (input.is_text()) {
      inputs.push_back(encoder.encode(NamedText{input.text(), input.path()}));
    } else {
      if (!input.is_list()) input.mismatch("a string or a list of token ids");
      inputs.push_back(encoder.encode(input.tokens(model.info().vocabulary), input.path()));
    }
  }
  return inputs;
}

RowActivation read_activation(const ServedModel& model, Body& body) {
  std::optional<bool> wanted;
  // `normalize` is the older name.
  for (const Field& field : {body.take("normalize"), body.take("use_activation")}) {
    if (field) wanted = field.flag();
  }
  return activation_for(model, wanted);
}

Reply pool(ServedModel& model, std::vector<PoolingInput> inputs, const Call& call, Protocol protocol,
           PoolingJob::Write write) {
  return Reply(std::make_unique<PoolingJob>(model, std::move(inputs), call, std::move(write)), false, protocol);
}

Reply pool(ServedModel& model, Body& body, std::vector<PoolingInput> inputs, const Call& call,
           std::string_view id_prefix, WriteRows write) {
  if (body.take("return_token_ids").flag()) {
    std::string ids = "[";
    for (const PoolingInput& input : inputs) JsonWriter(ids).value(input.request.prompt);
    write = [ids = ids + "]", results = std::move(write)](PooledRows& rows, JsonWriter& json) {
      results(rows, json.key("prompt_token_ids").raw(ids));
    };
  }
  const auto write_reply = [&model, id = std::string(id_prefix) + call.request_id, write = std::move(write)](
                               PoolingRun& run, JsonWriter& json) {
    json.begin_object().member("id", id).member("model", name_with(model.name(), run.adapter()));
    json.member("created", unix_time()).member("system_fingerprint", model.fingerprint(run.engine(), run.adapter()));
    write(run.rows(), json);
    json.begin_object("usage").member("prompt_tokens", run.tokens()).member("total_tokens", run.tokens());
    json.end_object().end_object();
  };
  return pool(model, std::move(inputs), call, Protocol::openai, write_reply);
}

}  // namespace quire::api
