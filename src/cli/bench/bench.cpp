#include <sys/resource.h>

#include <algorithm>
#include <latch>
#include <random>

#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "engine/engine.h"
#include "serving/flags/engine_flags.h"
#include "serving/flags/rank_flags.h"
#include "serving/model/open_model.h"

namespace quire {
namespace {

struct Workload {
  int streams = 1;
  int prompt_tokens = 0;
  int decode_tokens = 0;  // After the first token, which prefill gives.
};

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

// Submits the streams at once, on random prompts, and returns when each of their tokens arrived.
std::vector<std::vector<Clock::time_point>> run_streams(Engine& engine, const Workload& workload,
                                                        std::mt19937& random) {
  std::uniform_int_distribution<TokenId> any_token(0, engine.info().vocabulary - 1);
  std::vector<std::vector<Clock::time_point>> arrivals(static_cast<size_t>(workload.streams));
  std::optional<Error> failure;
  const auto done = std::make_shared<std::latch>(workload.streams);
  for (std::vector<Clock::time_point>& times : arrivals) {
    Request request{.sampling = {.temperature = 0, .max_tokens = workload.decode_tokens + 1}};
    request.prompt.resize(static_cast<size_t>(workload.prompt_tokens));
    std::ranges::generate(request.prompt, [&] { return any_token(random); });
    request.on_update = [&times, &failure, done](const Update& update) {
      times.insert(times.end(), update.tokens.size(), Clock::now());
      if (update.error) failure = update.error;
      if (update.finish) done->count_down();
    };
    engine.submit(std::move(request));
  }
  done->wait();
  if (failure) throw Error(*failure);
  return arrivals;
}

double prefill_rate(Engine& engine, const Workload& workload, std::mt19937& random) {
  const Clock::time_point start = Clock::now();
  run_streams(engine, workload, random);
  return static_cast<double>(workload.streams) * workload.prompt_tokens / seconds(Clock::now() - start);
}

// Counts from the moment when the last prompt is done, so no prefill is in it.
double decode_rate(Engine& engine, const Workload& workload, std::mt19937& random) {
  const auto arrivals = run_streams(engine, workload, random);
  Clock::time_point start;
  Clock::time_point end;
  for (const auto& times : arrivals) {
    start = std::max(start, times.front());
    end = std::max(end, times.back());
  }
  int64_t tokens = 0;
  for (const auto& times : arrivals) tokens += times.end() - std::ranges::upper_bound(times, start);
  return static_cast<double>(tokens) / seconds(end - start);
}

size_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<size_t>(usage.ru_maxrss) * 1024;
}

class BenchCommand final : public Command {
 public:
  Flags flags() override {
    using enum Flag::Kind;
    Flags flags;
    add_checkpoint_flags(flags, checkpoint_);
    add_engine_flags(flags, engine_);
    flags.insert(
        flags.end(),
        {{"--input-len", "N", "Tokens in each prompt of the prefill test; 0 skips it (512)", value, into(input_len_)},
         {"--num-prompts", "N", "Prompts in the prefill test (1)", value, into(prompts_)},
         {"--output-len", "N", "Tokens for each stream of the decode test; 0 skips it (64)", value, into(output_len_)},
         {"--streams", "N...", "Numbers of streams that decode together (1)", list, into(streams_)},
         {"--depth", "N...", "Tokens in each decoding stream's prompt (1)", list, into(depths_)},
         {"--repeats", "N", "Runs of each test, of which the median is given (3)", value, into(repeats_)},
         {"--json", "", "Print the results as JSON", toggle, into(json_)}});
    return flags;
  }

  int run() override {
    require_model(checkpoint_);
    if (streams_.empty()) streams_ = {1};
    if (depths_.empty()) depths_ = {1};
    if (std::min({prompts_, std::ranges::min(depths_), repeats_, std::ranges::min(streams_)}) < 1 || input_len_ < 0 ||
        output_len_ < 0) {
      fail("--num-prompts, --streams, --depth and --repeats must be at least 1, and the lengths at least 0");
    }
    engine_.prefix_caching = false;
    if (!lead_ranks(checkpoint_, engine_)) return 0;
    const Clock::time_point start = Clock::now();
    Engine engine(*open_model(checkpoint_), engine_);
    report_ = {{"device", engine.info().device},
               {"system_fingerprint", engine.info().fingerprint},
               {"load_seconds", seconds(Clock::now() - start)}};

    run_streams(engine, {.prompt_tokens = std::min(16, std::max(input_len_, 1)), .decode_tokens = 2}, random_);
    if (input_len_ > 0) measure(engine, "prefill", prefill_rate, {prompts_, input_len_, 0});
    for (const int streams : streams_) {
      for (const int depth : depths_) {
        if (output_len_ > 0) measure(engine, "decode", decode_rate, {streams, depth, output_len_});
      }
    }

    report_["weight_bytes"] = engine.info().weight_bytes;
    report_["peak_resident_bytes"] = peak_resident_bytes();
    if (json_) {
      fmt::print("{}\n", dump_json(report_));
    } else {
      fmt::print("ready in {:.2f} s; weights {}; peak resident memory {}\n", report_["load_seconds"].get<double>(),
                 format_bytes(engine.info().weight_bytes), format_bytes(peak_resident_bytes()));
    }
    return 0;
  }

 private:
  void measure(Engine& engine, std::string_view test, decltype(prefill_rate) rate_of, const Workload& workload) {
    std::vector<double> rates(static_cast<size_t>(repeats_));
    std::ranges::generate(rates, [&] { return rate_of(engine, workload, random_); });
    std::ranges::sort(rates);
    const double median = (rates[(rates.size() - 1) / 2] + rates[rates.size() / 2]) / 2;
    report_["results"].push_back({{"test", test},
                                  {"streams", workload.streams},
                                  {"prompt_tokens", workload.prompt_tokens},
                                  {"decode_tokens", workload.decode_tokens},
                                  {"tokens_per_second", median}});
    if (json_) return;
    fmt::print("{:<8}{:>5} x ({} in, {} out): {:.1f} tok/s ({:.1f} to {:.1f})\n", test, workload.streams,
               workload.prompt_tokens, workload.decode_tokens, median, rates.front(), rates.back());
  }

  CheckpointOptions checkpoint_;
  EngineOptions engine_;
  int input_len_ = 512;
  int prompts_ = 1;
  int output_len_ = 64;
  std::vector<int> streams_;
  std::vector<int> depths_;
  int repeats_ = 3;
  bool json_ = false;
  std::mt19937 random_;
  Json report_;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace quire
