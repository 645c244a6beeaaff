// Voxtral's and Qwen3-ASR's towers, whose layers are those of Whisper's encoder.

#include "base/checked.h"
#include "base/sound_patch.h"
#include "checkpoint/tensors/host_tensor.h"
#include "models/families/encoders/whisper.h"
#include "models/towers/sound_blocks.h"
#include "models/towers/towers.h"

namespace quire {
namespace {

constexpr NormStyle kWhisperNorm{NormKind::layer, 1e-5F, true};

struct WhisperLayers {
  int count = 0;
  int heads = 0;
  int inner = 0;
  bool key_bias = false;

  Value run(const Scope& scope, const Config& a, Value x) const {
    const int width = x.width();
    const AttentionOptions options = frame_heads(a, width, heads);
    const Activation activation = activation_named(a, "activation_function", "gelu");
    for (int index = 0; index < count; ++index) {
      const Scope layer = scope["layers"][index];
      const Scope mix = layer["self_attn"];
      const Value in = norm(layer["self_attn_layer_norm"], x, kWhisperNorm);
      const Heads own{linear(mix["q_proj"], in, width, {.bias = true}),
                      linear(mix["k_proj"], in, width, {.bias = key_bias}),
                      linear(mix["v_proj"], in, width, {.bias = true})};
      x += linear(mix["out_proj"], attend(mix, own, options), width, {.bias = true});
      const Value widened = linear(layer["fc1"], norm(layer["final_layer_norm"], x, kWhisperNorm), inner,
                                   {.bias = true, .activation = activation});
      x += linear(layer["fc2"], widened, width, {.bias = true});
    }
    return x;
  }
};

// From [band][channel] to [channel][band].
Value channels_first(Value x, int channels) {
  Shuffle op{.left = x.id};
  const int bands = x.width() / channels;
  for (int column = 0; column < x.width(); ++column) op.columns.push_back(column % bands * channels + column / bands);
  return x.builder->record(std::move(op), x.width());
}

}  // namespace

Value voxtral_tower(Builder& b, const Config& c, Tower& tower) {
  const Config a = c.child("audio_config");
  const int width = a.size("hidden_size", 1280);
  const int inner = a.size("intermediate_size", 5120);
  const int rows = a.size("max_source_positions", 1500);
  if (inner % width != 0 || rows % (inner / width) != 0) {
    fail("{}: a token would take {} numbers, which is no whole part of {} rows of {}", a.origin(), inner, rows, width);
  }
  tower.merge_width = inner / width;
  tower.is_fixed = true;
  take_sound(tower, rows / tower.merge_width);

  const Scope scope = tower_scope(b, tower, {"audio_tower", "model.audio_tower"}, "conv1.weight");
  Value x = whisper_convolutions(scope, b, a.size("num_mel_bins", 128), width, rows);
  // Mistral's own format does not store them.
  x += position_rows(b,
                     a.text("pos_embed", "") == "sinusoidal"
                         ? host_tensor("sinusoids", rows, sinusoids(rows, width))
                         : scope["embed_positions"].matrix(rows, width, MatrixRole::table),
                     0);
  x = WhisperLayers{a.size("num_hidden_layers", 32), a.size("num_attention_heads", 20), inner, false}.run(scope, a, x);

  const Scope projector =
      tower_scope(b, tower, {"multi_modal_projector", "model.multi_modal_projector"}, "linear_1.weight");
  const int hidden = c.size("hidden_size");
  x = linear(projector["linear_1"], merge_blocks(tower, norm(scope["layer_norm"], x, kWhisperNorm)), hidden,
             {.activation = activation_named(c, "projector_hidden_act", "gelu")});
  return linear(projector["linear_2"], x, hidden);
}

// A frame is one window of attention. Qwen's own checkpoints keep the projector inside the tower.
Value qwen3_asr_tower(Builder& b, const Config& c, Tower& tower) {
  const Config a = c.child("audio_config");
  require_setting(a, "n_window", "50");
  const int chunks = a.size("n_window_infer", 800) / kQwenChunkFrames;
  if (chunks == 0) fail("{}: n_window_infer is less than {}", a.origin(), kQwenChunkFrames);
  take_sound(tower, chunks * kQwenChunkTokens, kQwenChunkTokens);

  const Scope scope = tower_scope(b, tower, {"thinker.audio_tower", "model.audio_tower"}, "conv2d1.weight");
  const int width = a.size("d_model", 1024);
  const int channels = a.size("downsample_hidden_size", 480);
  Value x = subsample(
      b, {.bands = a.size("num_mel_bins", 128),
          .layers = {{scope["conv2d1"], channels}, {scope["conv2d2"], channels}, {scope["conv2d3"], channels}},
          .has_bias = true,
          .finish = [](int /*layer*/, Value in, int /*places*/) { return activate(Activation::gelu, in); }});
  x = linear(scope["conv_out"], channels_first(x, channels), width);
  x += position_rows(b, host_tensor("sinusoids", kQwenChunkTokens, sinusoids(kQwenChunkTokens, width)), 0);
  x = WhisperLayers{a.size("encoder_layers", 24), a.size("encoder_attention_heads", 16),
                    a.size("encoder_ffn_dim", 4096), true}
          .run(scope, a, x);

  const bool is_apart = b["model.multi_modal_projector"].has("linear_1.weight");
  const auto projector = [&](int number) {
    return is_apart ? b[fmt::format("model.multi_modal_projector.linear_{}", number)]
                    : scope[fmt::format("proj{}", number)];
  };
  x = linear(projector(1), merge_blocks(tower, norm(scope["ln_post"], x, kWhisperNorm)), width,
             {.bias = true, .activation = activation_named(a, "activation_function", "gelu")});
  return linear(projector(2), x, c.size("hidden_size"), {.bias = true});
}

}  // namespace quire
