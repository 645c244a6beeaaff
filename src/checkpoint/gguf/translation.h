#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/config/config.h"
#include "checkpoint/tensors/store.h"

namespace quire::gguf {

using Setting = std::variant<std::nullptr_t, bool, int, double, std::string_view, std::vector<int>, std::vector<float>,
                             std::vector<std::string>>;

// Turns the keys under "ARCHITECTURE." into transformers' config, and keeps a record of which have been read.
class Translation {
 public:
  Translation(const Config& metadata, std::string_view architecture, TensorStore& store);

  bool has(std::string_view key) const;
  bool has_list(std::string_view key) const;
  int size(std::string_view key, std::optional<int> otherwise = {});
  // As `size`, but it may be 0, which is also what absence gives.
  int count(std::string_view key);
  double number(std::string_view key, std::optional<double> otherwise = {});
  bool flag(std::string_view key, bool otherwise);
  std::string text(std::string_view key, std::string_view otherwise);
  std::vector<std::string> texts(std::string_view key) { return metadata_.texts(use(key)); }
  std::vector<int64_t> integers(std::string_view key) { return metadata_.integers(use(key)); }
  // A count or flag for each layer, from a list or from one value for all.
  std::vector<int> per_layer(std::string_view key);
  // A list of numbers or flags, with those for the layers that predict further tokens. Empty where the key is absent.
  std::vector<float> layer_numbers(std::string_view key);
  // For a key that changes no arithmetic in this family.
  void skip(std::string_view key) { use(key); }
  void require(std::string_view key, int value);
  [[noreturn]] void refuse(std::string_view key);

  // Without those that predict further tokens.
  int layers();
  const std::string& origin() const { return metadata_.origin(); }
  const Config& metadata() const { return metadata_; }
  TensorStore& store() { return store_; }
  bool has_tensor(const std::string& name) const { return store_.find(name) != nullptr; }
  // True if any layer, those that predict further tokens included, has the tensor "blk.N.`name`".
  bool layers_have(std::string_view name);
  // The size of a tensor's outermost axis.
  int rows_of(const std::string& name) const;

  // `path` may go into objects: "rope_parameters/rope_theta".
  void set(std::string_view path, const Setting& value);
  void set_size(std::string_view path, std::string_view key) { set(path, size(key)); }

  // Fails on a key that has not been read, since ignoring it could change the arithmetic.
  Config finish();

 private:
  const std::string& use(std::string_view key);

  const Config& metadata_;
  std::string prefix_;
  TensorStore& store_;
  std::set<std::string> read_;
  std::shared_ptr<Json> config_;
};

Config translate_generation_config(const Config& metadata);

}  // namespace quire::gguf
