#include <fmt/chrono.h>
#include <sys/resource.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/terminal/progress_bar.h"
#include "checkpoint/checkpoint.h"
#include "cli/bench/traffic_options.h"
#include "cli/commands.h"
#include "serving/input/field.h"

namespace quire {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

// Each open request takes a socket, and the usual soft limit is 1,024.
void allow_many_sockets() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::shared_ptr<const Tokenizer> find_tokenizer(const std::string& name) {
  try {
    if (fs::is_regular_file(name) || fs::exists(fs::path(name) / "tokenizer.json"))
      return load_tokenizer(fs::path(name));
    return load_tokenizer(*open_checkpoint({.model = name, .dummy_weights = true}));
  } catch (const Error& error) {
    fail(error.kind(), "the tokenizer of {} does not load, and --tokenizer can name another: {}", name, error.what());
  }
}

class BenchServeCommand final : public Command {
 public:
  Flags flags() override { return traffic::flags_of(options_); }

  int run() override {
    settle_server();
    const std::shared_ptr<const Tokenizer> tokenizer = find_tokenizer(options_.tokenizer);
    std::mt19937_64 random(static_cast<uint64_t>(options_.seed));
    const std::vector<traffic::Prompt> prompts = traffic::make_prompts(options_.dataset, *tokenizer, random);
    std::vector<traffic::Shot> shots;
    for (const double due :
         traffic::arrival_times(prompts.size(), options_.request_rate, options_.burstiness, random)) {
      shots.push_back({body_of(prompts[shots.size()]), due});
    }
    // Before the run, so that a bad path loses no results.
    const bool saves = options_.save_result || options_.append_result;
    if (saves) write_result("", std::ios::app);

    allow_many_sockets();
    fire("warming up", std::vector(static_cast<size_t>(options_.warmups), traffic::Shot{shots.front().body}));
    const Clock::time_point start = Clock::now();
    std::vector<traffic::Outcome> outcomes = fire("requests", shots);
    const double seconds = seconds_since(start);

    std::map<std::string, size_t> failures;
    for (size_t i = 0; i < outcomes.size(); ++i) {
      traffic::Outcome& outcome = outcomes[i];
      if (!outcome.error.empty()) ++failures[outcome.error];
      if (!outcome.prompt_tokens) outcome.prompt_tokens = prompts[i].tokens;
      if (!outcome.output_tokens)
        outcome.output_tokens = static_cast<int>(tokenizer->encode(outcome.text, false).size());
    }
    const std::vector<traffic::Figure> figures = traffic::summarise(outcomes, seconds, options_.report);
    const std::string result = to_json(figures, outcomes);
    if (options_.print_json) {
      fmt::print("{}", result);
    } else {
      traffic::print_table(figures);
    }
    if (saves) {
      write_result(result, options_.append_result ? std::ios::app : std::ios::trunc);
      log_info("the results are in {}", result_path().string());
    }
    for (int shown = 0; const auto& [error, count] : failures) {
      if (shown++ < kMaxShownFailures) log_error("{} of {} requests failed: {}", count, outcomes.size(), error);
    }
    return failures.empty() ? 0 : 1;
  }

 private:
  static constexpr int kMaxShownFailures = 10;

  bool is_chat() const { return options_.backend == "openai-chat"; }

  // Fills in the options that follow from others, or from the server.
  void settle_server() {
    if ((options_.dataset.name == "sharegpt") == options_.dataset.path.empty()) {
      fail("--dataset-name sharegpt and --dataset-path go together");
    }
    std::string& base = options_.base_url;
    const bool is_ipv6 = options_.host.find(':') != std::string::npos;
    if (base.empty())
      base = fmt::format("http://{}:{}", is_ipv6 ? "[" + options_.host + "]" : options_.host, options_.port);
    if (base.ends_with('/')) base.pop_back();
    if (options_.endpoint.empty()) options_.endpoint = is_chat() ? "/v1/chat/completions" : "/v1/completions";
    if (!is_chat() && options_.endpoint.ends_with("chat/completions")) {
      fail("--endpoint {} needs --backend openai-chat", options_.endpoint);
    }
    if (const char* key = std::getenv("OPENAI_API_KEY"); key != nullptr && *key != '\0') {
      options_.connection.headers.push_back(fmt::format("Authorization: Bearer {}", key));
    }

    if (options_.model.empty()) {
      const Field first = Field::parse(list_models(), "the server's list of models")["data"].front();
      if (!first) fail("the server lists no model; name one with --model");
      if (options_.served_model_name.empty()) options_.served_model_name = first["id"].required().text();
      options_.model = (first["root"] ? first["root"] : first["id"]).text();
    } else if (options_.ready_timeout > 0) {
      list_models();
    }
    if (options_.served_model_name.empty()) options_.served_model_name = options_.model;
    if (options_.tokenizer.empty()) options_.tokenizer = options_.model;
    if (options_.label.empty()) options_.label = options_.backend;
  }

