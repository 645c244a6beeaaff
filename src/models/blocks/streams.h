#pragma once

#include <functional>
#include <string>

#include "models/blocks/decoder.h"

// Several residual streams, which are one value with the streams side by side.
namespace quire {

// The config's number of streams under `key`.
int stream_count(const Config& config, std::string_view key);

// `x` in each of `count` streams.
Value spread(Value x, int count);

// Manifold-constrained hyper-connections. A block reads a mixture of the streams and writes to each, and the streams
// are mixed among themselves, all by weights that depend on the token.
class HyperConnections {
 public:
  // Reads the config's `hc_mult`, `hc_eps` and `hc_sinkhorn_iters`.
  explicit HyperConnections(const Decoder& d);

  Value spread(Value x) const { return quire::spread(x, count_); }

  // The streams after half a layer, whose weights are `site`_fn, _base and _scale in `scope`. `block` is given what it
  // reads of them, after `norm`.
  Value half(Value streams, const Scope& scope, const std::string& site, const Scope& norm,
             const std::function<Value(Value)>& block) const;

  // One stream for the head, after `norm`: by weights of its own, or the mean.
  Value merge(Value streams, const Scope& scope, const std::string& site, const Scope& norm) const;
  Value mean(Value streams, const Scope& norm) const { return read(streams, kNoValue, norm); }

 private:
  Value weigh(Value streams, const Scope& scope, const std::string& site, const std::vector<int>& parts) const;
  Value read(Value streams, ValueId weights, const Scope& norm) const;

  NormStyle style_;
  int count_;
  float epsilon_;
  int iterations_;
};

}  // namespace quire
