#include "program/program.h"

#include <fmt/format.h>

namespace quire {
namespace {

Operands operands(Embed& op) { return {{}, {&op.out}}; }
Operands operands(Add& op) { return {{&op.left, &op.right}, {&op.out}}; }
Operands operands(Norm& op) { return {{&op.in, &op.addend}, {&op.sum, &op.out}}; }
Operands operands(Linear& op) { return {{&op.in}, {&op.out}}; }
Operands operands(Gate& op) { return {{&op.gate, &op.up}, {&op.out}}; }
Operands operands(Rotations& op) { return {{}, {&op.out}}; }
Operands operands(PrepareAttention& op) { return {{&op.query, &op.key, &op.value, &op.rotations}, {&op.out}}; }
Operands operands(Attention& op) { return {{&op.query}, {&op.out}}; }
Operands operands(SelectOutputs& op) { return {{&op.in}, {&op.out}}; }

std::string describe(const Tensor& tensor) {
  const Encoding& encoding = tensor.encoding();
  return fmt::format("{}[{}x{} {} block {} activations {}]", tensor.name(), tensor.rows(), tensor.columns(),
                     encoding.name, encoding.block, static_cast<int>(encoding.activations));
}

// Norm weights and biases are given by size alone, since the weights' digest covers their content.
std::string constants(const Embed& op) { return fmt::format("{} by_position {}", describe(*op.table), op.by_position); }
std::string constants(const Add& /*op*/) { return {}; }
std::string constants(const Norm& op) {
  return fmt::format("kind {} epsilon {} bias {}", static_cast<int>(op.kind), op.epsilon, op.bias.size());
}
std::string constants(const Linear& op) {
  std::string text;
  for (const TensorPtr& weight : op.weights) text += describe(*weight) + ' ';
  return text +
         fmt::format("bias {} activation {} gated {}", op.bias.size(), static_cast<int>(op.activation), op.gated);
}
std::string constants(const Gate& op) { return fmt::format("activation {}", static_cast<int>(op.activation)); }
std::string constants(const Rotations& op) { return fmt::format("{}", fmt::join(op.frequencies, " ")); }
std::string constants(const PrepareAttention& op) {
  return fmt::format("cache {} heads {} norms {} {} epsilon {}", op.cache, op.heads, op.query_norm.size(),
                     op.key_norm.size(), op.epsilon);
}
std::string constants(const Attention& op) {
  return fmt::format("cache {} heads {} scale {}", op.cache, op.heads, op.scale);
}
std::string constants(const SelectOutputs& /*op*/) { return {}; }

std::string describe(const Program& program, const std::vector<ValueId*>& ids) {
  std::string text;
  for (const ValueId* id : ids) {
    const ValueInfo& value = program.value(*id);
    const std::string view = value.parent == kNoValue ? "" : fmt::format("=%{}+{}", value.parent, value.first_column);
    text += fmt::format(" %{}{}[{} {}]", *id, view, value.width, name_of(value.type));
  }
  return text;
}

}  // namespace

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& typed) { return typed.kName; }, op);
}

ValueId Program::add_value(const ValueInfo& info) {
  values.push_back(info);
  return static_cast<ValueId>(values.size() - 1);
}

Operands operands_of(Op& op) {
  Operands all = std::visit([](auto& typed) { return operands(typed); }, op);
  const auto absent = [](const ValueId* id) { return *id == kNoValue; };
  std::erase_if(all.inputs, absent);
  std::erase_if(all.outputs, absent);
  return all;
}

std::string describe(const Program& program) {
  std::string text = fmt::format("dtype {}\n", name_of(program.dtype));
  for (const CacheInfo& cache : program.caches) {
    text += fmt::format("cache {}x{} {}\n", cache.kv_heads, cache.head_size, name_of(cache.type));
  }
  for (Op op : program.ops) {
    const Operands ids = operands_of(op);
    text += fmt::format("{}{} ->{}: {}\n", name_of(op), describe(program, ids.inputs), describe(program, ids.outputs),
                        std::visit([](const auto& typed) { return constants(typed); }, op));
  }
  return text;
}

}  // namespace quire
