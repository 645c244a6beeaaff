#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "checkpoint/tensors/tensor.h"

// The words in which an op declares itself. The fingerprint, the passes and the runtime read nothing else about it.
namespace quire {

// An index into Program::values.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

// A norm's weights, a bias or the like, with the checkpoint's name for it if it has one.
struct WeightVector : std::vector<float> {
  using std::vector<float>::vector;
  WeightVector() = default;
  WeightVector(std::vector<float> numbers, std::string tensor_name = {})
      : std::vector<float>(std::move(numbers)), name(std::move(tensor_name)) {}

  std::string name;
};

// An op that says nothing here cannot be split over ranks without a rule of its own in parallel/shard_parts.cpp.
struct OpTraits {
  bool elementwise = false;   // A column of the output depends only on the same column of each input.
  bool never_split = false;   // Every rank computes all of it.
  bool inside_block = false;  // It lies between the projections that widen the residual stream and the one back to it.
  bool mixes_tokens = false;  // It is a layer's attention or recurrence.
  bool opens_block = false;   // It starts a half of a layer in place of a Norm, so a pipeline may be cut before it.
};

// Is shown each field of an op in turn. An empty vector or kNoValue is a part that is absent.
class Fields {
 public:
  using Setting = std::variant<bool, int64_t, float>;

  virtual ~Fields() = default;

  virtual void input(ValueId& /*id*/) {}
  virtual void output(ValueId& /*id*/) {}

  // The op reads, for each token, something of the batch: its id, its position on so many axes, or its sequence.
  virtual void token_ids() {}
  virtual void positions(int /*axes*/) {}
  virtual void sequences() {}

  // Indices into Program::caches and Program::states.
  virtual void cache(int& /*index*/) {}
  virtual void state(int& /*index*/) {}

  // Weights, whose content the checkpoint's digest covers.
  virtual void matrices(std::string_view /*name*/, std::span<const TensorPtr> /*tensors*/) {}
  virtual void vector(std::string_view /*name*/, const WeightVector& /*numbers*/) {}

  // Constants, which come from the config.
  virtual void table(std::string_view /*name*/, std::span<const float> /*numbers*/) {}
  virtual void indices(std::string_view /*name*/, std::span<const int32_t> /*numbers*/) {}
  template <typename Number>
  void setting(std::string_view name, Number value) {
    if constexpr (std::is_same_v<Number, bool> || std::is_same_v<Number, float>) {
      any_setting(name, value);
    } else {
      any_setting(name, static_cast<int64_t>(value));
    }
  }

  // The fields between these calls repeat earlier ones, with the same shapes and encodings.
  virtual void begin_repeats() {}
  virtual void end_repeats() {}

 private:
  virtual void any_setting(std::string_view /*name*/, Setting /*value*/) {}
};

}  // namespace quire
