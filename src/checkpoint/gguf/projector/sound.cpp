#include "checkpoint/gguf/projector/sound.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/gguf/projector/stored_names.h"

namespace quire::gguf {
namespace {

// What a file leaves unsaid is as in the family's published configs.
struct SoundTower {
  int size(std::string_view key) const { return metadata.size(fmt::format("clip.audio.{}", key)); }
  int64_t count(const std::string& name) const {
    const StoredTensor* found = tensors.find(name);
    if (found == nullptr) fail("tensor {} is missing from {}", name, metadata.origin());
    return found->count();
  }

  const Config& metadata;
  const TensorStore& tensors;
};

Json voxtral_config(const SoundTower& t) {
  return {{"hidden_size", t.size("embedding_length")},
          {"intermediate_size", t.size("feed_forward_length")},
          {"num_hidden_layers", t.size("block_count")},
          {"num_attention_heads", t.size("attention.head_count")},
          {"num_mel_bins", t.size("num_mel_bins")},
          {"max_source_positions", t.count("a.position_embd.weight") / t.size("embedding_length")}};
}

Json qwen3_asr_config(const SoundTower& t) {
  return {{"d_model", t.size("embedding_length")},   {"encoder_ffn_dim", t.size("feed_forward_length")},
          {"encoder_layers", t.size("block_count")}, {"encoder_attention_heads", t.size("attention.head_count")},
          {"num_mel_bins", t.size("num_mel_bins")},  {"downsample_hidden_size", t.count("a.conv2d.1.bias")}};
}

Json conformer_config(const SoundTower& t) {
  return {{"hidden_size", t.size("embedding_length")},
          {"num_hidden_layers", t.size("block_count")},
          {"num_attention_heads", t.size("attention.head_count")},
          {"subsampling_conv_channels", {t.count("a.conv1d.0.norm.weight"), t.count("a.conv1d.1.norm.weight")}},
          {"conv_kernel_size", t.count("a.blk.0.conv_dw.weight") / t.size("embedding_length")},
          {"output_proj_dims", t.count("a.pre_encode.out.bias")},
          {"use_clipped_linears", t.tensors.find("a.blk.0.attn_q.input_min") != nullptr}};
}

Json samples_config(const SoundTower& t) { return {{"audio_embed_dim", t.size("embedding_length")}}; }

struct SoundKind {
  std::string_view type;
  std::string_view text_model;
  std::string_view whole_model;
  std::string_view tower;  // Where its function first looks for it.
  Json (*configure)(const SoundTower&);
};

constexpr SoundKind kSoundKinds[] = {
    {"voxtral", "LlamaForCausalLM", "VoxtralForConditionalGeneration", "audio_tower.", voxtral_config},
    {"qwen3a", "Qwen3ForCausalLM", "Qwen3ASRForConditionalGeneration", "thinker.audio_tower.", qwen3_asr_config},
    {"gemma4a", "Gemma4ForCausalLM", "Gemma4ForConditionalGeneration", "model.audio_tower.", conformer_config},
    {"gemma4ua", "Gemma4ForCausalLM", "Gemma4UnifiedForConditionalGeneration", "model.embed_audio.", samples_config},
};

constexpr Spelling kSoundProjectorNames[] = {
    {"multi_modal_projector.linear_1", "mm.a.mlp.1"},
    {"multi_modal_projector.linear_2", "mm.a.mlp.2"},
    {"model.embed_audio.embedding_projection", "mm.a.input_projection"},
};

constexpr Spelling kSoundTowerNames[] = {
    {"conv1", "a.conv1d.1"},
    {"conv2", "a.conv1d.2"},
    {"embed_positions", "a.position_embd"},
    {"layer_norm", "a.post_ln"},
    {"conv2d1", "a.conv2d.1"},
    {"conv2d2", "a.conv2d.2"},
    {"conv2d3", "a.conv2d.3"},
    {"conv_out", "a.conv_out"},
    {"ln_post", "a.post_ln"},
    {"proj1", "mm.a.mlp.1"},
    {"proj2", "mm.a.mlp.2"},
    {"subsample_conv_projection.layer0.conv", "a.conv1d.0"},
    {"subsample_conv_projection.layer0.norm", "a.conv1d.0.norm"},
    {"subsample_conv_projection.layer1.conv", "a.conv1d.1"},
    {"subsample_conv_projection.layer1.norm", "a.conv1d.1.norm"},
    {"subsample_conv_projection.input_proj_linear", "a.input_projection"},
    {"output_proj", "a.pre_encode.out"},
};

constexpr Spelling kSoundLayerNames[] = {
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.out_proj", "attn_out"},
    {"self_attn_layer_norm", "ln1"},
    {"final_layer_norm", "ln2"},
    {"fc1", "ffn_up"},
    {"fc2", "ffn_down"},
    {"self_attn.post", "attn_out"},
    {"self_attn.relative_k_proj", "attn_k_rel"},
    {"self_attn.per_dim_scale", "per_dim_scale.weight"},
    {"norm_pre_attn", "attn_pre_norm"},
    {"norm_post_attn", "attn_post_norm"},
    {"norm_out", "ln2"},
    {"feed_forward1.pre_layer_norm", "ffn_norm"},
    {"feed_forward1.ffw_layer_1", "ffn_up"},
    {"feed_forward1.ffw_layer_2", "ffn_down"},
    {"feed_forward1.post_layer_norm", "ffn_post_norm"},
    {"feed_forward2.pre_layer_norm", "ffn_norm_1"},
    {"feed_forward2.ffw_layer_1", "ffn_up_1"},
    {"feed_forward2.ffw_layer_2", "ffn_down_1"},
    {"feed_forward2.post_layer_norm", "ffn_post_norm_1"},
    {"lconv1d.pre_layer_norm", "conv_norm"},
    {"lconv1d.linear_start", "conv_pw1"},
    {"lconv1d.depthwise_conv1d", "conv_dw"},
    {"lconv1d.conv_norm", "norm_conv"},
    {"lconv1d.linear_end", "conv_pw2"},
};

class SoundImporter final : public Importer {
 public:
  SoundImporter(std::unique_ptr<Importer> rest, std::string_view tower) : rest_(std::move(rest)), tower_(tower) {}

