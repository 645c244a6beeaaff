// Qwen3.8-Flash-Next and Qwen4: Qwen3.5's hybrid with gated residual streams, an indexer, and tables of n-grams.

#include <map>

#include "base/checked.h"
#include "models/blocks/ngram_tables.h"
#include "models/blocks/recurrent/delta_net.h"
#include "models/blocks/sparse/compressor.h"
#include "models/blocks/sparse/pools.h"
#include "models/blocks/streams.h"
#include "models/families/families.h"
#include "models/families/qwen.h"

namespace quire {
namespace {

// Each stream is normalised by itself, with weights of its own.
Value norm_streams(const Decoder& d, const Scope& scope, Value streams, float divisor = 1) {
  WeightVector weights = norm_weight(scope, streams.width(), d.style);
  for (float& weight : weights) weight /= divisor;
  return norm(streams, d.style, streams.width() / d.hidden, std::move(weights));
}

struct Reading {
  Value x;
  std::optional<Value> write_gates;
};

// The model divides both projections of the normed streams, and their gated sum, by the number of streams. That is done
// once here, in the norm's weights.
Reading read_streams(const Decoder& d, const Scope& scope, Value streams, bool for_writing) {
  const int count = streams.width() / d.hidden;
  const Value normed = norm_streams(d, scope["hc_norm"], streams, static_cast<float>(count));
  const Value low =
      linear(scope["input_mix_weight_down"], normed, d.config.size("hc_lowrank"), {.activation = Activation::silu});
  Reading reading;
  if (for_writing)
    reading.write_gates = linear(scope["block_inject_weight"], normed, count, {.role = MatrixRole::table});
  const Value gates = linear(scope["input_mix_weight_up"], low, streams.width());
  reading.x = d.builder.record(GateStreams{.in = normed.id, .gates = gates.id}, d.hidden);
  return reading;
}

Value run_half(const Decoder& d, const Scope& scope, Value streams, const std::function<Value(Value)>& block) {
  const Reading reading = read_streams(d, scope, streams, true);
  const Value added = block(reading.x);
  return d.builder.record(WriteStreams{.in = streams.id, .added = added.id, .gates = reading.write_gates->id},
                          streams.width());
}

Value run_stream_layer(const Decoder& d, const Scope& layer, int index, Value streams,
                       const std::function<Value(Value)>& mix) {
  const Decoder::Block feed = qwen::mixture_block(d, true, d.config.flag("norm_topk_prob", false));
  streams = run_half(d, layer["attn_hyper_connection"], streams, mix);
  return run_half(d, layer["mlp_hyper_connection"], streams, [&](Value x) { return feed(layer, index, x); });
}

// Its taps lie `ngram_size` tokens apart, which is a plain convolution with zeros between them.
Value dilated_convolution(const Config& c, const Scope& scope, Value x) {
  constexpr int kMostTaps = 64;
  const ptrdiff_t taps = c.size("ple_conv_kernel_size");
  const ptrdiff_t step = c.size("ngram_size");
  const ptrdiff_t reach = (taps - 1) * step + 1;
  if (reach > kMostTaps) {
    fail(ErrorKind::unsupported, "{}: ple_conv_kernel_size makes a convolution over {} tokens, and Quire's at most {}",
         c.origin(), reach, kMostTaps);
  }
  const WeightVector stored =
      scope.vector("weight", checked_mul(x.width(), static_cast<int>(taps), "the size of a convolution"));
  WeightVector weights(std::vector<float>(static_cast<size_t>(x.width() * reach)), stored.name);
  for (ptrdiff_t i = 0; i < std::ssize(stored); ++i) weights[i / taps * reach + i % taps * step] = stored[i];
  return short_convolution(x, std::move(weights));
}

// What a token's n-grams add to each stream.
Value ngram_features(const Decoder& d, const Scope& scope, Value streams, Value ngrams) {
  const Value keys = linear(scope["key_proj"], ngrams, streams.width());
  const Value value = linear(scope["value_proj"], ngrams, d.hidden);
  Value matched = d.builder.record(MatchStreams{norm_streams(d, scope["norm_key"], keys).id,
                                                norm_streams(d, scope["norm_query"], streams).id, value.id},
                                   streams.width());
  return matched += dilated_convolution(d.config, scope["conv1d"], norm_streams(d, scope["norm_conv"], matched));
}

// It scores pools of tokens. A pool's key is its tokens' mean, normalised, and turned as its first token is.
class PoolIndexer {
 public:
  PoolIndexer(const Decoder& d, Value rotations)
      : d_(d),
        heads_(d.config.size("indexer_n_heads")),
        size_(d.config.size("indexer_head_dim")),
        pools_(read_pools(d.config, "indexer_compress_ratio", "indexer_budget")),
        rotations_(rotations),
        first_rotations_(of_first_token(rotations)) {
    require_setting(d.config, "indexer_kv_heads", "1");
    if (rotations.width() > size_) {
      fail("{}: indexer_head_dim is {}, less than the {} that are rotated", d.config.origin(), size_,
           rotations.width());
    }
  }

