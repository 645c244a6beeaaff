#pragma once

#include <optional>
#include <string>

#include "checkpoint/tensors/names.h"
#include "checkpoint/tensors/store.h"

namespace quire::safetensors {

// One expert's share of a projection that the file holds for all experts at once, as "experts.gate_up_proj" or
// "experts.down_proj" with their scales and biases. Step has a stack for each of the three, as "moe.up_proj.weight".
class StackedExpert {
 public:
  // Empty unless `name` is an expert's weight or bias that `store` holds only in a stack.
  static std::optional<StackedExpert> find(const TensorStore& store, const std::string& name);

  // True where the stack has the gate and the up projection together.
  bool fused() const { return !apart() && name_.projection != "down_proj"; }
  // 0 for the gate, 1 for the up projection.
  int half() const { return name_.projection == "up_proj" ? 1 : 0; }
  // True where each expert is [inputs][outputs].
  bool transposed(const TensorStore& store) const;

  // The stack's name as a module.
  std::string module() const;
  // This expert's tensors, named as those of a plain layer called `module()`.
  TensorStore take(TensorStore& store) const;

 private:
  explicit StackedExpert(ExpertName name) : name_(std::move(name)) {}

  bool apart() const { return name_.experts.ends_with(".moe.experts"); }

  ExpertName name_;
};

}  // namespace quire::safetensors
