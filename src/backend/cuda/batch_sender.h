#pragma once

#include "backend/cuda/adapters/sender.h"
#include "backend/cuda/attention/schedule.h"
#include "backend/cuda/device.h"
#include "backend/cuda/staging.h"
#include "backend/cuda/step.h"

namespace quire::cuda {

// Describes each batch to the device, in one copy.
class BatchSender {
 public:
  struct Pages {
    int in_cache = 0;
    int in_state = 0;  // Of one sequence.
  };

  BatchSender(const CudaDevice& device, const Program& program, const CompileOptions& options, Pages pages,
              const int32_t* sampled, Buffer& arena);

  static size_t device_bytes(const Program& program, const CompileOptions& options, const Capabilities& device,
                             int state_pages);

  struct Sent {
    Step step;                // Valid until the next send().
    bool replayable = false;  // Every replayable step of as many tokens is launched in just the same way.
  };

  Sent send(const Batch& batch);

 private:
  void validate(const Batch& batch) const;
  // The size of the graph that can run the batch just scheduled, or 0.
  int graph_size(const Batch& batch) const;

  Queue queue_;
  int max_tokens_;
  int max_outputs_;
  int max_graph_size_;
  Pages pages_;
  std::vector<Retention> groups_;  // Empty if the program has no keys and values.
  const int32_t* sampled_;
  size_t capacity_;
  DeviceBytes message_;
  Staging staging_;
  AttentionSchedule schedule_;
  AttentionWork work_;
  AdapterSender adapters_;
};

}  // namespace quire::cuda
