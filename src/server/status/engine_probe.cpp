#include "server/status/engine_probe.h"

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "models/families/encoders/whisper.h"
#include "serving/generation/mailbox.h"
#include "serving/speech/speech_settings.h"

namespace quire::server {
namespace {

constexpr std::chrono::milliseconds kLookInterval{10};

Request smallest_request(const ServedModel& model) {
  const EngineInfo& info = model.info();
  Request request{.prompt = {0}, .sampling = {.temperature = 0, .max_tokens = 1}};
  if (info.task != quire::Task::generate) request.pooling = info.pooling;
  if (info.source_rows > 0) {
    const SpeechSettings& speech = model.speech();
    request.source =
        whisper_source(std::vector<float>(static_cast<size_t>(speech.frames) * speech.bands), speech.bands);
  }
  return request;
}

// It adds nothing to a queue, so it neither waits behind a full one nor lets its callers make one.
bool runs(const ServedModel& model, Engine& engine, const std::function<bool()>& gives_up) {
  Doorbell doorbell;
  Mailbox mailbox(engine, 1, false, [&doorbell] { doorbell.ring(); });
  const uint64_t steps = engine.stats().steps;
  for (bool submitted = false; !gives_up(); doorbell.wait(kLookInterval)) {
    if (const std::optional<Error> failure = engine.failure()) fail(ErrorKind::exhausted, "{}", failure->what());
    if (submitted) {
      std::vector<Mailbox::Arrival> arrivals;
      mailbox.take(arrivals);
      if (arrivals.empty()) continue;
      if (const std::optional<Error>& error = arrivals.front().update.error)
        fail(ErrorKind::exhausted, "{}", error->what());
      return true;
    }
    const EngineStats stats = engine.stats();
    if (stats.steps > steps) return true;
    submitted = stats.running + stats.waiting == 0;
    if (submitted) mailbox.submit(0, smallest_request(model));
  }
  return false;
}

}  // namespace

void probe_engines(ServedModel& model, double seconds, const std::function<bool()>& gives_up) {
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  for (int index = 0; index < model.engines().size(); ++index) {
    if (!runs(model, model.engines()[index], [&] { return gives_up() || Clock::now() > deadline; })) {
      fail(ErrorKind::exhausted, "engine {} did not run within `timeout_s`, {} s", index, seconds);
    }
  }
}

}  // namespace quire::server
