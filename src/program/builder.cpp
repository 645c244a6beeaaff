#include "program/builder.h"

#include "base/error.h"
#include "program/parallel/shard.h"
#include "program/passes.h"

namespace quire {

int Value::width() const { return builder->program().value(id).width; }

Value Value::columns(int first, int count) const {
  Program& program = builder->program();
  const DType type = program.value(id).type;
  return {builder, program.add_value({.width = count, .type = type, .parent = id, .first_column = first})};
}

Value& Value::operator+=(Value other) { return *this = builder->record(Add{.left = id, .right = other.id}, width()); }

TensorPtr Scope::matrix(int rows, int columns, MatrixRole role) const {
  return builder_->checkpoint().matrix(child("weight"), rows, columns, builder_->numerics().role.value_or(role));
}

WeightVector Scope::vector(const std::string& name, int size) const {
  return {builder_->checkpoint().vector(child(name), size), child(name)};
}

std::vector<int64_t> Scope::integers(const std::string& name, int size) const {
  return builder_->checkpoint().integers(child(name), size);
}

bool Scope::has(const std::string& name) const { return builder_->checkpoint().contains(child(name)); }

Builder::Builder(Checkpoint& checkpoint, const Numerics& numerics) : checkpoint_(checkpoint), numerics_(numerics) {
  program_.dtype = numerics.dtype;
}

int Builder::add_cache(CacheInfo cache) {
  if (constexpr int kTokens = CacheInfo::kStrideTokens; cache.stride % kTokens != 0 && kTokens % cache.stride != 0) {
    fail(ErrorKind::unsupported, "the config pools keys by {}; Quire pools by divisors and multiples of {}",
         cache.stride, kTokens);
  }
  cache.type = numerics_.cache;
  program_.caches.push_back(cache);
  return static_cast<int>(program_.caches.size() - 1);
}

int Builder::add_state(const StateInfo& state) {
  program_.states.push_back(state);
  return static_cast<int>(program_.states.size() - 1);
}

Program Builder::finish(Value logits) {
  program_.logits = logits.id;
  shard_layers(program_, numerics_.shard, numerics_.task);
  select_outputs_early(program_);
  merge_projections(program_);
  fuse(program_);
  group_caches(program_);
  return std::move(program_);
}

}  // namespace quire
