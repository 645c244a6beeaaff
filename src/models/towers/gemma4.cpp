// Gemma 4's tower, on images of any shape and on a video's frames.

#include "models/towers/gemma4.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "models/blocks/rope.h"
#include "models/towers/blocks.h"
#include "models/towers/towers.h"

namespace quire {
namespace {

constexpr int kMostTokens = 1120;  // The greatest that the processor can be asked for.

Value affine(Value x, float scale, float shift) {
  const auto width = static_cast<size_t>(x.width());
  return x.builder->record(
      Affine{.scales = WeightVector(width, scale), .shifts = WeightVector(width, shift), .in = x.id}, x.width());
}

// A head's first half turns with the patch's column, and its second with its row, each as a head of its own would.
// Trading the middle quarters gives the usual order, and changes no product of a query and a key.
Value trade_quarters(Value x, int head_size) {
  const int quarter = head_size / 4;
  Shuffle op{.left = x.id};
  for (int column = 0; column < x.width(); ++column) {
    const int part = column % head_size / quarter;
    op.columns.push_back(column + (part == 1 ? quarter : 0) - (part == 2 ? quarter : 0));
  }
  return x.builder->record(std::move(op), x.width());
}

struct Layers {
  Layers(Builder& b, const Config& vision)
      : v(vision), style{.epsilon = real(v, "rms_norm_eps", 1e-6)}, is_clipped(v.flag("use_clipped_linears", false)) {
    const int count = v.size("num_attention_heads", 12);
    heads = frame_heads(v, checked_mul(count, v.size("head_dim", 64), "the width of the heads"), count);
    heads.kv_heads = v.size("num_key_value_heads", 12);
    heads.scale = 1;
    const std::vector<float> frequencies = plain_frequencies(rope_theta(v, 100), heads.head_size / 2);
    heads.rotations = grid_rotations(b, frequencies, frequencies);
  }

  Value project(const Scope& scope, Value x, int outputs) const {
    return clipped_linear(scope, x, outputs, is_clipped);
  }

  Value mix(const Scope& scope, Value x) const {
    Heads own{project(scope["q_proj"], x, heads.query_width()), project(scope["k_proj"], x, heads.key_width()),
              project(scope["v_proj"], x, heads.key_width())};
    own.query = trade_quarters(norm(scope["q_norm"], own.query, style, heads.heads), heads.head_size);
    own.key = trade_quarters(norm(scope["k_norm"], own.key, style, heads.kv_heads), heads.head_size);
    own.value = norm(own.value, style, heads.kv_heads);
    return project(scope["o_proj"], attend(scope, own, heads), x.width());
  }

  Value feed(const Scope& scope, Value x) const {
    const int inner = v.size("intermediate_size", 3072);
    const Value gate = project(scope["gate_proj"], x, inner);
    const Value up = project(scope["up_proj"], x, inner);
    return project(scope["down_proj"], gated(activation_named(v, "hidden_activation", "gelu_pytorch_tanh"), gate, up),
                   x.width());
  }

  Value run(const Scope& layer, Value x) const {
    x += norm(layer["post_attention_layernorm"], mix(layer["self_attn"], norm(layer["input_layernorm"], x, style)),
              style);
    const Value fed = feed(layer["mlp"], norm(layer["pre_feedforward_layernorm"], x, style));
    return x += norm(layer["post_feedforward_layernorm"], fed, style);
  }

