#pragma once

#include <memory>
#include <set>

#include "backend/cuda/runtime.h"
#include "backend/links.h"

namespace quire::cuda {

// Moves device memory between ranks, in the order of a stream. Parcels between two ranks are matched in order.
class Carrier {
 public:
  virtual ~Carrier() = default;
  virtual void carry(std::span<const Parcel> sends, std::span<const Parcel> receives, cudaStream_t stream) = 0;
};

// Every rank calls this together, and is connected to its `peers`. Its calls may be captured in a graph.
std::unique_ptr<Carrier> open_nccl(Links& links, const std::set<int>& peers, cudaStream_t stream);

// For ranks that share a card. It waits for the stream, so no graph can hold it.
std::unique_ptr<Carrier> carry_through_host(Links& links);

}  // namespace quire::cuda
