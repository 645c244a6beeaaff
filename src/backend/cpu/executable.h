#pragma once

#include <memory>
#include <vector>

#include "backend/cpu/adapt.h"
#include "backend/cpu/device.h"
#include "backend/cpu/kernel.h"
#include "backend/cpu/sampler.h"

namespace quire::cpu {

class CpuExecutable final : public Executable {
 public:
  // The kernels are loaded, and were made from `setup`.
  CpuExecutable(CpuDevice& device, const Setup& setup, std::vector<std::unique_ptr<Kernel>> kernels, Buffer& cache);
  ~CpuExecutable() override;

  void forward(const Batch& batch) override;
  void sample(const SampleBatch& batch) override;
  void collect(SampleResult& result) override;
  Buffer& arena() override { return arena_; }

 private:
  void run_forward(Batch& batch, ThreadPool& pool);
  void run_sample(const SampleBatch& batch, ThreadPool& pool);

  Queue& queue_;
  Queue::Ticket sampled_ = 0;
  size_t max_tokens_;
  size_t max_outputs_;

  // Only the queue's tasks touch these, except that collect() takes result_ once its task is done.
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<Stage> stages_;
  CpuBuffer arena_;
  SlotPlaces adapters_;
  Pages scratch_;
  std::span<std::byte> cache_;
  size_t page_bytes_;
  ValueInfo logits_;
  std::vector<Sampler> samplers_;
  std::vector<int32_t> positions_;
  std::vector<const BatchSequence*> sequences_;
  std::vector<TokenId> picked_;
  SampleResult result_;
};

}  // namespace quire::cpu
