#pragma once

#include "backend/cuda/device.h"
#include "backend/cuda/plan.h"

namespace quire::cuda {

// A program's kernels with their weights and working memory on the device.
class LoadedProgram {
 public:
  LoadedProgram(const CudaDevice& device, const Program& program, const CompileOptions& options, Buffer& cache,
                int upload_threads);

  Buffer& arena() { return arena_; }
  const Matrix& logits() const { return logits_; }
  int cache_pages() const { return cache_pages_; }
  int state_pages() const { return state_pages_; }

  void launch(const Step& step) const;

 private:
  struct LoadedOp {
    Launch launch;
    bool per_output = false;
  };

  CudaBuffer arena_;
  std::vector<DeviceBytes> allocations_;
  std::vector<LoadedOp> ops_;
  std::vector<Stage> stages_;
  Matrix logits_;
  int cache_pages_ = 0;
  int state_pages_ = 0;
};

}  // namespace quire::cuda
