#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

// Checked calls and owning handles over the CUDA runtime. Each belongs to the device that was current when it was made.
namespace quire::cuda {

// Fails with "`what`: the runtime's reason".
void check(cudaError_t status, const char* what);

template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { kDestroy(handle); }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

using DeviceBytes = Owned<std::byte*, cudaFree>;
using PinnedBytes = Owned<std::byte*, cudaFreeHost>;
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

DeviceBytes allocate_device(size_t bytes);
PinnedBytes allocate_pinned(size_t bytes);
Stream make_stream();
Event make_event();

// Where kernels are launched.
struct Queue {
  cudaStream_t stream = nullptr;
  bool dependent_launch = false;  // A kernel may start while the one before it still runs.
};

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;  // Dynamic; up to Capabilities::shared_bytes.
  unsigned cluster = 1;     // Blocks along x.
};

void launch_untyped(const Queue& queue, const void* kernel, const LaunchShape& shape, void** arguments);

// Every kernel launched here must call wait_for_inputs(); see dependent_launch.cuh.
template <typename... Parameters>
void launch(const Queue& queue, void (*kernel)(Parameters...), const LaunchShape& shape,
            std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {&arguments...};
  launch_untyped(queue, reinterpret_cast<const void*>(kernel), shape, pointers);
}

}  // namespace quire::cuda
