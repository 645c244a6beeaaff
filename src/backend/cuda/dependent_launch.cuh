#pragma once

// From sm_90 on, a kernel starts while earlier ones still run. Until wait_for_inputs() it may read only weights and
// the batch's description, and may write nothing. Every kernel waits, so a finished kernel implies that all before it
// have finished. What earlier kernels wrote must not be read with __ldg or through a const __restrict__ pointer, since
// the compiler may move such a load above the wait.
namespace quire::cuda {

__device__ __forceinline__ void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block of this one has called this, or has ended.
__device__ __forceinline__ void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace quire::cuda
