#include "checkpoint/gguf/projector/importer.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/gguf/projector/stored_names.h"
#include "checkpoint/tensors/arrange.h"
#include "checkpoint/tensors/host_tensor.h"

namespace quire::gguf {
namespace {

constexpr std::string_view kLayerLists[] = {"encoder.layers.", "transformer.layers.", "blocks."};
constexpr std::string_view kDeepStack = "deepstack_merger_list.";

constexpr Spelling kProjectorNames[] = {
    {"model.connector.modality_projection.proj", "mm.model.fc"},
    {"model.embed_vision.embedding_projection", "mm.input_projection"},
    {"multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight"},
    {"multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm"},
    {"multi_modal_projector.norm", "mm.input_norm"},
    {"multi_modal_projector.patch_merger.merging_layer", "mm.patch_merger"},
    {"multi_modal_projector.linear_1", "mm.1"},
    {"multi_modal_projector.linear_2", "mm.2"},
};

constexpr Spelling kTowerNames[] = {
    {"embeddings.patch_embedding", "v.patch_embd"},
    {"patch_conv", "v.patch_embd"},
    {"patch_embed.proj", "v.patch_embd"},
    {"patch_embedder.input_proj", "v.patch_embd"},
    {"embeddings.position_embedding", "v.position_embd"},
    {"pos_embed", "v.position_embd"},
    {"patch_embedder.position_embedding_table", "v.position_embd.weight"},
    {"ln_pre", "v.pre_ln"},
    {"post_layernorm", "v.post_ln"},
    {"merger.ln_q", "v.post_ln"},
    {"merger.norm", "v.post_ln"},
    {"merger.mlp", "mm"},
    {"merger.linear_fc1", "mm.0"},
    {"merger.linear_fc2", "mm.2"},
    {"std_bias", "v.std_bias"},
    {"std_scale", "v.std_scale"},
    {"patch_dense", "v.patch_embd"},
    {"patch_ln1", "v.patch_norm.1"},
    {"patch_ln2", "v.patch_norm.2"},
    {"pos_norm", "v.patch_norm.3"},
    {"pos_embedding", "v.position_embd.weight"},
};

constexpr Spelling kAttentionNames[] = {
    {"q_proj", "attn_q"}, {"k_proj", "attn_k"},      {"v_proj", "attn_v"},
    {"qkv", "attn_qkv"},  {"o_proj", "attn_out"},    {"out_proj", "attn_out"},
    {"proj", "attn_out"}, {"q_norm", "attn_q_norm"}, {"k_norm", "attn_k_norm"},
};

constexpr Spelling kMlpNames[] = {
    {"fc1", "ffn_up"},   {"linear_fc1", "ffn_up"},   {"up_proj", "ffn_up"},     {"gate_proj", "ffn_gate"},
    {"fc2", "ffn_down"}, {"linear_fc2", "ffn_down"}, {"down_proj", "ffn_down"},
};

constexpr Spelling kNormNames[] = {
    {"layer_norm1", "ln1"},
    {"norm1", "ln1"},
    {"attention_norm", "ln1"},
    {"input_layernorm", "ln1"},
    {"layer_norm2", "ln2"},
    {"norm2", "ln2"},
    {"ffn_norm", "ln2"},
    {"pre_feedforward_layernorm", "ln2"},
    {"post_attention_layernorm", "attn_post_norm"},
    {"post_feedforward_layernorm", "ffn_post_norm"},
};

constexpr Spelling kDeepStackNames[] = {{"norm", "norm"}, {"linear_fc1", "fc1"}, {"linear_fc2", "fc2"}};

std::string layer_name(std::string_view name) {
  if (std::string norm = respelled(name, kNormNames); !norm.empty()) return norm;
  const std::string_view half = take_part(name);
  return half == "mlp" || half == "feed_forward" ? respelled(name, kMlpNames) : respelled(name, kAttentionNames);
}

std::string replaced(std::string name, std::string_view from, std::string_view to) {
  const size_t at = name.find(from);
  return at == std::string::npos ? name : name.replace(at, from.size(), to);
}

// Each run of `outer` x `inner` numbers becomes one of `inner` x `outer`.
std::vector<float> transposed_runs(const std::vector<float>& numbers, int64_t outer, int64_t inner) {
  std::vector<float> result(numbers.size());
  for (int64_t index = 0; index < std::ssize(numbers); ++index) {
    const int64_t within = index % (outer * inner);
    result[index - within + within % inner * outer + within / inner] = numbers[index];
  }
  return result;
}

class ProjectorImporter final : public Importer {
 public:
  ProjectorImporter(std::unique_ptr<Importer> text, const Config& config)
      : text_(std::move(text)),
        architecture_(config.texts("architectures").front()),
        vision_(config.child("vision_config")) {}

