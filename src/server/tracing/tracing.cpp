#include "server/tracing/tracing.h"

#include <charconv>
#include <exception>
#include <optional>
#include <utility>

#include "base/log.h"
#include "server/tracing/otlp_encoding.h"
#include "serving/model/adapter_registry.h"
#include "serving/requests/random_id.h"

namespace quire::server {
namespace {

// The number that was typed: 0.7, and not the float's 0.699999988.
double widened(float number) {
  const std::string text = fmt::format("{}", number);
  double wide = 0;
  std::from_chars(text.data(), text.data() + text.size(), wide);
  return wide;
}

// A choice that was cut off has only those of the phases that it began.
void add_latencies(const FinishedChoice& choice, Span& span) {
  const auto add = [&](std::string_view name, Clock::time_point from, Clock::time_point to) {
    if (from == Clock::time_point() || to == Clock::time_point()) return;
    span.attributes.emplace_back(name, std::chrono::duration<double>(to - from).count());
  };
  const RequestStats& stats = choice.stats;
  const bool is_whole = choice.reason == "stop" || choice.reason == "length";
  const Clock::time_point first_token =
      choice.generated_tokens == 0 && is_whole ? choice.last_update : stats.first_token;
  add("gen_ai.latency.e2e", span.start, span.end);
  add("gen_ai.latency.time_to_first_token", span.start, first_token);
  add("gen_ai.latency.time_in_queue", stats.submitted, stats.first_scheduled);
  add("gen_ai.latency.time_in_model_prefill", stats.first_scheduled, first_token);
  add("gen_ai.latency.time_in_model_decode", first_token, choice.last_update);
  add("gen_ai.latency.time_in_model_inference", stats.first_scheduled, choice.last_update);
}

}  // namespace

Tracing::Tracing(TraceSettings settings) : settings_(std::move(settings)), exporter_(settings_) {
  log_info("traces go to {} by {}", settings_.shown_url, settings_.is_grpc ? "grpc" : "http/protobuf");
}

Tracer Tracing::tracer_for(const HttpRequest& request, const ModelRegistry::Visit& visit) {
  const std::optional<TraceContext> given =
      parse_trace_context(request.header("traceparent"), request.header("tracestate"));
  TraceContext context = given ? *given : TraceContext{.trace = {random_bits(), random_bits()}};
  if (!given || !settings_.follows_parent) {
    // By the trace's id, so that every server decides alike.
    context.sampled = static_cast<double>(context.trace[1] >> 11) < settings_.sampled_share * 0x1p53;
  }
  if (!context.sampled) return nullptr;
  return [this, &visit, context = std::move(context)](const TracedRequest& traced, const FinishedChoice& choice) {
    try {
      record(context, visit.model_name(), traced, choice);
    } catch (const std::exception& error) {
      log_warning("a span was lost: {}", error.what());
    }
  };
}

void Tracing::record(const TraceContext& context, const std::string& model, const TracedRequest& request,
                     const FinishedChoice& choice) {
  Span span{.name = "llm_request",
            .id = random_bits(),
            .start = choice.received,
            .end = Clock::now(),
            .attributes = {{"gen_ai.request.id", request.id},
                           {"gen_ai.response.model", std::string_view(name_with(model, request.adapter))},
                           {"gen_ai.usage.prompt_tokens", int64_t{choice.prompt_tokens}},
                           {"gen_ai.usage.completion_tokens", int64_t{choice.generated_tokens}},
                           {"quire.finish_reason", choice.reason}},
            .failed = choice.reason == "error"};
  if (const SamplingParams* sampling = request.sampling) {
    span.attributes.insert(span.attributes.end(), {{"gen_ai.request.temperature", widened(sampling->temperature)},
                                                   {"gen_ai.request.top_p", widened(sampling->top_p)},
                                                   {"gen_ai.request.max_tokens", int64_t{choice.max_tokens}},
                                                   {"gen_ai.request.n", int64_t{request.n}}});
  }
  add_latencies(choice, span);
  exporter_.add(encode_span(context, span));
}

}  // namespace quire::server