  bool contains(const TensorStore& store, const std::string& name) const override {
    const std::string own = stored_name(name);
    return own.empty() ? rest_->contains(store, name) : store.find(own) != nullptr;
  }

  TensorPtr matrix(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                   MatrixRole role) const override {
    const std::string own = stored_name(name);
    return own.empty() ? rest_->matrix(store, name, rows, columns, role)
                       : flat_matrix(name, store.take(own), rows, columns);
  }

  std::vector<float> vector(TensorStore& store, const std::string& name, int64_t size) const override {
    const std::string own = stored_name(name);
    if (own.empty()) return rest_->vector(store, name, size);
    const StoredTensor& stored = store.take(own);
    stored.expect_count(size);
    std::vector<float> numbers = stored.floats();
    // The converter applies the softplus.
    if (name.ends_with("per_dim_scale")) {
      for (float& number : numbers) number = static_cast<float>(std::log(std::expm1(static_cast<double>(number))));
    }
    return numbers;
  }

  Encoding dummy_encoding(const TensorStore& store, const std::string& name, int64_t columns,
                          MatrixRole role) const override {
    return stored_name(name).empty() ? rest_->dummy_encoding(store, name, columns, role) : dense_encoding(DType::f16);
  }

  std::string describe_unused(const std::string& name) const override {
    return is_of_sound(name) ? std::string(tower_) + name : rest_->describe_unused(name);
  }

 private:
  // Empty for any other part's tensor.
  std::string stored_name(std::string_view name) const {
    constexpr std::string_view kLayers = "layers.";
    if (std::string own = respelled(name, kSoundProjectorNames); !own.empty() || !take_prefix(name, {&tower_, 1}))
      return own;
    if (!take_prefix(name, {&kLayers, 1})) return respelled(name, kSoundTowerNames);
    const std::string layer = fmt::format("a.blk.{}.", take_part(name));
    return layer + respelled(name, kSoundLayerNames);
  }

  std::unique_ptr<Importer> rest_;
  std::string_view tower_;
};

}  // namespace

bool add_sound_config(const Config& model, const Config& metadata, const TensorStore& tensors, Json& config) {
  const std::string type = metadata.text("clip.audio.projector_type", metadata.text("clip.projector_type", ""));
  const auto* kind = std::ranges::find(kSoundKinds, type, &SoundKind::type);
  if (kind == std::end(kSoundKinds)) return false;
  const SoundTower tower{metadata, tensors};
  if (model.texts("architectures") != std::vector{std::string(kind->text_model)} ||
      tower.size("projection_dim") != model.size("hidden_size")) {
    fail("{} is the {} projector of another model than {}", metadata.origin(), type, model.origin());
  }
  config["architectures"] = Json::array({kind->whole_model});
  config["audio_config"] = kind->configure(tower);
  return true;
}

bool is_of_sound(const std::string& name) { return name.starts_with("a.") || name.starts_with("mm.a."); }

std::unique_ptr<Importer> sound_importer(std::unique_ptr<Importer> rest, const Config& config) {
  const auto* kind = std::ranges::find(kSoundKinds, config.texts("architectures").front(), &SoundKind::whole_model);
  return std::make_unique<SoundImporter>(std::move(rest), kind->tower);
}

}  // namespace quire::gguf
