#include "checkpoint/safetensors/experts.h"

#include "base/error.h"

namespace quire::safetensors {
namespace {

struct StackPart {
  const char* suffix;
  const char* plain;
  const char* serves = "weight";
};

constexpr StackPart kParts[] = {
    {"", ".weight"},
    {"_blocks", ".weight_packed"},
    {"_scales", ".weight_scale"},
    {"_weight_scale", ".weight_scale"},
    {"_weight_scale_2", ".weight_scale_2"},
    {"_scale_inv", ".weight_scale_inv"},
    {"_input_scale", ".input_scale"},
    {"_activation_scale", ".input_scale"},
    {"_bias", ".bias", "bias"},
};

}  // namespace

std::optional<StackedExpert> StackedExpert::find(const TensorStore& store, const std::string& name) {
  std::optional<ExpertName> parsed = parse_expert_name(name);
  if (!parsed) return std::nullopt;
  const StackedExpert expert(*parsed);
  for (const StackPart& part : kParts) {
    if (parsed->rest == part.serves &&
        store.find(expert.module() + (expert.apart() ? part.plain : part.suffix)) != nullptr)
      return expert;
  }
  return std::nullopt;
}

std::string StackedExpert::module() const {
  if (apart()) return name_.experts.substr(0, name_.experts.rfind('.') + 1) + name_.projection;
  return name_.experts + (fused() ? ".gate_up_proj" : ".down_proj");
}

// One stack alone may be square, but the pair never fits both ways.
bool StackedExpert::transposed(const TensorStore& store) const {
  const StoredTensor* gate_up = store.find(name_.experts + ".gate_up_proj");
  const StoredTensor* down = store.find(name_.experts + ".down_proj");
  return gate_up != nullptr && down != nullptr && gate_up->shape.size() == 3 && down->shape.size() == 3 &&
         gate_up->shape[1] == down->shape[2] && gate_up->shape[2] - down->shape[1] == down->shape[1];
}

TensorStore StackedExpert::take(TensorStore& store) const {
  TensorStore own(store.origin());
  for (const StackPart& part : kParts) {
    if (name_.rest != part.serves || own.find(module() + part.plain) != nullptr) continue;
    const StoredTensor* stack = store.take_if_present(module() + (apart() ? part.plain : part.suffix));
    if (stack == nullptr) continue;
    // One scale may serve every expert.
    StoredTensor share = stack->count() == 1 ? *stack : stack->item(name_.index);
    // gpt-oss gives each block of codes an axis of its own.
    if (share.shape.size() == 3 && share.shape[2] == 16) share.shape = {share.shape[0], share.shape[1] * 16};
    own.add(module() + part.plain, std::move(share));
  }
  return own;
}

}  // namespace quire::safetensors
