#include "program/program.h"

#include <fmt/format.h>

namespace quire {
namespace {

Operands operands(Embed& op) { return {{}, {&op.out}}; }
Operands operands(Add& op) { return {{&op.left, &op.right}, {&op.out}}; }
Operands operands(Scale& op) { return {{&op.in}, {&op.out}}; }
Operands operands(Shuffle& op) { return {{&op.left, &op.right}, {&op.out}}; }
Operands operands(Norm& op) { return {{&op.in, &op.addend}, {&op.sum, &op.out}}; }
Operands operands(Linear& op) { return {{&op.in}, {&op.out}}; }
Operands operands(Adapt& op) {
  Operands all{{&op.in}, {&op.out}};
  for (Adapt::Target& target : op.targets) all.inputs.push_back(&target.base);
  return all;
}
Operands operands(HeadLinear& op) { return {{&op.in}, {&op.out}}; }
Operands operands(Route& op) { return {{&op.logits}, {&op.out}}; }
Operands operands(Experts& op) { return {{&op.in, &op.routes}, {&op.out}}; }
Operands operands(Gate& op) { return {{&op.gate, &op.up}, {&op.out}}; }
Operands operands(Rotations& op) { return {{}, {&op.out}}; }
Operands operands(PrepareAttention& op) { return {{&op.query, &op.key, &op.value, &op.rotations}, {&op.out}}; }
Operands operands(Attention& op) { return {{&op.query}, {&op.out}}; }
Operands operands(ShortConvolution& op) { return {{&op.in}, {&op.out}}; }
Operands operands(DeltaRule& op) { return {{&op.query, &op.key, &op.value, &op.decay, &op.beta}, {&op.out}}; }
Operands operands(Gather& op) { return {{&op.in}, {&op.out}}; }
Operands operands(Combine& op) { return {{&op.in}, {&op.out}}; }
Operands operands(Handover& op) { return {{&op.in}, {&op.out}}; }
Operands operands(SelectOutputs& op) { return {{&op.in}, {&op.out}}; }

std::string describe(const Tensor& tensor) {
  const Encoding& encoding = tensor.encoding();
  return fmt::format("{}[{}x{} {} block {} activations {}]", tensor.name(), tensor.rows(), tensor.columns(),
                     encoding.name, encoding.block, static_cast<int>(encoding.activations));
}

std::string describe(const std::vector<TensorPtr>& tensors) {
  std::string text;
  for (const TensorPtr& tensor : tensors) text += describe(*tensor) + ' ';
  return text;
}

// Vectors read from the checkpoint are given by size alone, since the weights' digest covers their content.
std::string constants(const Embed& op) {
  return fmt::format("{} by {}", describe(*op.table), static_cast<int>(op.index));
}
std::string constants(const Add& /*op*/) { return {}; }
std::string constants(const Scale& op) { return fmt::format("factor {} cap {}", op.factor, op.cap); }
std::string constants(const Shuffle& op) { return fmt::format("{}", fmt::join(op.columns, " ")); }
std::string constants(const Norm& op) {
  return fmt::format("kind {} epsilon {} groups {} weight {} bias {}", static_cast<int>(op.kind), op.epsilon, op.groups,
                     op.weight.size(), op.bias.size());
}
std::string constants(const Linear& op) {
  return fmt::format("{}bias {} activation {} gated {}", describe(op.weights), op.bias.size(),
                     static_cast<int>(op.activation), op.gated);
}
std::string constants(const Adapt& op) {
  return fmt::format("activation {} gated {}", static_cast<int>(op.activation), op.gated);
}
std::string constants(const HeadLinear& op) { return describe(op.weights); }
std::string constants(const Gate& op) { return fmt::format("activation {}", static_cast<int>(op.activation)); }
std::string constants(const Route& op) {
  return fmt::format("scoring {} bias {} groups {} {} {} normalise {} scale {} {}", static_cast<int>(op.scoring),
                     op.bias.size(), op.groups, op.kept_groups, op.group_leaders, op.normalise, op.scale,
                     op.expert_scales.size());
}
std::string constants(const Experts& op) {
  const Experts::Expert& first = op.experts.front();
  return fmt::format("{} of {}biases {} {} activation {} limit {} weigh_input {}", op.experts.size(),
                     describe({first.gate, first.up, first.down}), first.gate_up_bias.size(), first.down_bias.size(),
                     static_cast<int>(op.activation), op.limit, op.weigh_input);
}
std::string constants(const Rotations& op) {
  return fmt::format("{} scale {}", fmt::join(op.frequencies, " "), op.scale);
}
std::string constants(const PrepareAttention& op) {
  return fmt::format("cache {} heads {} norms {} {} epsilon {} interleaved {} growth {} {}", op.cache, op.heads,
                     op.query_norm.size(), op.key_norm.size(), op.epsilon, op.interleaved, op.query_growth,
                     op.growth_period);
}
std::string constants(const Attention& op) {
  return fmt::format("cache {} heads {} scale {} cap {} sinks {} bidirectional {}", op.cache, op.heads, op.scale,
                     op.soft_cap, op.sinks.size(), op.bidirectional);
}
std::string constants(const ShortConvolution& op) { return fmt::format("state {} taps {}", op.state, op.taps); }
std::string constants(const DeltaRule& op) {
  return fmt::format("state {} heads {} {}", op.state, op.key_heads, op.value_heads);
}
std::string constants(const Gather& /*op*/) { return {}; }
std::string constants(const Combine& op) { return fmt::format("{} ranks, sums {}", op.ranks.size(), op.sums); }
std::string constants(const Handover& op) { return fmt::format("peer {}", op.peer); }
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
    text += fmt::format("cache {}x{} {} latent {} window {} chunk {}\n", cache.kv_heads, cache.head_size,
                        name_of(cache.type), cache.latent_size, cache.retention.window, cache.retention.chunk);
  }
  for (Op op : program.ops) {
    const Operands ids = operands_of(op);
    text += fmt::format("{}{} ->{}: {}\n", name_of(op), describe(program, ids.inputs), describe(program, ids.outputs),
                        std::visit([](const auto& typed) { return constants(typed); }, op));
  }
  return text;
}

}  // namespace quire
