#include "rig.h"

#include "program/passes.h"

namespace quire::cuda {
namespace {

void settle(cudaError_t status) {
  check(status, "a test's copy or fill");
  check(cudaDeviceSynchronize(), "a test's kernels");
}

}  // namespace

Capabilities test_card(std::string_view level) {
  const auto attribute = [](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, 0), "this test needs a GPU");
    return value;
  };
  const int generation =
      attribute(cudaDevAttrComputeCapabilityMajor) * 10 + attribute(cudaDevAttrComputeCapabilityMinor);
  return at_kernel_level({generation, generation, attribute(cudaDevAttrMultiProcessorCount),
                          static_cast<size_t>(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin))},
                         level);
}

Rig::Rig(Program program, int max_tokens, const Capabilities& capabilities)
    : program_(std::move(program)), capabilities_(capabilities) {
  lay_out(program_, max_tokens, max_tokens);
  const auto kernel_of = [&](const Op& op) {
    return select_kernel(gemm_kernels(), op, program_, capabilities_, "cuda");
  };
  Planner planner{program_, options_, capabilities_};
  for (const Op& op : program_.ops) kernel_of(op).launcher.plan(op, planner);
  arena_ = allocate(program_.arena_bytes);
  if (planner.scratch_bytes != 0) scratch_ = allocate(planner.scratch_bytes);
  allocated_bytes_ = 0;
  for (const Op& op : program_.ops) {
    launches_.push_back(kernel_of(op).launcher.load(op, *this));
    kernel_names_ += kernel_of(op).name;
  }
  uploader().finish();
}

Uploader& Rig::uploader() {
  // Never destroyed, since its threads must not outlive the CUDA runtime's own exit handlers.
  static auto* const shared = new Uploader(0, 8);
  return *shared;
}

Matrix Rig::matrix(ValueId id) const {
  const ValueInfo& value = program_.value(id);
  return {arena_ + value.offset, value.width, value.stride, value.type};
}

std::byte* Rig::allocate(size_t bytes) {
  std::byte* memory = allocations_.emplace_back(allocate_device(bytes)).get();
  settle(cudaMemset(memory, 0xFF, bytes));
  allocated_bytes_ += bytes;
  return memory;
}

const void* Rig::copy_constant(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  std::byte* memory = allocate(bytes.size());
  settle(cudaMemcpy(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
  return memory;
}

void Rig::write(ValueId id, std::span<const float> values) {
  const Matrix to = matrix(id);
  const size_t row_bytes = to.width * size_of(to.type);
  std::vector<std::byte> bytes(values.size() * size_of(to.type));
  narrow(to.type, values.data(), values.size(), bytes.data());
  settle(cudaMemcpy2D(to.data, to.stride * size_of(to.type), bytes.data(), row_bytes, row_bytes,
                      bytes.size() / row_bytes, cudaMemcpyHostToDevice));
}

std::vector<std::byte> Rig::run(ValueId out, int tokens, const BatchTokens& batch) {
  const Matrix from = matrix(out);
  const size_t row_bytes = from.width * size_of(from.type);
  const size_t pitch = from.stride * size_of(from.type);
  settle(cudaMemset2D(from.data, pitch, 0xFF, row_bytes, tokens));
  for (const Launch& launch : launches_) launch({.queue = queue(), .tokens = tokens, .batch = batch});
  settle(cudaSuccess);
  std::vector<std::byte> bytes(row_bytes * tokens);
  settle(cudaMemcpy2D(bytes.data(), row_bytes, from.data, pitch, row_bytes, tokens, cudaMemcpyDeviceToHost));
  return bytes;
}

}  // namespace quire::cuda
