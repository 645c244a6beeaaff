#include <algorithm>
#include <list>
#include <unordered_set>

#include "api/endpoints.h"
#include "base/json.h"
#include "base/log.h"
#include "base/terminal/progress_bar.h"
#include "cli/batch/batch_file.h"
#include "cli/batch/resuming.h"
#include "cli/commands.h"
#include "media/limits.h"
#include "serving/flags/engine_flags.h"
#include "serving/flags/model_flags.h"
#include "serving/flags/rank_flags.h"
#include "serving/media/model_media.h"

namespace quire {
namespace {

using namespace std::chrono_literals;

constexpr int kMostOpenRecordings = 4;  // Each runs many windows at once, in up to an eighth of the requests' memory.

// Runs the lines that have no result yet, with enough of them open to keep the engine full.
class BatchRun {
 public:
  BatchRun(ServedModel& model, const std::vector<BatchLine>& lines, BatchOutput& output)
      : model_(model), lines_(lines), output_(output) {}

  void run() {
    const auto window =
        2 * static_cast<size_t>(model_.info().max_num_seqs) * static_cast<size_t>(model_.engines().size());
    ProgressBar progress("requests", lines_.size());
    for (size_t next = 0; done_ < lines_.size();) {
      while (next < lines_.size() && open_.size() < window &&
             std::ranges::count(open_, true, &Job::is_recording) < kMostOpenRecordings)
        start(next++);
      if (open_.remove_if([&](Job& job) { return advance(job); }) == 0 && !open_.empty()) doorbell_.wait(1s);
      if (const std::optional<Error> failure = model_.engines().failure()) throw Error(*failure);
      progress.update(done_);
    }
  }

  size_t resumed() const { return resumed_; }
  size_t failed() const { return failed_; }

 private:
  struct Job {
    size_t line = 0;
    std::string custom_id;
    api::Reply reply;
    bool is_recording = false;
  };

  void start(size_t line) {
    std::optional<std::string> custom_id;
    try {
      const Field request = Field::parse(lines_[line].text, "the line", "line").required();
      custom_id = request["custom_id"].required().text();
      const bool is_new = custom_ids_.insert(*custom_id).second;
      if (output_.has(line)) {
        ++resumed_;
        ++done_;
        return;
      }
      if (!is_new) reject("line.custom_id", "is also that of an earlier line");
      request["method"].one_of({"POST"});
      if (request["body"].required()["stream"].flag()) reject("line.body.stream", "must not be true in a batch");
      if (const std::optional<int64_t> seed = model_.options().seed)
        model_.seeds().restart(seed_of_line(*seed, *custom_id));
      api::Call call{lines_[line].id, [this] { doorbell_.ring(); }};
      const api::Endpoint& endpoint = post_endpoint(request["url"]);
      const bool is_recording = endpoint.format == api::BodyFormat::raw;
      open_.push_back({line, *custom_id,
                       is_recording ? transcribe(endpoint, request["body"], call)
                                    : answer(model_, endpoint, request["body"].dump(), call),
                       is_recording});
    } catch (const Error& error) {
      record(line, custom_id, nullptr, {}, error.what());
    }
  }

  // A line has no form, so `file_url` names the file, as in vLLM.
  api::Reply transcribe(const api::Endpoint& endpoint, const Field& body, api::Call call) {
    body["response_format"].one_of({"json", "verbose_json"});  // A result is JSON.
    const std::string file =
        model_.media().fetcher().fetch(body["file_url"].required().text(), Clock::now() + kFetchTime, [](size_t) {});
    Json fields = *body.json();
    fields.erase("file_url");
    call.file = file;
    return answer(model_, endpoint, dump_json(fields), call);
  }

  // Says whether the job is over.
  bool advance(Job& job) {
    std::string body;
    if (!job.reply.poll(body)) return false;
    const bool failed = job.reply.status() != 200;
    record(job.line, job.custom_id, &job.reply, body,
           failed ? Field::parse(body, "an error")["error"]["message"].text() : "");
    return true;
  }

  // `reply` is null where the line never became a request.
  void record(size_t line, const std::optional<std::string>& custom_id, const api::Reply* reply, std::string_view body,
              const std::string& error) {
    std::string text;
    JsonWriter json(text);
    json.begin_object().member("id", lines_[line].id).member("custom_id", custom_id).key("response");
    if (reply != nullptr) {
      json.begin_object().member("status_code", reply->status()).member("request_id", reply->request_id);
      json.key("body").raw(body).end_object();
    } else {
      json.value(nullptr);
    }
    if (error.empty()) {
      json.member("error", nullptr);
    } else {
      json.begin_object("error").member("code", reply != nullptr ? "request_failed" : "invalid_line");
      json.member("message", error).end_object();
      // The message may quote the line, and prompts stay out of the log.
      const std::string what =
          reply != nullptr ? fmt::format("failed with status {}", reply->status()) : "not a request";
      log_warning("line {}: {}; its result has the cause", lines_[line].number, what);
      ++failed_;
    }
    json.end_object();
    output_.add(line, std::move(text));
    ++done_;
  }

  ServedModel& model_;
  const std::vector<BatchLine>& lines_;
  BatchOutput& output_;
  std::unordered_set<std::string> custom_ids_;
  Doorbell doorbell_;
  std::list<Job> open_;
  size_t done_ = 0;
  size_t resumed_ = 0;
  size_t failed_ = 0;
};

class RunBatchCommand : public Command {
 public:
  Flags flags() override {
    Flags flags = {
        {"--input-file,-i", "PATH", "Requests in OpenAI's batch format", Flag::Kind::value, into(input_file_)},
        {"--output-file,-o", "PATH", "Their results; a rerun keeps those that succeeded", Flag::Kind::value,
         into(output_file_)},
        {"--mix-results", "", "Keep results that another model, release or seed made, and run only the rest",
         Flag::Kind::toggle, into(mix_results_)}};
    add_model_flags(flags, options_);
    add_reply_flags(flags, options_);
    return flags;
  }

  int run() override {
    require_model(options_.checkpoint);
    if (input_file_.empty() || output_file_.empty()) fail("both --input-file and --output-file are needed");
    if (!lead_ranks(options_.checkpoint, options_.engine)) return 0;
    const std::string input = read_batch_file(input_file_);
    const std::vector<BatchLine> lines = split_batch_lines(input);
    BatchOutput output(output_file_, lines);
    options_.responses_store_bytes = 0;  // No line could name a stored id, whose random part would differ in each run.
    ServedModel model(options_);
    if (!mix_results_) check_kept_results(output, lines, model);

    BatchRun batch(model, lines, output);
    batch.run();
    output.finish();
    log_info("{} has {} results: {} failed, and {} were kept from an earlier run", output_file_, lines.size(),
             batch.failed(), batch.resumed());
    return 0;
  }

 private:
  ModelOptions options_;
  std::string input_file_;
  std::string output_file_;
  bool mix_results_ = false;
};

}  // namespace

std::unique_ptr<Command> make_run_batch_command() { return std::make_unique<RunBatchCommand>(); }

}  // namespace quire
