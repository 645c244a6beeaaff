// Gemma 4's tower for sound, a conformer. The Unified models project the samples themselves.

#include <cmath>
#include <numbers>
#include <numeric>

#include "base/checked.h"
#include "base/sound_patch.h"
#include "models/towers/gemma4.h"
#include "models/towers/sound_blocks.h"
#include "models/towers/towers.h"

namespace quire {
namespace {

class Conformer {
 public:
  explicit Conformer(const Config& audio)
      : a_(audio),
        width_(a_.size("hidden_size", 1024)),
        heads_(a_.size("num_attention_heads", 8)),
        reach_(a_.size("attention_chunk_size", 12)),
        cap_(real(a_, "attention_logit_cap", 50)),
        activation_(activation_named(a_, "hidden_act", "silu")) {
    require_setting(a_, "attention_context_right", "0");
    if (reach_ > NearAttention::kMostReach || a_.size("attention_context_left", 13) != reach_ + 1 || !(cap_ > 0) ||
        a_.number("gradient_clipping", kNoClipping) < kNoClipping) {
      fail(ErrorKind::unsupported,
           "{}: Quire needs an attention_chunk_size of at most {}, an attention_context_left of one more, a positive "
           "attention_logit_cap and a gradient_clipping of at least {}",
           a_.origin(), NearAttention::kMostReach, kNoClipping);
    }
    if (width_ % heads_ != 0) fail("{}: a width of {} does not make {} heads", a_.origin(), width_, heads_);
    distances_ = sinusoids(reach_, width_);
  }

  Value run(const Scope& layer, Value x) const {
    x += feed(layer["feed_forward1"], x);
    x += norm(layer["norm_post_attn"], mix(layer["self_attn"], norm(layer["norm_pre_attn"], x, kStyle)), kStyle);
    x += convolve(layer["lconv1d"], x);
    x += feed(layer["feed_forward2"], x);
    return norm(layer["norm_out"], x, kStyle);
  }

 private:
  static constexpr NormStyle kStyle{.epsilon = 1e-6F};
  static constexpr double kNoClipping = 1e10;  // No activation comes near it.

  Value project(const Scope& scope, Value x, int times = 1) const {
    return clipped_linear(scope, x, checked_mul(times, width_, "a layer's width"),
                          a_.flag("use_clipped_linears", true));
  }

  Value feed(const Scope& scope, Value x) const {
    x = activate(activation_, project(scope["ffw_layer_1"], norm(scope["pre_layer_norm"], x, kStyle), 4));
    return scaled(norm(scope["post_layer_norm"], project(scope["ffw_layer_2"], x), kStyle),
                  a_.number("residual_weight", 0.5));
  }

  // The keys' scale moves to the queries, and so leaves the keys for distances.
  Value mix(const Scope& scope, Value x) const {
    const int size = width_ / heads_;
    const double key_scale = std::log1p(std::numbers::e) / std::numbers::ln2;
    const WeightVector learned = scope.vector("per_dim_scale", size);
    Affine scale{.in = project(scope["q_proj"], x).id};
    for (int i = 0; i < width_; ++i) {
      const double softplus = std::log1p(std::exp(static_cast<double>(learned[i % size])));
      scale.scales.push_back(static_cast<float>(softplus * key_scale / std::sqrt(size) / std::numbers::ln2));
    }
    NearAttention op{.heads = heads_, .reach = reach_, .soft_cap = cap_};
    op.query = x.builder->record(std::move(scale), width_).id;
    op.key = project(scope["k_proj"], x).id;
    op.value = project(scope["v_proj"], x).id;
    const std::vector<float> matrix = decode_all(*scope["relative_k_proj"].matrix(width_, width_, MatrixRole::table));
    for (auto distance = distances_.begin(); distance != distances_.end(); distance += width_) {
      for (auto row = matrix.begin(); row != matrix.end(); row += width_) {
        op.distance_keys.push_back(
            static_cast<float>(std::inner_product(row, row + width_, distance, 0.0) / key_scale));
      }
    }
    return project(scope["post"], x.builder->record(std::move(op), width_));
  }

  Value convolve(const Scope& scope, Value x) const {
    const NormStyle style{.epsilon = real(a_, "rms_norm_eps", 1e-6)};
    const Value both = project(scope["linear_start"], norm(scope["pre_layer_norm"], x, style), 2);
    FrameConvolution op{.taps = a_.size("conv_kernel_size", 5)};
    op.in = gated(Activation::sigmoid, both.columns(width_, width_), both.columns(0, width_)).id;
    const WeightVector stored =
        scope.vector("depthwise_conv1d.weight", checked_mul(op.taps, width_, "a convolution's size"));
    for (int tap = op.taps - 1; tap >= 0; --tap) {
      for (int channel = 0; channel < width_; ++channel) op.weights.push_back(stored[channel * op.taps + tap]);
    }
    x = norm(scope["conv_norm"], x.builder->record(std::move(op), width_), style);
    return project(scope["linear_end"], activate(activation_, x));
  }

  Config a_;
  int width_;
  int heads_;
  int reach_;
  float cap_;
  Activation activation_;
  std::vector<float> distances_;  // [distance][width]
};

Value embed_sound(const Config& c, Tower& tower, Value x) {
  take_sound(tower, kGemmaSoundTokens);
  pad_placeholders(c, tower);
  x = norm(merge_blocks(tower, x), {.epsilon = real(c.child("audio_config"), "rms_norm_eps", 1e-6)}, 1);
  const Scope scope =
      tower_scope(*x.builder, tower, {"model.embed_audio", "embed_audio"}, "embedding_projection.weight");
  return linear(scope["embedding_projection"], x, c.size("hidden_size"));
}

}  // namespace

Value gemma4_sound_tower(Builder& b, const Config& c, Tower& tower) {
  const Config a = c.child("audio_config");
  std::vector<int64_t> channels = a.integers("subsampling_conv_channels");
  if (channels.empty()) channels = {128, 32};
  if (channels.size() != 2 || std::ranges::min(channels) < 1 || std::ranges::max(channels) > INT32_MAX) {
    fail("{}: subsampling_conv_channels must be two sizes", a.origin());
  }
  const Scope scope = tower_scope(b, tower, {"model.audio_tower", "audio_tower"}, "output_proj.weight");
  const Scope stem = scope["subsample_conv_projection"];
  const auto finish = [&](int layer, Value in, int places) {
    const NormStyle style{.kind = NormKind::layer, .epsilon = real(a, "rms_norm_eps", 1e-6)};
    return activate(Activation::relu, norm(stem[fmt::format("layer{}.norm", layer)], in, style, places));
  };
  const auto first = static_cast<int>(channels[0]);  // transformers takes it for the number of mel bands too.
  Value x =
      subsample(b, {.bands = first,
                    .layers = {{stem["layer0.conv"], first}, {stem["layer1.conv"], static_cast<int>(channels[1])}},
                    .is_time_first = true,
                    .finish = finish});
  x = linear(stem["input_proj_linear"], x, a.size("hidden_size", 1024));
  const Conformer conformer(a);
  for (int index = 0; index < a.size("num_hidden_layers", 12); ++index) x = conformer.run(scope["layers"][index], x);
  return embed_sound(c, tower, linear(scope["output_proj"], x, a.size("output_proj_dims", 1536), {.bias = true}));
}

Value gemma4_unified_sound_tower(Builder& b, const Config& c, Tower& tower) {
  return embed_sound(c, tower, b.record(Feed{}, c.child("audio_config").size("audio_embed_dim", 640)));
}

}  // namespace quire
