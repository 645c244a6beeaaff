#include "backend/cuda/runtime.h"

#include <array>

#include "base/error.h"
#include "base/log.h"

namespace quire::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a later, unrelated call would report it again.
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::exhausted : ErrorKind::internal, "{}: {}", what,
       cudaGetErrorString(status));
}

DeviceBytes allocate_device(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocating {} on the GPU", format_bytes(bytes)).c_str());
  return DeviceBytes(static_cast<std::byte*>(memory));
}

PinnedBytes allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), fmt::format("pinning {} of host memory", format_bytes(bytes)).c_str());
  return PinnedBytes(static_cast<std::byte*>(memory));
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a CUDA stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating a CUDA event");
  return Event(event);
}

void launch_untyped(const Queue& queue, const void* kernel, const LaunchShape& shape, void** arguments) {
  // The default allowance is 48 KiB, and static shared memory counts against it.
  constexpr size_t kSurelyAllowedBytes = 32 << 10;
  if (shape.shared_bytes > kSurelyAllowedBytes) {
    check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shape.shared_bytes)),
        "raising a kernel's shared memory");
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (queue.dependent_launch) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {shape.cluster, 1, 1};
  }
  const cudaLaunchConfig_t config{shape.grid, shape.block, shape.shared_bytes, queue.stream, attributes.data(), count};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

}  // namespace quire::cuda
