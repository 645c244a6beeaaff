#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "program/program.h"
#include "program/task.h"

namespace quire {

// Which of the equal parts of every layer a rank computes.
struct Shard {
  int index = 0;
  int count = 1;
  bool whole_experts = false;  // A rank has some of the experts, rather than a part of each.
};

// How a model takes the rows that its towers make of images and sound.
struct MediaInputs {
  bool present = false;
  int stacked_layers = 0;  // A row has a further part for each of so many first layers, which adds to their output.
  std::vector<int32_t> rope_axes;  // The axis of each frequency; those past its end take the first.
  bool both_ways = false;          // The tokens of one frame attend to each other.
};

// The choices, beside the checkpoint, that a program is recorded with.
struct Numerics {
  DType dtype = DType::f32;
  DType activations = DType::f32;
  DType cache = DType::f32;
  Task task = Task::generate;
  std::optional<int> max_length;  // An explicit --max-model-len, on which some kinds of RoPE depend.
  Shard shard;
  MediaInputs media;
  std::optional<MatrixRole> role;  // If set, that of every matrix.
};

class Builder;

// An activation while a model is being recorded.
struct Value {
  Builder* builder = nullptr;
  ValueId id = kNoValue;

  int width() const;
  // A view of `count` columns from `first`.
  Value columns(int first, int count) const;
  Value& operator+=(Value other);
};

// A prefix of tensor names: "model.layers.3.self_attn".
class Scope {
 public:
  Scope(Builder& builder, std::string path) : builder_(&builder), path_(std::move(path)) {}

  Scope operator[](const std::string& name) const { return {*builder_, child(name)}; }
  Scope operator[](int index) const { return (*this)[std::to_string(index)]; }

  // The matrix `<path>.weight`.
  TensorPtr matrix(int rows, int columns, MatrixRole role) const;
  // The vector `<path>.<name>`.
  WeightVector vector(const std::string& name, int size) const;
  // The integers `<path>.<name>`, or none where they are not stored.
  std::vector<int64_t> integers(const std::string& name, int size) const;
  bool has(const std::string& name) const;

 private:
  std::string child(const std::string& name) const { return path_.empty() ? name : path_ + '.' + name; }

  Builder* builder_;
  std::string path_;
};

// Records a model's ops. Asking for a weight declares its name and shape; asking for a cache declares its state.
class Builder {
 public:
  Builder(Checkpoint& checkpoint, const Numerics& numerics);

  Scope operator[](const std::string& name) { return {*this, name}; }
  Checkpoint& checkpoint() { return checkpoint_; }
  const Numerics& numerics() const { return numerics_; }
  Program& program() { return program_; }

  // Appends `op`, giving it a new output of `width` activations, or of `type`.
  template <typename TypedOp>
  Value record(TypedOp op, int width) {
    return record(std::move(op), width, numerics_.activations);
  }
  template <typename TypedOp>
  Value record(TypedOp op, int width, DType type) {
    const ValueId out = op.out = program_.add_value({.width = width, .type = type});
    program_.ops.emplace_back(std::move(op));
    return {this, out};
  }

  // Each returns its index. A cache takes the type of the numerics.
  int add_cache(CacheInfo cache);
  int add_state(const StateInfo& state);

  // The program, after the passes.
  Program finish(Value logits);

 private:
  Checkpoint& checkpoint_;
  Numerics numerics_;
  Program program_;
};

}  // namespace quire
