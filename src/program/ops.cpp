#include "program/ops.h"

#include <algorithm>

namespace quire {
namespace {

struct OperandFinder final : Fields {
  void input(ValueId& id) override {
    if (id != kNoValue) found.inputs.push_back(&id);
  }
  void output(ValueId& id) override {
    if (id != kNoValue) found.outputs.push_back(&id);
  }
  void cache(int& index) override { found.caches.push_back(&index); }
  void state(int& index) override { found.state = &index; }

  Operands found;
};

struct UseFinder final : Fields {
  void input(ValueId& id) override {
    if (id != kNoValue) found.inputs.push_back(id);
  }
  void output(ValueId& id) override {
    if (id != kNoValue) found.outputs.push_back(id);
  }
  void token_ids() override { found.token_ids = true; }
  void positions(int axes) override { found.position_axes = std::max(found.position_axes, axes); }
  void sequences() override { found.sequences = true; }
  void cache(int& index) override { found.caches.push_back(index); }
  void state(int& index) override { found.state = index; }

  OpUses found;
};

}  // namespace

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& typed) { return typed.kName; }, op);
}

OpTraits traits_of(const Op& op) {
  return std::visit(
      []<typename TypedOp>(const TypedOp& /*typed*/) {
        if constexpr (requires { TypedOp::kTraits; }) return TypedOp::kTraits;
        return OpTraits{};
      },
      op);
}

void list_fields(Op& op, Fields& fields) {
  std::visit([&](auto& typed) { typed.list(fields); }, op);
}

Operands operands_of(Op& op) {
  OperandFinder finder;
  list_fields(op, finder);
  return std::move(finder.found);
}

OpUses uses_of(const Op& op) {
  UseFinder finder;
  list_fields(const_cast<Op&>(op), finder);  // The finder changes nothing.
  return std::move(finder.found);
}

}  // namespace quire
