#include "backend/cuda/executable.h"

namespace quire::cuda {

CudaExecutable::CudaExecutable(const CudaDevice& device, const Program& program, const CompileOptions& options,
                               Buffer& cache, int upload_threads)
    : device_(device),
      program_(device, program, options, cache, upload_threads),
      sampler_(device.queue(), program_.logits(), program.max_outputs),
      sender_(device, program, options, {program_.cache_pages(), program_.state_pages()}, sampler_.sampled(),
              program_.arena()) {}

// A step may still be using the memory that is about to be freed.
CudaExecutable::~CudaExecutable() { cudaStreamSynchronize(device_.queue().stream); }

void CudaExecutable::forward(const Batch& batch) {
  device_.select();
  const auto [step, replayable] = sender_.send(batch);
  if (!replayable) {
    program_.launch(step);
    return;
  }
  Graph& graph = graphs_[{step.stage, step.tokens}];
  if (!graph) graph = capture(step);
  check(cudaGraphLaunch(graph.get(), step.queue.stream), "launching a CUDA graph");
}

void CudaExecutable::sample(const SampleBatch& batch) {
  device_.select();
  sampler_.sample(batch);
}

void CudaExecutable::collect(SampleResult& result) { sampler_.collect(result); }

CudaExecutable::Graph CudaExecutable::capture(const Step& step) const {
  Owned<cudaGraph_t, cudaGraphDestroy> recording;
  const auto end_capture = [&] {
    cudaGraph_t recorded = nullptr;
    const cudaError_t status = cudaStreamEndCapture(step.queue.stream, &recorded);
    recording.reset(recorded);
    return status;
  };
  check(cudaStreamBeginCapture(step.queue.stream, cudaStreamCaptureModeThreadLocal), "capturing a CUDA graph");
  try {
    program_.launch(step);
  } catch (...) {
    end_capture();
    throw;
  }
  check(end_capture(), "capturing a CUDA graph");
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, recording.get(), 0), "instantiating a CUDA graph");
  return Graph(graph);
}

}  // namespace quire::cuda