  Choice choose(const Scope& scope, Value x) const {
    Builder& b = d_.builder;
    const int width =
        checked_mul(checked_add(heads_, 1, "the indexer's heads"), size_, "the width of the indexer's heads");
    Shuffle reorder{.left = linear(scope["index_qk_proj"], x, width).id};
    for (int column = 0; column < width; ++column)
      reorder.columns.push_back(column / size_ * size_ + source_of(column % size_));
    const Value both = b.record(std::move(reorder), width);

    const Value normed =
        norm(both.columns(0, width - size_), d_.style, heads_, reordered_norm(scope["q_layernorm"], heads_));
    const Value pooled = pool_groups(both.columns(width - size_, size_), pools_.tokens,
                                     {.norm = reordered_norm(scope["k_layernorm"], 1), .epsilon = d_.style.epsilon});
    const Value query =
        b.record(RotateHeads{.heads = heads_, .in = normed.id, .rotations = rotations_.id}, normed.width());
    const Value key = b.record(RotateHeads{.heads = 1, .in = pooled.id, .rotations = first_rotations_.id}, size_);
    const int cache = b.add_cache({.kv_heads = 1, .head_size = size_, .latent_size = size_, .stride = pools_.tokens});
    const ChooseKeys op{.cache = cache, .heads = heads_, .query = query.id, .key = key.id};
    return {.keys = choose_keys(b, op, pools_.kept), .run = pools_.tokens, .tail = true};
  }

 private:
  // An image's tokens have positions of their own, so these are carried along rather than worked out again. They are a
  // pooled mean in which only the first token has any weight.
  Value of_first_token(Value rotations) const {
    constexpr float kNoWeight = -1e4F;
    std::vector<float> scores(static_cast<size_t>(pools_.tokens) * rotations.width(), kNoWeight);
    std::fill_n(scores.begin(), rotations.width(), 0.0F);
    const Value pooled = pool_groups(rotations, pools_.tokens, {.bias = std::move(scores)});
    d_.builder.program().values[pooled.id].type = DType::f32;
    return pooled;
  }

  // Qwen turns a head's first columns as two halves, and RotateHeads its last as neighbours. A score is the same in any
  // order of columns that the query and the key share.
  int source_of(int column) const {
    const int turned = rotations_.width();
    const int place = column - (size_ - turned);
    return place < 0 ? turned + column : place / 2 + place % 2 * (turned / 2);
  }

  WeightVector reordered_norm(const Scope& scope, int heads) const {
    const WeightVector stored = norm_weight(scope, size_, d_.style);
    WeightVector weights({}, stored.name);
    for (int column = 0; column < heads * size_; ++column) weights.push_back(stored[source_of(column % size_)]);
    return weights;
  }

  const Decoder& d_;
  int heads_;
  int size_;
  Pools pools_;
  Value rotations_;
  Value first_rotations_;
};

Activation delta_gating(const Config& c) {
  if (c.text("output_gate_type", "silu") == "sigmoid") return Activation::sigmoid;
  require_setting(c, "output_gate_type", R"("silu")");
  return Activation::silu;
}

}  // namespace

// `ple_layer_ids` counts layers from 1.
Value qwen4_exp(Builder& b, const Config& c) {
  require_setting(c, "hidden_act", R"("silu")");
  require_setting(c, "attn_output_gate", "true");
  Decoder d(b, c);
  d.style.offset = 1;
  AttentionOptions options = qwen::normed_heads(d);
  const PoolIndexer indexer(d, *options.rotations);
  const Activation gating = delta_gating(c);

  // All are looked up first, since only a pipeline's first stage has the latest tokens.
  std::map<int, Value> ngrams;
  for (int index = 0; index < d.layers; ++index) {
    if (!lists_layer(c, "ple_layer_ids", index + 1)) continue;
    const auto ordinal = static_cast<int>(ngrams.size());
    ngrams[index] = embed_ngrams(b, d.model["layers"][index]["ple.ple_embedding"], c, ordinal);
  }

  Value streams = spread(d.start(), stream_count(c, "hc_count"));
  for (int index = 0; index < d.layers; ++index) {
    const Scope own = d.enter(index, streams);
    if (ngrams.contains(index)) streams += ngram_features(d, own["ple"], streams, ngrams[index]);
    streams = run_stream_layer(d, own, index, streams, [&](Value x) {
      if (layer_is_linear(c, index, (index + 1) % c.size("full_attention_interval", 4) != 0)) {
        return qwen::delta_net(d, own["linear_attn"], x, false, gating);
      }
      options.choice = indexer.choose(own["self_attn.indexer"], x);
      return qwen::gated_attention(own["self_attn"], x, options);
    });
  }
  return d.head(streams, qwen4::merged(d, d.model, streams));
}

// A drafter keeps no state, which an unfinished pool would be, so it attends to every key.
Value qwen4::further_layer(const Decoder& d, const Scope& layer, Value streams) {
  const AttentionOptions options = qwen::normed_heads(d);
  return run_stream_layer(d, layer, d.layers - 1, streams,
                          [&](Value x) { return qwen::gated_attention(layer["self_attn"], x, options); });
}

Value qwen4::merged(const Decoder& d, const Scope& scope, Value streams) {
  return read_streams(d, scope["hyper_connection_mixer"], streams, false).x;
}

}  // namespace quire
