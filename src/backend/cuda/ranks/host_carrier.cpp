#include <vector>

#include "backend/cuda/ranks/carrier.h"

namespace quire::cuda {
namespace {

class HostCarrier final : public Carrier {
 public:
  explicit HostCarrier(Links& links) : links_(links) {}

  void carry(std::span<const Parcel> sends, std::span<const Parcel> receives, cudaStream_t stream) override {
    size_t bytes = 0;
    for (const auto& parcels : {sends, receives}) {
      for (const Parcel& parcel : parcels) bytes += parcel.bytes;
    }
    if (bytes > capacity_) {
      check(cudaStreamSynchronize(stream), "waiting for the GPU");
      staging_ = allocate_pinned(2 * bytes);
      capacity_ = 2 * bytes;
    }
    std::byte* next = staging_.get();
    const auto on_host = [&next](std::span<const Parcel> parcels) {
      std::vector<Parcel> staged;
      for (const Parcel& parcel : parcels) {
        staged.push_back({parcel.rank, next, parcel.bytes});
        next += parcel.bytes;
      }
      return staged;
    };
    const std::vector<Parcel> leaving = on_host(sends);
    const std::vector<Parcel> arriving = on_host(receives);

    for (size_t i = 0; i < sends.size(); ++i) {
      check(cudaMemcpyAsync(leaving[i].data, sends[i].data, sends[i].bytes, cudaMemcpyDeviceToHost, stream),
            "copying from the GPU");
    }
    // This also waits for the last call's uploads, which read the same staging memory.
    check(cudaStreamSynchronize(stream), "waiting for the GPU");
    links_.exchange(leaving, arriving);
    for (size_t i = 0; i < receives.size(); ++i) {
      check(cudaMemcpyAsync(receives[i].data, arriving[i].data, receives[i].bytes, cudaMemcpyHostToDevice, stream),
            "copying to the GPU");
    }
  }

 private:
  Links& links_;
  PinnedBytes staging_;
  size_t capacity_ = 0;
};

}  // namespace

std::unique_ptr<Carrier> carry_through_host(Links& links) { return std::make_unique<HostCarrier>(links); }

}  // namespace quire::cuda
