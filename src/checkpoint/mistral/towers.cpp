#include "checkpoint/mistral/towers.h"

#include <span>

#include "base/error.h"
#include "base/json.h"

namespace quire::mistral {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

// Each applies once, in this order.
constexpr Renaming kPixtralNames[] = {
    {"vision_encoder.", "vision_tower."},
    {".wq.", ".q_proj."},
    {".wk.", ".k_proj."},
    {".wv.", ".v_proj."},
    {".wo.", ".o_proj."},
    {".w1.", ".gate_proj."},
    {".w2.", ".down_proj."},
    {".w3.", ".up_proj."},
    {"vision_language_adapter.w_in.", "multi_modal_projector.linear_1."},
    {"vision_language_adapter.w_out.", "multi_modal_projector.linear_2."},
    {"patch_merger.", "multi_modal_projector.patch_merger."},
    {"pre_mm_projector_norm.", "multi_modal_projector.norm."},
};

constexpr Renaming kVoxtralNames[] = {
    {"mm_whisper_embeddings.", ""},
    {"tok_embeddings.", "model.embed_tokens."},
    {"audio_language_projection.0.", "multi_modal_projector.linear_1."},
    {"audio_language_projection.2.", "multi_modal_projector.linear_2."},
    {"whisper_encoder.", "audio_tower."},
    {".conv_layers.0.", ".conv1."},
    {".conv_layers.1.", ".conv2."},
    {".transformer.norm.", ".layer_norm."},
    {".transformer.", "."},
    {".attention.wq.", ".self_attn.q_proj."},
    {".attention.wk.", ".self_attn.k_proj."},
    {".attention.wv.", ".self_attn.v_proj."},
    {".attention.wo.", ".self_attn.out_proj."},
    {".attention_norm.", ".self_attn_layer_norm."},
    {".feed_forward.w1.", ".fc1."},
    {".feed_forward.w2.", ".fc2."},
    {".ffn_norm.", ".final_layer_norm."},
};

std::string renamed(std::string name, std::span<const Renaming> renamings) {
  for (const auto& [from, to] : renamings) {
    if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
  }
  return name;
}

void add_pixtral(const Config& vision, Json& config) {
  const bool is_latent = config.contains("kv_lora_rank");
  config.update({{"architectures", Json::array({"Mistral3ForConditionalGeneration"})},
                 {"model_type", is_latent ? "mistral4" : "mistral"}});
  config.emplace("tie_word_embeddings", false);
  // The first Pixtral has no merger.
  if (vision.text("mm_projector_id", "") != "patch_merge") return;
  Json& tower = config["vision_config"] = {{"hidden_act", "silu"}, {"rope_theta", vision.number("rope_theta", 10000)}};
  for (const char* key :
       {"hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "image_size", "patch_size"}) {
    tower[key] = vision.size(key);
  }
  config["spatial_merge_size"] = vision.size("spatial_merge_size", 1);
  config["multimodal_projector_bias"] = vision.flag("adapter_bias", true);
  config["image_processor"]["size"]["longest_edge"] = vision.size("max_image_size", vision.size("image_size"));
}

void add_voxtral(const Config& whisper, Json& config) {
  const Config encoder = whisper.child("encoder_args");
  const Config features = encoder.child("audio_encoding_args");
  const int width = encoder.size("dim");
  const bool is_whispers = !encoder.flag("causal", false) && features.size("sampling_rate", 16000) == 16000 &&
                           features.size("hop_length", 160) == 160 && features.size("window_size", 400) == 400 &&
                           !features.has("global_log_mel_max");
  if (!is_whispers || !config["sliding_window"].is_null() || config["architectures"][0] != "MistralForCausalLM" ||
      int64_t{width} * whisper.child("downsample_args").size("downsample_factor") != encoder.size("hidden_dim")) {
    fail(ErrorKind::unsupported, "{}: Quire has Voxtral Mini's and Small's tower, and lacks this one",
         whisper.origin());
  }
  config["architectures"] = Json::array({"VoxtralForConditionalGeneration"});
  config.emplace("head_dim", config["hidden_size"].get<int>() / config["num_attention_heads"].get<int>());
  config["audio_config"] = {{"hidden_size", width},
                            {"intermediate_size", encoder.size("hidden_dim")},
                            {"num_hidden_layers", encoder.size("n_layers")},
                            {"num_attention_heads", encoder.size("n_heads")},
                            {"num_mel_bins", features.size("num_mel_bins")},
                            {"max_source_positions", encoder.size("max_source_positions", 1500)},
                            {"pos_embed", "sinusoidal"}};
}

}  // namespace

void add_towers(const Config& params, Json& config) {
  const Config multimodal = params.child("multimodal");
  if (multimodal.has("whisper_model_args")) return add_voxtral(multimodal.child("whisper_model_args"), config);
  if (multimodal.has("vision_encoder_args")) return add_pixtral(multimodal.child("vision_encoder_args"), config);
  if (params.has("vision_encoder")) add_pixtral(params.child("vision_encoder"), config);
}

std::string tower_tensor_name(const std::string& name) {
  if (name.starts_with("mm_whisper_embeddings.")) return renamed(name, kVoxtralNames);
  for (const char* part : {"vision_encoder.", "vision_language_adapter.", "patch_merger.", "pre_mm_projector_norm."}) {
    if (name.starts_with(part)) return renamed(name, kPixtralNames);
  }
  return {};
}

}  // namespace quire::mistral
