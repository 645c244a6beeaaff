#include "checkpoint/tensors/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <span>

namespace quire {
namespace {

struct Respelling {
  std::string_view stored;
  std::string_view canonical;
};

// The first that fits counts. The doubled `model` is how transformers 5.17 saves Voxtral.
constexpr Respelling kTextModelPrefixes[] = {
    {"language_model.model.model.", "model."},
    {"model.language_model.", "model."},
    {"language_model.model.", "model."},
    {"language_model.lm_head", "lm_head"},
    {"language_model.", "model."},
    {"thinker.model.", "model."},
    {"thinker.lm_head", "lm_head"},
    {"model.text_model.", "model."},
    {"backbone.", "model."},
};

// The first BERT checkpoints keep TensorFlow's.
constexpr Respelling kOldEndings[] = {{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"}};

// Nemotron's embedding, and Granite's stacks of experts and their router.
constexpr Respelling kOwnEndings[] = {
    {"model.embeddings.weight", "model.embed_tokens.weight"},
    {"block_sparse_moe.input_linear.weight", "block_sparse_moe.experts.gate_up_proj"},
    {"block_sparse_moe.output_linear.weight", "block_sparse_moe.experts.down_proj"},
    {"block_sparse_moe.input_linear.weight_scale", "block_sparse_moe.experts.gate_up_proj_weight_scale"},
    {"block_sparse_moe.output_linear.weight_scale", "block_sparse_moe.experts.down_proj_weight_scale"},
    {"block_sparse_moe.router.layer.weight", "block_sparse_moe.router.weight"},
};

constexpr Respelling kExpertProjections[] = {{"w1", "gate_proj"}, {"w3", "up_proj"}, {"w2", "down_proj"}};

std::string with_projection(const ExpertName& name, std::string_view projection) {
  return fmt::format("{}.{}.{}{}{}", name.experts, name.index, projection, name.rest.empty() ? "" : ".", name.rest);
}

}  // namespace

std::string module_of(const std::string& name) {
  constexpr std::string_view kSuffix = ".weight";
  return name.ends_with(kSuffix) ? name.substr(0, name.size() - kSuffix.size()) : name;
}

std::string canonical_name(std::string stored) {
  for (const auto& [from, to] : kTextModelPrefixes) {
    if (!stored.starts_with(from)) continue;
    stored.replace(0, from.size(), to);
    break;
  }
  for (const std::span<const Respelling> endings : {std::span<const Respelling>(kOldEndings), {kOwnEndings}}) {
    for (const auto& [from, to] : endings) {
      if (stored.ends_with(from)) stored.replace(stored.size() - from.size(), from.size(), to);
    }
  }
  if (const std::optional<ExpertName> expert = parse_expert_name(stored)) {
    for (const auto& [from, to] : kExpertProjections) {
      if (expert->projection == from) return with_projection(*expert, to);
    }
  }
  return stored;
}

std::vector<std::string> spellings_of(const std::string& module) {
  std::vector<std::string> names = {module};
  if (const std::optional<ExpertName> expert = parse_expert_name(module)) {
    for (const auto& [stored, canonical] : kExpertProjections) {
      if (expert->projection == canonical) names.push_back(with_projection(*expert, stored));
    }
  }
  for (size_t i = 0, unprefixed = names.size(); i < unprefixed; ++i) {
    for (const auto& [stored, canonical] : kTextModelPrefixes) {
      if (module.starts_with(canonical)) names.push_back(std::string(stored) + names[i].substr(canonical.size()));
    }
  }
  return names;
}

bool is_router(const std::string& module) {
  constexpr std::string_view kEndings[] = {".gate", ".router", ".router.proj", ".shared_expert_gate"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return module.ends_with(ending); });
}

std::optional<ExpertName> parse_expert_name(const std::string& name) {
  constexpr std::string_view kMarker = ".experts.";
  const size_t marker = name.find(kMarker);
  if (marker == std::string::npos) return std::nullopt;
  const size_t number = marker + kMarker.size();
  uint32_t index = 0;
  const auto [end, error] = std::from_chars(&name[number], name.data() + name.size(), index);
  if (error != std::errc() || *end != '.') return std::nullopt;
  const std::string tail = name.substr(end + 1 - name.data());
  const size_t dot = tail.find('.');
  return ExpertName{name.substr(0, number - 1), index, tail.substr(0, dot),
                    dot == std::string::npos ? "" : tail.substr(dot + 1)};
}

}  // namespace quire
