#pragma once

#include <map>

#include "backend/cuda/batch_sender.h"
#include "backend/cuda/loaded_program.h"
#include "backend/cuda/sampling/sampler.h"

namespace quire::cuda {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const CudaDevice& device, const Program& program, const CompileOptions& options, Buffer& cache,
                 int upload_threads);
  ~CudaExecutable() override;

  void forward(const Batch& batch) override;
  void sample(const SampleBatch& batch) override;
  void collect(SampleResult& result) override;
  Buffer& arena() override { return program_.arena(); }

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  Graph capture(const Step& step) const;

  const CudaDevice& device_;
  LoadedProgram program_;
  Sampler sampler_;
  BatchSender sender_;
  // By stage and tokens. Each is captured when first needed, which takes a few milliseconds.
  std::map<std::pair<int, int>, Graph> graphs_;
};

}  // namespace quire::cuda