  bool contains(const TensorStore& store, const std::string& name) const override {
    const std::string own = stored_name(store, name);
    return own.empty() ? text_->contains(store, name) : store.find(own) != nullptr;
  }

  TensorPtr matrix(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                   MatrixRole role) const override {
    const std::string own = stored_name(store, name);
    if (own.empty()) return text_->matrix(store, name, rows, columns, role);
    if (own == "v.patch_embd.weight" && is("Qwen"))
      return host_tensor(name, rows, two_frames(store, own, rows, columns));
    if (own == "v.patch_embd.weight" && is("Gemma4")) {
      const std::vector<float> channels_first = decode_all(*flat_matrix(name, store.take(own), rows, columns));
      return host_tensor(name, rows, transposed_runs(channels_first, kChannels, columns / kChannels));
    }
    // The file has the columns' table and then the rows', and transformers has a row of each by turns.
    if (own == "v.position_embd.weight" && is("Gemma4Unified")) {
      return arrange_rows(name, {flat_matrix(name, store.take(own), rows, columns)}, rows,
                          [rows](int64_t row) { return RowPlace{.row = row % 2 * (rows / 2) + row / 2}; });
    }
    if (role == MatrixRole::transposed_projection) {
      return host_tensor(
          name, rows, transposed_runs(decode_all(*flat_matrix(name, store.take(own), columns, rows)), columns, rows));
    }
    if (is_split(store, own)) {
      std::vector<TensorPtr> parts;
      for (const std::string_view part : kParts)
        parts.push_back(flat_matrix(name, store.take(replaced(own, kFused, part)), rows / 3, columns));
      if (parts[0]->encoding() != parts[1]->encoding() || parts[0]->encoding() != parts[2]->encoding()) {
        fail(ErrorKind::unsupported, "the parts of {} in {} differ in type", own, vision_.origin());
      }
      return arrange_rows(name, std::move(parts), rows, [each = rows / 3](int64_t row) {
        return RowPlace{static_cast<size_t>(row / each), row % each};
      });
    }
    const bool is_rotated = own.ends_with("attn_q.weight") || own.ends_with("attn_k.weight");
    return flat_matrix(name, store.take(own), rows, columns,
                       is_rotated && is("Mistral3") ? paired_rows(rows) : std::vector<int32_t>{});
  }

  std::vector<float> vector(TensorStore& store, const std::string& name, int64_t size) const override {
    const std::string own = stored_name(store, name);
    if (own.empty()) return text_->vector(store, name, size);
    std::vector<float> numbers;
    const auto append = [&](const StoredTensor& stored, int64_t count) {
      stored.expect_count(count);
      // The converter adds the 1 that Gemma's norms add.
      for (const float number : stored.floats())
        numbers.push_back(own == "mm.soft_emb_norm.weight" ? number - 1 : number);
    };
    if (is_split(store, own)) {
      for (const std::string_view part : kParts) append(store.take(replaced(own, kFused, part)), size / 3);
    } else {
      append(store.take(own), size);
    }
    return own.starts_with("v.patch_norm.1.") ? transposed_runs(numbers, kChannels, size / kChannels) : numbers;
  }

