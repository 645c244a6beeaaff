#include "server/metrics/metrics.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/reply/reply.h"
#include "base/log.h"
#include "server/metrics/offload_metrics.h"
#include "text/tokenizer/utf8.h"

namespace quire::server {
namespace {

std::vector<double> first_token_bounds() {
  return {.001, .005, .01, .02, .04, .06, .08, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560};
}

std::vector<double> per_token_bounds() {
  return {.01, .025, .05, .075, .1, .15, .2, .3, .4, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80};
}

std::vector<double> phase_bounds() {
  return {.3, .5, .8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
}

// 1, 2, 5, 10, 20, 50 ...
std::vector<double> count_bounds(int most) {
  std::vector<double> bounds;
  for (int64_t decade = 1; decade <= most; decade *= 10) {
    for (const int64_t bound : {decade, 2 * decade, 5 * decade}) {
      if (bound <= most) bounds.push_back(static_cast<double>(bound));
    }
  }
  return bounds;
}

std::string escape_label(std::string_view text) {
  std::string escaped;
  for (const char c : to_valid_utf8(text)) {
    if (c == '"' || c == '\\' || c == '\n') escaped += '\\';
    escaped += c == '\n' ? 'n' : c;
  }
  return escaped;
}

double share(uint64_t part, uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

void sample(std::string& out, std::string_view name, std::string_view labels, auto value) {
  out += fmt::format("vllm:{}{{{}}} {}\n", name, labels, value);
}

}  // namespace

std::string& Exposition::family(std::string_view name, std::string_view type, std::string_view help) {
  for (auto& [known, text] : families_) {
    if (known == name) return text;
  }
  return families_.emplace_back(name, fmt::format("# HELP vllm:{0} {1}\n# TYPE vllm:{0} {2}\n", name, help, type))
      .second;
}

std::string Exposition::text() const {
  std::string out;
  for (const auto& [name, text] : families_) out += text;
  return out;
}

void Histogram::add(double value) {
  const auto bucket = std::lower_bound(bounds_.begin(), bounds_.end(), value) - bounds_.begin();
  counts_[static_cast<size_t>(bucket)].fetch_add(1, std::memory_order_relaxed);
  sum_.fetch_add(value, std::memory_order_relaxed);
}

void Histogram::write(std::string& out, std::string_view name, std::string_view labels) const {
  uint64_t total = 0;
  for (size_t i = 0; i < counts_.size(); ++i) {
    total += counts_[i].load(std::memory_order_relaxed);
    // Python writes 1 as "1.0", and a label is compared as text.
    std::string bound = i < bounds_.size() ? fmt::format("{}", bounds_[i]) : "+Inf";
    if (bound.find_first_of(".+") == std::string::npos) bound += ".0";
    sample(out, fmt::format("{}_bucket", name), fmt::format(R"({},le="{}")", labels, bound), total);
  }
  sample(out, fmt::format("{}_sum", name), labels, sum_.load(std::memory_order_relaxed));
  sample(out, fmt::format("{}_count", name), labels, total);
}

EngineMetrics::EngineMetrics(ServedModel& model, int index)
    : model_(model),
      index_(index),
      engine_(model.engines()[index]),
      labels_(fmt::format(R"(engine="{}",model_name="{}")", index, escape_label(model.name()))),
      first_token_(first_token_bounds()),
      inter_token_(per_token_bounds()),
      per_output_token_(per_token_bounds()),
      end_to_end_(phase_bounds()),
      queue_(phase_bounds()),
      inference_(phase_bounds()),
      prefill_(phase_bounds()),
      decode_(phase_bounds()),
      prompt_tokens_(count_bounds(model.info().max_model_len)),
      generated_tokens_(count_bounds(model.info().max_model_len)),
      longest_reply_(count_bounds(model.info().max_model_len)),
      max_tokens_(count_bounds(model.info().max_model_len)),
      computed_tokens_(count_bounds(model.info().max_model_len)),
      n_(count_bounds(20)),
      preemptions_(count_bounds(20)),
      step_tokens_(std::make_shared<Histogram>(
          std::vector<double>{1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384})) {
  for (const char* reason : {"stop", "length", "abort", "error"}) finished_[reason] = 0;
  for (const char* limit : {"max_num_queued_reqs", "max_num_queued_tokens"}) rejections_[limit] = 0;
  model_.engines().observe(index_, this);
  engine_.observe_steps([histogram = step_tokens_](int tokens) { histogram->add(tokens); });
}

EngineMetrics::~EngineMetrics() { model_.engines().observe(index_, nullptr); }

void EngineMetrics::choice_finished(const FinishedChoice& choice) {
  ++finished_.at(choice.reason);
  if (choice.reason != "stop" && choice.reason != "length") return;
  const RequestStats& stats = choice.stats;
  const Clock::time_point first_token = choice.generated_tokens > 0 ? stats.first_token : choice.last_update;
  end_to_end_.add(choice.last_update - choice.received);
  queue_.add(stats.first_scheduled - stats.submitted);
  inference_.add(choice.last_update - stats.first_scheduled);
  prefill_.add(first_token - stats.first_scheduled);
  decode_.add(choice.last_update - first_token);
  if (choice.generated_tokens > 1)
    per_output_token_.add((choice.last_update - first_token) / (choice.generated_tokens - 1));
  prompt_tokens_.add(choice.prompt_tokens);
  computed_tokens_.add(choice.prompt_tokens - stats.cached_tokens);
  generated_tokens_.add(choice.generated_tokens);
  max_tokens_.add(choice.max_tokens);
  preemptions_.add(stats.preemptions);
}

void EngineMetrics::request_finished(int n, int longest_reply) {
  n_.add(n);
  longest_reply_.add(longest_reply);
}

void EngineMetrics::write(Exposition& out, bool is_first) const {
  const EngineStats stats = engine_.stats();
  write_gauges(out, stats, is_first);
  write_counters(out, stats, is_first);
  write_offload_metrics(out, labels_, stats.offload);
  write_histograms(out);
}

void EngineMetrics::write_gauges(Exposition& out, const EngineStats& stats, bool is_first) const {
  const auto gauge = [&](std::string_view name, std::string_view help, auto value, std::string_view more_labels = "") {
    sample(out.family(name, "gauge", help), name, labels_ + std::string(more_labels), value);
  };
  const EngineInfo& info = engine_.info();
  const double usage = share(static_cast<uint64_t>(stats.used_pages), static_cast<uint64_t>(info.pages));
  gauge("num_requests_running", "Choices that the engine is running.", stats.running);
  gauge("num_requests_waiting", "Choices that wait for room.", stats.waiting);
  gauge("num_requests_waiting_by_reason", "Waiting choices, by cause.", stats.waiting - stats.offload.fetching,
        R"(,reason="capacity")");
  gauge("num_requests_waiting_by_reason", "", stats.offload.fetching, R"(,reason="deferred")");
  gauge("kv_cache_usage_perc", "The share of the KV cache that requests hold, from 0 to 1.", usage);
  gauge("gpu_cache_usage_perc", "An old name for kv_cache_usage_perc.", usage);
  gauge("gpu_prefix_cache_hit_rate", "Prefix cache hits over queries, since the start.",
        share(stats.cache_hit_tokens - stats.offload.hit_tokens, stats.cache_queried_tokens));
  gauge("request_memory_bytes", "What open requests hold, of --max-request-memory.",
        is_first ? model_.admission().memory().used() : 0);
  if (info.adapters) {
    const auto listed = [](const std::vector<std::string>& names) {
      return escape_label(fmt::format("{}", fmt::join(names, ",")));
    };
    gauge(
        "lora_requests_info", "The adapters of running and waiting choices, as labels. Its value is the time.",
        api::unix_time(),
        fmt::format(R"(,max_lora="{}",running_lora_adapters="{}",waiting_lora_adapters="{}")",
                    model_.options().engine.max_loras, listed(stats.running_adapters), listed(stats.waiting_adapters)));
  }
  gauge("engine_sleep_state", "The engine never sleeps.", 1, R"(,sleep_state="awake")");
  gauge("cache_config_info", "The KV cache's settings, as labels.", 1,
        fmt::format(R"(,block_size="{}",num_gpu_blocks="{}",cache_dtype="{}",enable_prefix_caching="{}")"
                    R"(,gpu_memory_utilization="{}")",
                    info.page_tokens, info.pages, name_of(info.cache_dtype), info.prefix_caching ? "True" : "False",
                    model_.options().engine.gpu_memory_utilization));
}

void EngineMetrics::write_counters(Exposition& out, const EngineStats& stats, bool is_first) const {
  const auto counter = [&](std::string_view name, std::string_view help, uint64_t value) {
    sample(out.family(name, "counter", help), name, labels_, value);
  };
  const auto counters = [&](std::string_view name, std::string_view help, std::string_view label, const auto& counts) {
    std::string& text = out.family(name, "counter", help);
    for (const auto& [key, count] : counts) {
      sample(text, name, fmt::format(R"({},{}="{}")", labels_, label, key), static_cast<uint64_t>(count));
    }
  };
  const uint64_t local_hits = stats.cache_hit_tokens - stats.offload.hit_tokens;
  counter("prompt_tokens_total", "Prompt tokens, cached ones included.", stats.prompt_tokens);
  counter("prompt_tokens_cached_total", "Prompt tokens that the prefix cache supplied.", stats.cache_hit_tokens);
  counters("prompt_tokens_by_source_total", "Prompt tokens, by where their keys and values came from.", "source",
           std::map<std::string_view, uint64_t>{
               {"local_compute", stats.prompt_tokens - std::min(stats.cache_hit_tokens, stats.prompt_tokens)},
               {"local_cache_hit", local_hits},
               {"external_kv_transfer", stats.offload.hit_tokens}});
  counter("generation_tokens_total", "Generated tokens.", stats.generated_tokens);
  counter("prefix_cache_queries_total", "Tokens looked up in the prefix cache.", stats.cache_queried_tokens);
  counter("prefix_cache_hits_total", "Tokens found in the device's prefix cache.", local_hits);
  counter("gpu_prefix_cache_queries_total", "An old name for prefix_cache_queries_total.", stats.cache_queried_tokens);
  counter("gpu_prefix_cache_hits_total", "An old name for prefix_cache_hits_total.", local_hits);
  if (engine_.info().adapters) {
    counter("lora_loads_total", "Times that an adapter was copied to a slot of the device.", stats.adapter_loads);
  }
  counter("encoded_media_total", "Images and videos that an encoder ran on, rather than a cache supplied.",
          stats.encoded_media);
  counter("num_preemptions_total", "Times that a running choice gave up its pages.", stats.preemptions);
  std::map<size_t, uint64_t> accepted_at;
  uint64_t accepted = 0;
  for (size_t i = 0; i < stats.accepted_drafts.size(); ++i) accepted += accepted_at[i] = stats.accepted_drafts[i];
  counter("spec_decode_num_drafts_total", "Runs of drafts: one choice's in one step.", stats.draft_runs);
  counter("spec_decode_num_draft_tokens_total", "Drafts that were checked.", stats.draft_tokens);
  counter("spec_decode_num_accepted_tokens_total", "Drafts that were accepted.", accepted);
  counters("spec_decode_num_accepted_tokens_per_pos_total", "Accepted drafts, by place in their run.", "position",
           accepted_at);
  counters("request_success_total", "Finished choices.", "finished_reason", finished_);
  std::map<std::string_view, uint64_t> rejections(rejections_.begin(), rejections_.end());
  rejections["max_request_memory"] = is_first ? model_.admission().memory().refusals() : 0;
  counters("admission_rejections_total", "Requests turned away by a queue limit.", "reason", rejections);
}

void EngineMetrics::write_histograms(Exposition& out) const {
  const auto histogram = [&](std::string_view name, std::string_view help, const Histogram& values) {
    values.write(out.family(name, "histogram", help), name, labels_);
  };
  histogram("time_to_first_token_seconds", "From a request's arrival to a choice's first token.", first_token_);
  histogram("inter_token_latency_seconds", "Between a choice's tokens.", inter_token_);
  histogram("time_per_output_token_seconds", "An old name for inter_token_latency_seconds.", inter_token_);
  histogram("request_time_per_output_token_seconds", "A choice's mean time between tokens.", per_output_token_);
  histogram("e2e_request_latency_seconds", "From a request's arrival to a choice's last token.", end_to_end_);
  histogram("request_queue_time_seconds", "A choice's wait for its first step.", queue_);
  histogram("request_inference_time_seconds", "From a choice's first step to its last.", inference_);
  histogram("request_prefill_time_seconds", "From a choice's first step to its first token.", prefill_);
  histogram("request_decode_time_seconds", "From a choice's first token to its last.", decode_);
  histogram("request_prompt_tokens", "A choice's prompt tokens.", prompt_tokens_);
  histogram("request_prefill_kv_computed_tokens", "A choice's prompt tokens that were not cached.", computed_tokens_);
  histogram("request_generation_tokens", "A choice's generated tokens.", generated_tokens_);
  histogram("request_max_num_generation_tokens", "The tokens of a request's longest choice.", longest_reply_);
  histogram("request_params_n", "A request's n.", n_);
  histogram("request_params_max_tokens", "A choice's output limit.", max_tokens_);
  histogram("request_num_preemptions", "A choice's preemptions.", preemptions_);
  histogram("iteration_tokens_total", "The tokens of one engine step.", *step_tokens_);
}

void EngineMetrics::log_statistics(bool names_model) {
  const EngineStats now = engine_.stats();
  const EngineStats before = std::exchange(logged_, now);
  const Clock::time_point since = std::exchange(logged_at_, Clock::now());
  if (now.steps == before.steps && now.running == 0) return;
  const double seconds = std::chrono::duration<double>(logged_at_ - since).count();
  log_info(
      "{}prompt {:.1f} tok/s, generation {:.1f} tok/s, {} running, {} waiting, KV cache {:.1f}%, prefix hits {:.1f}%",
      model_.engines().size() > 1 ? fmt::format("engine {}: ", index_)
      : names_model               ? model_.name() + ": "
                                  : "",
      static_cast<double>(now.prompt_tokens - before.prompt_tokens) / seconds,
      static_cast<double>(now.generated_tokens - before.generated_tokens) / seconds, now.running, now.waiting,
      100.0 * now.used_pages / engine_.info().pages,
      100 * share(now.cache_hit_tokens - before.cache_hit_tokens,
                  now.cache_queried_tokens - before.cache_queried_tokens));
}

void Metrics::loaded(ServedModel& model) {
  const std::scoped_lock lock(mutex_);
  for (int i = 0; i < model.engines().size(); ++i) engines_.push_back(std::make_unique<EngineMetrics>(model, i));
}

void Metrics::unloading(ServedModel& model) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(engines_, [&](const std::unique_ptr<EngineMetrics>& engine) { return engine->is_of(model); });
}

std::string Metrics::scrape() const {
  const std::scoped_lock lock(mutex_);
  Exposition out;
  for (const std::unique_ptr<EngineMetrics>& engine : engines_) engine->write(out, engine == engines_.front());
  return out.text();
}

void Metrics::log_statistics() {
  const std::scoped_lock lock(mutex_);
  for (const std::unique_ptr<EngineMetrics>& engine : engines_) engine->log_statistics(engines_.size() > 1);
}

}  // namespace quire::server