  Config v;
  NormStyle style;
  bool is_clipped;
  AttentionOptions heads;
};

Value standardised(const Scope& scope, const Config& v, Value x) {
  const float gain = std::sqrt(static_cast<float>(x.width()));
  if (!v.flag("standardize", false)) return scaled(x, gain);
  Affine op{.scales = scope.vector("std_scale", x.width()), .shifts = scope.vector("std_bias", x.width()), .in = x.id};
  for (size_t column = 0; column < op.scales.size(); ++column) {
    op.shifts[column] *= -op.scales[column];
    op.scales[column] *= gain;
  }
  return x.builder->record(std::move(op), x.width());
}

// `most_across` is the most tokens along a side that have positions.
void take_frames(const Config& c, Tower& tower, int most_across) {
  tower.modalities.push_back(Modality::video);
  tower.max_tokens = std::min(kMostTokens, most_across);
  tower.usual_tokens = c.size("vision_soft_tokens_per_image", 280);
  tower.inputs.both_ways = c.has("use_bidirectional_attention");
  pad_placeholders(c, tower);
}

}  // namespace

Value clipped_linear(const Scope& scope, Value x, int outputs, bool is_clipped) {
  const auto clipped = [&](const std::string& side, Value in) {
    if (!is_clipped) return in;
    const float low = scope.vector(side + "_min", 1).front();
    const float high = scope.vector(side + "_max", 1).front();
    return in.builder->record(Affine{.low = low, .high = high, .in = in.id}, in.width());
  };
  return clipped("output", linear(scope["linear"], clipped("input", x), outputs));
}

void pad_placeholders(const Config& config, Tower& tower) {
  tower.placeholder = count(config, "pad_token_id");
  if (tower.placeholder >= config.size("vocab_size"))
    fail("{}: pad_token_id is not in the vocabulary", config.origin());
}

Value gemma4_tower(Builder& b, const Config& c, Tower& tower) {
  const Config v = c.child("vision_config");
  const int width = v.size("hidden_size", 768);
  const int side = v.size("position_embedding_size", 10240);
  merge_squares(tower, v, v.size("pooling_kernel_size", 3));
  take_frames(c, tower, ceil_div(side, tower.merge_width));
  // The column comes first here.
  tower.place_patch = [](const PatchGrid& /*grid*/, PatchPlace place) {
    std::swap(place.positions[0], place.positions[1]);
  };

  const Scope scope = tower_scope(b, tower, {"model.vision_tower", "vision_tower"}, "patch_embedder.input_proj.weight");
  const TensorPtr table = b.checkpoint().matrix(tower.scopes.back() + ".patch_embedder.position_embedding_table",
                                                int64_t{2} * side, width, MatrixRole::table);
  const Layers layers(b, v);
  Value x = linear(scope["patch_embedder.input_proj"], affine(b.record(Feed{}, patch_numbers(v, 16, 3)), 2, -1), width);
  for (const int axis : {0, 1}) x += position_rows(b, slice_rows(table, int64_t{axis} * side, side), axis);
  for (int index = 0; index < v.size("num_hidden_layers", 16); ++index)
    x = layers.run(scope["encoder.layers"][index], x);

  x = norm(standardised(scope, v, pool_blocks(tower, x)), layers.style, 1);
  const Scope projector = tower_scope(b, tower, {"model.embed_vision", "embed_vision"}, "embedding_projection.weight");
  return linear(projector["embedding_projection"], x, c.size("hidden_size"));
}

// The Unified models have no layers here. A patch is a whole token's pixels.
Value gemma4_unified_tower(Builder& b, const Config& c, Tower& tower) {
  constexpr NormStyle kLayerNorm{.kind = NormKind::layer, .epsilon = 1e-5F, .bias = true};
  const Config v = c.child("vision_config");
  const int width = v.size("mm_embed_dim", 3840);
  const int side = v.size("mm_posemb_size", 1120);
  const int64_t pooling =
      checked_mul(v.size("pooling_kernel_size", 3), v.size("pooling_kernel_size", 3), "the size of a patch");
  take_frames(c, tower, side);
  // The table has a column's row and a row's by turns.
  tower.place_patch = [](const PatchGrid& /*grid*/, PatchPlace place) {
    place.positions[0] = 2 * place.positions[0] + 1;
    place.positions[1] = 2 * place.positions[1];
  };

  const Scope scope = tower_scope(b, tower, {"model.vision_embedder", "model.embed_vision"}, "patch_dense.weight");
  const TensorPtr table =
      b.checkpoint().matrix(tower.scopes.back() + ".pos_embedding", int64_t{2} * side, width, MatrixRole::table);
  Value x = norm(scope["patch_ln1"], b.record(Feed{}, patch_numbers(v, 16, 3 * pooling)), kLayerNorm);
  x = norm(scope["patch_ln2"], linear(scope["patch_dense"], x, width, {.bias = true}), kLayerNorm);
  for (const int axis : {0, 1}) x += position_rows(b, table, axis);
  x = norm(merge_blocks(tower, norm(scope["pos_norm"], x, kLayerNorm)), {.epsilon = real(v, "rms_norm_eps", 1e-6)}, 1);
  const Scope projector = tower_scope(b, tower, {"model.embed_vision", "model.embed_vision.multimodal_embedder"},
                                      "embedding_projection.weight");
  return linear(projector["embedding_projection"], x, c.size("hidden_size"));
}

}  // namespace quire
