#include "checkpoint/gguf/projector/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/checked.h"
#include "base/error.h"
#include "base/json.h"
#include "checkpoint/gguf/projector/sound.h"

namespace quire::gguf {
namespace {

constexpr int kMostLayers = 1 << 12;

// What a file leaves unsaid is as in the family's published configs.
struct Projector {
  int size(std::string_view key, std::optional<int> otherwise = {}) const {
    return metadata.size(fmt::format("clip.vision.{}", key), otherwise);
  }
  const StoredTensor& tensor(const std::string& name) const {
    const StoredTensor* found = tensors.find(name);
    if (found == nullptr) fail("tensor {} is missing from {}", name, metadata.origin());
    return *found;
  }
  int64_t patches_across() const { return size("image_size") / size("patch_size"); }
  Json& vision() const { return config["vision_config"]; }
  Json& processor() const { return config["image_processor"]; }

  const Config& metadata;
  const TensorStore& tensors;
  Json& config;
};

// Returns how many tokens an image makes.
int64_t siglip(const Projector& p, int merge) {
  p.vision()["layer_norm_eps"] = p.metadata.number("clip.vision.attention.layer_norm_epsilon", 1e-6);
  return (p.patches_across() / merge) * (p.patches_across() / merge);
}

void idefics3(const Projector& p) {
  const int merge = p.size("projector.scale_factor", 2);
  p.config["scale_factor"] = merge;
  p.processor()["image_seq_len"] = siglip(p, merge);
  p.processor()["max_image_size"]["longest_edge"] = p.size("image_size");
  p.processor()["size"]["longest_edge"] =
      p.size("preproc_image_size", checked_mul(4, p.size("image_size"), "the size of an image"));
}

void gemma3(const Projector& p) {
  const int64_t tokens = siglip(p, p.size("projector.scale_factor", 4));
  p.config["mm_tokens_per_image"] = tokens;
  p.processor()["image_seq_length"] = tokens;
  p.processor()["size"] = {{"height", p.size("image_size")}, {"width", p.size("image_size")}};
}

void gemma4(const Projector& p) {
  const int width = p.size("embedding_length");
  const int heads = p.size("attention.head_count");
  const int64_t head_size = p.tensor("v.blk.0.attn_q_norm.weight").count();
  p.vision().update({{"head_dim", head_size},
                     {"num_key_value_heads", heads},
                     {"pooling_kernel_size", p.size("projector.scale_factor", 3)},
                     {"position_embedding_size", p.tensor("v.position_embd.weight").count() / width / 2},
                     {"use_clipped_linears", p.tensors.find("v.blk.0.attn_q.input_min") != nullptr},
                     {"standardize", p.tensors.find("v.std_bias") != nullptr}});
  // The file does not say. The small models, which have inputs for each layer, are causal throughout.
  if (p.config.value("hidden_size_per_layer_input", Json(0)) == 0) p.config["use_bidirectional_attention"] = "vision";
}

void gemma4_unified(const Projector& p) {
  const int width = p.size("embedding_length");
  const double pixels = static_cast<double>(p.tensor("v.patch_norm.1.weight").count()) / 3;
  const int64_t pooling = std::llround(std::sqrt(pixels) / p.size("patch_size"));
  p.vision().update({{"mm_embed_dim", width},
                     {"pooling_kernel_size", pooling},
                     {"mm_posemb_size", p.tensor("v.position_embd.weight").count() / width / 2}});
  p.processor()["pooling_kernel_size"] = pooling;
}

void pixtral(const Projector& p) {
  p.config["spatial_merge_size"] = p.size("spatial_merge_size");
  p.config["multimodal_projector_bias"] = p.tensors.find("mm.1.bias") != nullptr;
  p.config["sliding_window"] = nullptr;
  if (p.config["model_type"] == "mistral3") p.config["model_type"] = "ministral3";  // transformers' name for its text.
  p.vision()["hidden_act"] = p.metadata.flag("clip.use_silu", false) ? "silu" : "gelu";
  p.processor()["size"]["longest_edge"] = p.size("image_size");
}

void qwen(const Projector& p, int least_pixels, int most_pixels) {
  const int merge = p.size("spatial_merge_size", 2);
  p.vision().update({{"depth", p.size("block_count")},
                     {"num_heads", p.size("attention.head_count")},
                     {"out_hidden_size", p.size("projection_dim")},
                     {"spatial_merge_size", merge}});
  p.processor()["merge_size"] = merge;
  p.processor()["size"] = {{"shortest_edge", least_pixels}, {"longest_edge", most_pixels}};
}

void qwen2_vl(const Projector& p) {
  qwen(p, 56 * 56, 16384 * 28 * 28);
  const int width = p.size("embedding_length");
  p.vision().update({{"embed_dim", width},
                     {"hidden_size", p.size("projection_dim")},
                     {"mlp_ratio", p.vision()["intermediate_size"].get<int64_t>() / width}});
}

void qwen2_5_vl(const Projector& p) {
  qwen(p, 56 * 56, 16384 * 28 * 28);
  Json whole = Json::array();
  for (int layer = 0; layer < p.size("block_count"); ++layer) {
    if ((layer + 1) % p.size("n_wa_pattern") == 0) whole.push_back(layer);
  }
  p.vision().update(
      {{"fullatt_block_indexes", whole}, {"window_size", p.size("window_size", 112)}, {"tokens_per_second", 2}});
}

void qwen3_vl(const Projector& p) {
  qwen(p, 64 * 32 * 32, 16384 * 32 * 32);
  Json tapped = Json::array();
  for (int layer = 0; layer < p.size("block_count"); ++layer) {
    if (p.tensors.find(fmt::format("v.deepstack.{}.norm.weight", layer)) != nullptr) tapped.push_back(layer);
  }
  p.vision()["deepstack_visual_indexes"] = tapped;
  p.vision()["num_position_embeddings"] = p.tensor("v.position_embd.weight").count() / p.size("embedding_length");
  Json video = p.processor();
  video["size"] = {{"shortest_edge", 4 * 32 * 32}, {"longest_edge", 24576 * 32 * 32}};
  p.config["video_processor"] = std::move(video);
}

struct Kind {
  std::string_view type;
  std::string_view text_model;  // The stems of the two architectures' names.
  std::string_view whole_model;
  void (*configure)(const Projector&);
};

constexpr Kind kKinds[] = {
    {"idefics3", "Llama", "Idefics3", idefics3},
    {"pixtral", "Llama", "Mistral3", pixtral},
    {"pixtral", "Ministral3", "Mistral3", pixtral},
    {"pixtral", "Mistral4", "Mistral3", pixtral},
    {"gemma3", "Gemma3", "Gemma3", gemma3},
    {"gemma4v", "Gemma4", "Gemma4", gemma4},
    {"gemma4uv", "Gemma4", "Gemma4Unified", gemma4_unified},
    {"qwen2vl_merger", "Qwen2", "Qwen2VL", qwen2_vl},
    {"qwen2.5vl_merger", "Qwen2", "Qwen2_5_VL", qwen2_5_vl},
    {"qwen3vl_merger", "Qwen3", "Qwen3VL", qwen3_vl},
    {"qwen3vl_merger", "Qwen3Moe", "Qwen3VLMoe", qwen3_vl},
    {"qwen3vl_merger", "Qwen3_5", "Qwen3_5", qwen3_vl},
    {"qwen3vl_merger", "Qwen3_5Moe", "Qwen3_5Moe", qwen3_vl},
};

bool goes_with(const Kind& kind, const Config& model) {
  return model.texts("architectures") == std::vector{fmt::format("{}ForCausalLM", kind.text_model)};
}

const Kind& kind_of(const Config& model, const Config& metadata) {
  const std::string type = metadata.text("clip.vision.projector_type", metadata.text("clip.projector_type", ""));
  std::set<std::string_view> known;
  for (const Kind& kind : kKinds) {
    if (kind.type == type && goes_with(kind, model) &&
        metadata.size("clip.vision.projection_dim") == model.size("hidden_size")) {
      return kind;
    }
    known.insert(kind.type);
  }
  if (known.contains(type))
    fail("{} is the {} projector of another model than {}", metadata.origin(), type, model.origin());
  fail(ErrorKind::unsupported, "{} has the projector '{:.80}'; Quire reads {}, qwen3a and voxtral", metadata.origin(),
       type, fmt::join(known, ", "));
}

}  // namespace

bool can_have_projector(const Config& model) {
  return std::ranges::any_of(kKinds, [&](const Kind& kind) { return goes_with(kind, model); });
}

Config with_projector(const Config& model, const Config& model_metadata, const Config& metadata,
                      const TensorStore& tensors) {
  if (metadata.text("general.architecture") != "clip") fail("{} is not an mmproj file", metadata.origin());
  auto config = std::make_shared<Json>(model.json());
  const std::string origin = fmt::format("{} with {}", model.origin(), metadata.origin());
  if (!metadata.has("clip.vision.projection_dim") && add_sound_config(model, metadata, tensors, *config)) {
    return {std::move(config), origin};
  }
  const Kind& kind = kind_of(model, metadata);
  const Projector p{metadata, tensors, *config};
  (*config)["architectures"] = {fmt::format("{}ForConditionalGeneration", kind.whole_model)};
  const std::string sections = model_metadata.text("general.architecture") + ".rope.dimension_sections";
  if (model_metadata.has(sections)) {
    (*config)["rope_parameters"]["mrope_section"] = model_metadata.integers(sections);
  } else if (kind.type.starts_with("qwen")) {
    fail("{} is for a model with three-axis RoPE, which {} is not", metadata.origin(), model.origin());
  }
  p.vision() = {{"patch_size", p.size("patch_size")}};
  if (kind.configure != gemma4_unified) {  // It has no layers.
    if (p.size("block_count") > kMostLayers) fail("{} has {} layers", metadata.origin(), p.size("block_count"));
    // Some files give a wrong feed_forward_length.
    p.vision().update({{"hidden_size", p.size("embedding_length")},
                       {"intermediate_size", p.tensor("v.blk.0.ffn_up.weight").count() / p.size("embedding_length")},
                       {"num_hidden_layers", p.size("block_count")},
                       {"num_attention_heads", p.size("attention.head_count")},
                       {"image_size", p.size("image_size")}});
  }
  p.processor() = {{"patch_size", p.size("patch_size")},
                   {"image_mean", metadata.numbers("clip.vision.image_mean")},
                   {"image_std", metadata.numbers("clip.vision.image_std")}};
  kind.configure(p);
  if (kind.text_model == "Gemma4") add_sound_config(model, metadata, tensors, *config);
  return {std::move(config), origin};
}

}  // namespace quire::gguf