  std::string list_models() const {
    const Clock::time_point start = Clock::now();
    while (true) {
      try {
        return client::get(options_.connection, options_.base_url + "/v1/models");
      } catch (const Error&) {
        if (seconds_since(start) >= options_.ready_timeout) throw;
        std::this_thread::sleep_for(std::chrono::milliseconds(250));
      }
    }
  }

  std::string body_of(const traffic::Prompt& prompt) const {
    std::string body;
    JsonWriter json(body);
    json.begin_object();
    for (const auto& [name, text] : options_.fields) json.key(name).raw(text);
    const auto is_free = [&](const char* name) { return !options_.fields.contains(name); };
    const auto usual = [&](const char* name, const auto& content) {
      if (is_free(name)) json.member(name, content);
    };
    usual("model", options_.served_model_name);
    usual("stream", true);
    if (is_free("stream_options")) json.begin_object("stream_options").member("include_usage", true).end_object();
    if (options_.ignore_eos || options_.dataset.name == "random") usual("ignore_eos", true);
    usual(is_chat() ? "max_completion_tokens" : "max_tokens", prompt.output_tokens);
    if (!is_chat()) {
      usual("prompt", prompt.text);
      usual("repetition_penalty", 1.0);
    } else if (is_free("messages")) {
      json.begin_array("messages").begin_object().member("role", "user").member("content", prompt.text);
      json.end_object().end_array();
    }
    json.end_object();
    return body;
  }

  std::vector<traffic::Outcome> fire(const std::string& label, const std::vector<traffic::Shot>& shots) const {
    if (shots.empty()) return {};
    std::optional<ProgressBar> bar;
    if (!options_.hide_progress) bar.emplace(label, shots.size());
    const size_t concurrency = options_.max_concurrency ? static_cast<size_t>(*options_.max_concurrency) : SIZE_MAX;
    return traffic::fire(options_.connection, options_.base_url + options_.endpoint, shots, concurrency,
                         [&](size_t ended) {
                           if (bar) bar->update(ended);
                         });
  }

  std::string to_json(const std::vector<traffic::Figure>& figures,
                      const std::vector<traffic::Outcome>& outcomes) const {
    std::string out;
    JsonWriter json(out);
    json.begin_object().member("date", date_).member("backend", options_.backend).member("label", options_.label);
    json.member("model_id", options_.model).member("tokenizer_id", options_.tokenizer);
    json.member("num_prompts", outcomes.size()).member("max_concurrency", options_.max_concurrency);
    for (const auto& [name, text] : options_.metadata) json.member(name, text);
    for (const auto& [name, number] :
         {std::pair{"request_rate", options_.request_rate}, {"burstiness", options_.burstiness}}) {
      std::isinf(number) ? json.member(name, "inf") : json.member(name, number);
    }
    traffic::write_figures(figures, json);
    if (options_.save_detailed) traffic::write_each_request(outcomes, json);
    json.end_object();
    return out + "\n";
  }

  fs::path result_path() const {
    if (!options_.result_filename.empty()) return fs::path(options_.result_dir) / options_.result_filename;
    const std::string concurrency =
        options_.max_concurrency ? fmt::format("-concurrency{}", *options_.max_concurrency) : "";
    return fs::path(options_.result_dir) / fmt::format("{}-{}qps{}-{}-{}.json", options_.label, options_.request_rate,
                                                       concurrency, fs::path(options_.model).filename().string(),
                                                       date_);
  }

  void write_result(const std::string& text, std::ios::openmode mode) const {
    if (!options_.result_dir.empty()) fs::create_directories(options_.result_dir);
    std::ofstream file(result_path(), mode);
    if (!(file << text << std::flush)) fail("cannot write {}: {}", result_path().string(), std::strerror(errno));
  }

  traffic::Options options_;
  std::string date_ = fmt::format("{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
};

}  // namespace

std::unique_ptr<Command> make_bench_serve_command() { return std::make_unique<BenchServeCommand>(); }

}  // namespace quire