  Encoding dummy_encoding(const TensorStore& store, const std::string& name, int64_t columns,
                          MatrixRole role) const override {
    return stored_name(store, name).empty() ? text_->dummy_encoding(store, name, columns, role)
                                            : dense_encoding(DType::f16);
  }

  std::string describe_unused(const std::string& name) const override {
    if (!name.starts_with("v.") && !name.starts_with("mm.")) return text_->describe_unused(name);
    return std::string(tower()) + name;
  }

 private:
  static constexpr int64_t kChannels = 3;
  static constexpr std::string_view kFused = "attn_qkv";
  static constexpr std::string_view kParts[] = {"attn_q", "attn_k", "attn_v"};

  bool is(std::string_view family) const { return architecture_.starts_with(family); }

  // Where transformers keeps this family's tower.
  std::string_view tower() const {
    if (is("Qwen")) return "model.visual.";
    if (is("Idefics3")) return "model.vision_model.";
    if (is("Gemma3")) return "vision_tower.vision_model.";
    if (is("Gemma4Unified")) return "model.vision_embedder.";
    return is("Gemma4") ? "model.vision_tower." : "vision_tower.";
  }

  static bool is_split(const TensorStore& store, const std::string& own) {
    return own.find(kFused) != std::string::npos && store.find(own) == nullptr;
  }

  // Empty for a tensor of the text model.
  std::string stored_name(const TensorStore& store, std::string_view name) const {
    if (!name.starts_with(tower())) return respelled(name, kProjectorNames);
    name.remove_prefix(tower().size());
    if (take_prefix(name, kLayerLists)) {
      const std::string layer = fmt::format("v.blk.{}.", take_part(name));
      const std::string own = layer + layer_name(name);
      if (!has_swapped_mlp(store, layer)) return own;
      return own.find("ffn_up") != std::string::npos ? replaced(own, "ffn_up", "ffn_down")
                                                     : replaced(own, "ffn_down", "ffn_up");
    }
    if (take_prefix(name, {&kDeepStack, 1})) {
      const auto index = static_cast<size_t>(std::stoi(std::string(take_part(name))));
      return fmt::format("v.deepstack.{}.{}", vision_.integers("deepstack_visual_indexes").at(index),
                         respelled(name, kDeepStackNames));
    }
    return respelled(name, kTowerNames);
  }

  // Early converters gave an MLP's two matrices each other's names.
  bool has_swapped_mlp(const TensorStore& store, const std::string& layer) const {
    const StoredTensor* up = store.find(layer + "ffn_up.weight");
    return up != nullptr && up->shape.back() != vision_.size("embed_dim", vision_.size("hidden_size"));
  }

  // The file has a convolution for each of a patch's two frames.
  static std::vector<float> two_frames(TensorStore& store, const std::string& own, int64_t rows, int64_t columns) {
    const std::vector<float> frames[] = {decode_all(*flat_matrix(own, store.take(own), rows, columns / 2)),
                                         decode_all(*flat_matrix(own, store.take(own + ".1"), rows, columns / 2))};
    const int64_t pixels = columns / 2 / kChannels;
    std::vector<float> numbers;
    for (int64_t first = 0; first < std::ssize(frames[0]); first += pixels) {
      for (const std::vector<float>& frame : frames)
        numbers.insert(numbers.end(), frame.begin() + first, frame.begin() + first + pixels);
    }
    return numbers;
  }

  // The file puts the two numbers that RoPE turns together side by side.
  std::vector<int32_t> paired_rows(int64_t rows) const {
    const auto head = static_cast<int32_t>(rows / vision_.size("num_attention_heads"));
    std::vector<int32_t> order;
    for (int32_t row = 0; row < rows; ++row)
      order.push_back(row - row % head + row % (head / 2) * 2 + row % head / (head / 2));
    return order;
  }

  std::unique_ptr<Importer> text_;
  std::string architecture_;
  Config vision_;
};

}  // namespace

std::unique_ptr<Importer> projector_importer(std::unique_ptr<Importer> text, const Config& config) {
  return std::make_unique<ProjectorImporter>(std::move(text), config);
}

}  // namespace quire::gguf
