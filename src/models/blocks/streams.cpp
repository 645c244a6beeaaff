#include "models/blocks/streams.h"

#include "base/checked.h"
#include "base/error.h"

namespace quire {

int stream_count(const Config& config, std::string_view key) {
  const int streams = config.size(key);
  if (streams > kMaxStreams) {
    fail(ErrorKind::unsupported, "{}: {} is {}, but Quire has at most {} residual streams", config.origin(), key,
         streams, kMaxStreams);
  }
  return streams;
}

Value spread(Value x, int count) {
  const int width = checked_mul(x.width(), count, "the width of the residual streams");
  Shuffle op{.left = x.id};
  for (int column = 0; column < width; ++column) op.columns.push_back(column % x.width());
  return x.builder->record(std::move(op), width);
}

HyperConnections::HyperConnections(const Decoder& d)
    : style_(d.style),
      count_(stream_count(d.config, "hc_mult")),
      epsilon_(real(d.config, "hc_eps")),
      iterations_(d.config.size("hc_sinkhorn_iters")) {
  constexpr float kLeastEpsilon = 1e-30F;
  constexpr int kMostIterations = 1000;
  if (epsilon_ < kLeastEpsilon || iterations_ > kMostIterations) {
    fail(ErrorKind::unsupported,
         "{}: hc_eps is {} and hc_sinkhorn_iters is {}, but Quire needs at least {} and at most {}", d.config.origin(),
         epsilon_, iterations_, kLeastEpsilon, kMostIterations);
  }
}

Value HyperConnections::half(Value streams, const Scope& scope, const std::string& site, const Scope& norm,
                             const std::function<Value(Value)>& block) const {
  const Value weights = weigh(streams, scope, site, {count_, count_, count_ * count_});
  const Value added = block(read(streams, weights.id, norm));
  return streams.builder->record(WriteStreams{.in = streams.id, .added = added.id, .weights = weights.id},
                                 streams.width());
}

Value HyperConnections::merge(Value streams, const Scope& scope, const std::string& site, const Scope& norm) const {
  return read(streams, weigh(streams, scope, site, {count_}).id, norm);
}

// Each part of the weights has one stored scale.
Value HyperConnections::weigh(Value streams, const Scope& scope, const std::string& site,
                              const std::vector<int>& parts) const {
  WeighStreams op{.streams = count_,
                  .norm_epsilon = style_.epsilon,
                  .epsilon = epsilon_,
                  .iterations = iterations_,
                  .in = streams.id};
  const WeightVector scales = scope.vector(site + "_scale", static_cast<int>(parts.size()));
  op.scales.name = scales.name;
  for (size_t part = 0; part < parts.size(); ++part) op.scales.insert(op.scales.end(), parts[part], scales[part]);
  const auto width = static_cast<int>(op.scales.size());
  op.biases = scope.vector(site + "_base", width);
  op.projection = scope.vector(site + "_fn", checked_mul(width, streams.width(), "the size of a hyper-connection"));
  return streams.builder->record(std::move(op), width, DType::f32);
}

Value HyperConnections::read(Value streams, ValueId weights, const Scope& norm) const {
  const int width = streams.width() / count_;
  return streams.builder->record(ReadStreams{style_.epsilon, norm_weight(norm, width, style_), streams.id, weights},
                                 width);
}

}  // namespace quire
