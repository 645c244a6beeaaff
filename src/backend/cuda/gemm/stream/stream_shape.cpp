#include "backend/cuda/gemm/stream/stream_shape.h"

#include <algorithm>

namespace quire::cuda::gemm {

StreamShape choose_stream_shape(const PackedMatrix& weights, int tokens, const Capabilities& capabilities) {
  const bool dense = weights.format.levels == Levels::dense;
  const int places = std::max(capabilities.multiprocessors / divide_up(tokens, stream_tokens(tokens)), 1);
  const int share = divide_up(weights.tiles, places);
  const int rounds = divide_up(share, dense ? 2 : 8);
  StreamShape shape{.chains = divide_up(share, rounds)};
  shape.teams = dense ? 1 : std::clamp(8 / shape.chains, 1, tokens <= 8 ? 4 : 2);
  const int budget = static_cast<int>(capabilities.shared_bytes) / (tokens <= 8 ? 2 : 1) - 1024;
  const auto fits = [&](int limit) { return stream_shared_bytes(weights.format, tokens, shape) <= limit; };
  while (!fits(static_cast<int>(capabilities.shared_bytes))) --(shape.teams > 1 ? shape.teams : shape.chains);
  shape.stages = kMaxStreamStages;
  while (shape.stages > 2 && !fits(budget)) --shape.stages;
  shape.blocks = std::min(places, divide_up(weights.tiles, shape.chains));
  shape.lead = shape.stages;
  return shape;
}

}  // namespace quire::cuda::gemm
