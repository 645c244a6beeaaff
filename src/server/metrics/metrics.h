#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "serving/registry/model_registry.h"
#include "serving/requests/observer.h"

namespace quire::server {

// Prometheus's text format, in which all samples of one name stand together whichever engine they are from.
class Exposition {
 public:
  // The text of the family `vllm:name`, for samples to be appended to. It is valid until the next call.
  std::string& family(std::string_view name, std::string_view type, std::string_view help);
  std::string text() const;

 private:
  std::vector<std::pair<std::string, std::string>> families_;
};

// A Prometheus histogram that any thread may add to.
class Histogram {
 public:
  explicit Histogram(std::vector<double> bounds) : bounds_(std::move(bounds)), counts_(bounds_.size() + 1) {}

  void add(double value);
  void add(Clock::duration time) { add(std::chrono::duration<double>(time).count()); }
  void write(std::string& out, std::string_view name, std::string_view labels) const;

 private:
  std::vector<double> bounds_;
  std::vector<std::atomic<uint64_t>> counts_;
  std::atomic<double> sum_ = 0;
};

// One engine's metrics, under vLLM's names and with its buckets. It observes the engine for as long as it lives.
class EngineMetrics : public Observer {
 public:
  EngineMetrics(ServedModel& model, int index);
  ~EngineMetrics() override;
  EngineMetrics(const EngineMetrics&) = delete;
  EngineMetrics& operator=(const EngineMetrics&) = delete;

  bool is_of(const ServedModel& model) const { return &model == &model_; }
  // All engines share the memory for requests, so the first reports all of it, and a sum over them is right.
  void write(Exposition& out, bool is_first) const;
  // Logs the rates since the last call, unless the engine was idle throughout. One thread calls it.
  void log_statistics(bool names_model);

  void first_token(Clock::duration since_received) override { first_token_.add(since_received); }
  void next_token(Clock::duration since_last) override { inter_token_.add(since_last); }
  void choice_finished(const FinishedChoice& choice) override;
  void request_finished(int n, int longest_reply) override;
  void turned_away(std::string_view limit) override { ++rejections_.at(limit); }

 private:
  using Counts = std::map<std::string_view, std::atomic<uint64_t>>;

  void write_gauges(Exposition& out, const EngineStats& stats, bool is_first) const;
  void write_counters(Exposition& out, const EngineStats& stats, bool is_first) const;
  void write_histograms(Exposition& out) const;

  ServedModel& model_;
  int index_;
  Engine& engine_;
  std::string labels_;
  Counts finished_;
  Counts rejections_;
  Histogram first_token_, inter_token_, per_output_token_;
  Histogram end_to_end_, queue_, inference_, prefill_, decode_;
  Histogram prompt_tokens_, generated_tokens_, longest_reply_, max_tokens_, computed_tokens_;
  Histogram n_, preemptions_;
  std::shared_ptr<Histogram> step_tokens_;  // The engine's thread shares it.

  EngineStats logged_;
  Clock::time_point logged_at_ = Clock::now();
};

// Of the models that are loaded.
class Metrics final : public ModelRegistry::Watcher {
 public:
  explicit Metrics(ModelRegistry& models) : models_(models) { models_.watch(this); }
  ~Metrics() override { models_.watch(nullptr); }
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;

  void loaded(ServedModel& model) override;
  void unloading(ServedModel& model) override;

  // In Prometheus's text format.
  std::string scrape() const;
  void log_statistics();

 private:
  ModelRegistry& models_;
  mutable std::mutex mutex_;  // Guards the next.
  std::vector<std::unique_ptr<EngineMetrics>> engines_;
};

}  // namespace quire::server
