#include "cli/bench/traffic_client.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>

#include "base/error.h"
#include "cli/client/transfer.h"

namespace quire::traffic {
namespace {

using client::Transfer;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

// A chat stream may open with a role and end with a reason, and neither is a token.
bool carries_output(const Field& delta) {
  const auto is_set = [&](const char* name) { return delta[name].is_set(); };
  return std::ranges::any_of(std::array{"content", "reasoning", "reasoning_content", "tool_calls"}, is_set) ||
         (delta["content"] && !delta["role"]);
}

// Notes what a stream brings, and when.
client::Receiver noting_in(Outcome& outcome, Clock::time_point start) {
  return client::chunk_reader([&outcome, start](const Field& chunk) {
    if (const Field usage = chunk["usage"]) {
      outcome.prompt_tokens = usage["prompt_tokens"].integer(0);
      outcome.output_tokens = usage["completion_tokens"].integer(0);
    }
    const Field choice = chunk["choices"].front();
    const Field delta = choice["delta"];
    if (!choice || (delta && !carries_output(delta))) return;
    outcome.chunks.push_back(seconds_since(start));
    outcome.text += (delta ? delta["content"] : choice["text"]).text();
  });
}

}  // namespace

std::vector<Outcome> fire(const Connection& connection, const std::string& url, std::span<const Shot> shots,
                          size_t concurrency, const std::function<void(size_t)>& progress) {
  std::vector<Outcome> outcomes(shots.size());
  const std::shared_ptr<CURLM> multi(curl_multi_init(), curl_multi_cleanup);
  std::vector<std::unique_ptr<Transfer>> transfers(shots.size());
  const Clock::time_point start = Clock::now();
  size_t next = 0;
  size_t ended = 0;
  const auto has_room = [&] { return next < shots.size() && next - ended < concurrency; };

  const auto send = [&](size_t i) {
    transfers[i] = std::make_unique<Transfer>(connection, url, noting_in(outcomes[i], start));
    curl_easy_setopt(transfers[i]->curl(), CURLOPT_POSTFIELDS, shots[i].body.c_str());
    curl_easy_setopt(transfers[i]->curl(), CURLOPT_PRIVATE, &outcomes[i]);
    outcomes[i].sent = seconds_since(start);
    curl_multi_add_handle(multi.get(), transfers[i]->curl());
  };
  const auto conclude = [&](CURL* curl, CURLcode code) {
    void* own = nullptr;
    curl_easy_getinfo(curl, CURLINFO_PRIVATE, &own);
    Outcome& outcome = *static_cast<Outcome*>(own);
    std::unique_ptr<Transfer>& transfer = transfers[static_cast<size_t>(&outcome - outcomes.data())];
    outcome.error = transfer->failure(code);
    if (outcome.error.empty() && outcome.chunks.empty()) outcome.error = "the reply had no chunk of output";
    curl_multi_remove_handle(multi.get(), curl);
    transfer.reset();
    progress(++ended);
  };

  while (true) {
    while (has_room() && shots[next].due <= seconds_since(start)) send(next++);
    int count = 0;
    if (const CURLMcode code = curl_multi_perform(multi.get(), &count); code != CURLM_OK) {
      fail(ErrorKind::internal, "libcurl failed: {}", curl_multi_strerror(code));
    }
    while (const CURLMsg* message = curl_multi_info_read(multi.get(), &count)) {
      conclude(message->easy_handle, message->data.result);
    }
    if (ended == shots.size()) return outcomes;
    const double wait = has_room() ? std::clamp(shots[next].due - seconds_since(start), 0.0, 1.0) : 1;
    curl_multi_poll(multi.get(), nullptr, 0, static_cast<int>(wait * 1000), nullptr);
  }
}

}  // namespace quire::traffic
