#pragma once

#include "backend/cuda/sampling/passes.h"
#include "backend/cuda/staging.h"

namespace quire::cuda {

// The host's side of Executable::sample() and collect().
class Sampler {
 public:
  Sampler(const Queue& queue, const Matrix& logits, int max_rows);

  // With a mask for each row.
  static size_t device_bytes(int vocabulary, int max_rows);

  // The latest picks, in device memory.
  const int32_t* sampled() const { return arguments_.sampled; }

  void sample(const SampleBatch& batch);
  void collect(SampleResult& result);

 private:
  void validate(const SampleBatch& batch) const;
  void send(const SampleBatch& batch);
  void fetch_logits(const SampleBatch& batch);

  Queue queue_;
  size_t max_rows_;
  SampleArguments arguments_;
  DeviceBytes workspace_;
  GrowingDevice message_;
  Staging staging_;
  PinnedBytes outputs_;
  GrowingPinned logits_;
  Event done_ = make_event();
  size_t rows_ = 0;
  size_t logit_count_ = 0;
};

}  // namespace quire::cuda
