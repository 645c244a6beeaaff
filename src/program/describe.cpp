#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "program/program.h"

namespace quire {
namespace {

// A field is written as its name and value, except for these. KV entries on users' disks are found by a hash of the
// text, so the wording of a released op must not change.
struct Wording {
  std::string_view op;
  std::string_view field;
  std::optional<std::string_view> label;  // None: the field is left out, since others imply it.
};

constexpr Wording kWordings[] = {
    {Embed::kName, "index", "by"},
    {Embed::kName, "first_row", std::nullopt},
    {Shuffle::kName, "columns", ""},
    {Route::kName, "kept_groups", ""},
    {Route::kName, "group_leaders", ""},
    {Route::kName, "expert_scales", ""},
    {Experts::kName, "count", ""},
    {Experts::kName, "gate", "of"},
    {Experts::kName, "gate_up_bias", "biases"},
    {Experts::kName, "down_bias", ""},
    {Experts::kName, "first_expert", std::nullopt},
    {Rotations::kName, "frequencies", ""},
    {PrepareAttention::kName, "query_norm", "norms"},
    {PrepareAttention::kName, "key_norm", ""},
    {PrepareAttention::kName, "query_growth", "growth"},
    {PrepareAttention::kName, "growth_period", ""},
    {PrepareAttention::kName, "growth_offset", std::nullopt},
    {Attention::kName, "soft_cap", "cap"},
    {ShortConvolution::kName, "weights", std::nullopt},
    {DeltaRule::kName, "key_heads", "heads"},
    {DeltaRule::kName, "value_heads", ""},
    {DeltaRule::kName, "rates", std::nullopt},
    {DeltaRule::kName, "decay_bias", std::nullopt},
};

class OpDescriber final : public Fields {
 public:
  OpDescriber(const Program& program, const Op& op) : program_(program), op_(name_of(op)) {
    list_fields(const_cast<Op&>(op), *this);  // This changes nothing.
  }

  std::string line() const { return fmt::format("{}{} ->{}: {}\n", op_, inputs_, outputs_, constants_); }

 private:
  void input(ValueId& id) override { inputs_ += operand(id); }
  void output(ValueId& id) override { outputs_ += operand(id); }
  void cache(int& index) override { setting("cache", index); }
  void state(int& index) override { setting("state", index); }
  void begin_repeats() override { repeats_ = true; }
  void end_repeats() override { repeats_ = false; }

  void matrices(std::string_view name, std::span<const TensorPtr> tensors) override {
    if (repeats_) return;
    std::string text;
    for (const TensorPtr& tensor : tensors) {
      const Encoding& encoding = tensor->encoding();
      text += fmt::format("{}[{}x{} {} block {} activations {}] ", tensor->name(), tensor->rows(), tensor->columns(),
                          encoding.name, encoding.block, static_cast<int>(encoding.activations));
    }
    write(name, "", text);
  }

  void vector(std::string_view name, const WeightVector& numbers) override { setting(name, numbers.size()); }

  void table(std::string_view name, std::span<const float> numbers) override {
    if (!numbers.empty()) write(name, name, fmt::format("{}", fmt::join(numbers, " ")));
  }

  void indices(std::string_view name, std::span<const int32_t> numbers) override {
    if (!numbers.empty()) write(name, name, fmt::format("{}", fmt::join(numbers, " ")));
  }

  void any_setting(std::string_view name, Setting value) override {
    if (!repeats_) write(name, name, std::visit([](auto number) { return fmt::format("{}", number); }, value));
  }

  std::string operand(ValueId id) const {
    if (id == kNoValue) return {};
    const ValueInfo& value = program_.value(id);
    const std::string view = value.parent == kNoValue ? "" : fmt::format("=%{}+{}", value.parent, value.first_column);
    return fmt::format(" %{}{}[{} {}]", id, view, value.width, name_of(value.type));
  }

  void write(std::string_view field, std::optional<std::string_view> label, std::string_view value) {
    const auto* wording =
        std::ranges::find_if(kWordings, [&](const Wording& entry) { return entry.op == op_ && entry.field == field; });
    if (wording != std::end(kWordings)) label = wording->label;
    if (!label) return;
    for (const std::string_view word : {*label, value}) {
      if (!word.empty() && !constants_.empty() && !constants_.ends_with(' ')) constants_ += ' ';
      constants_ += word;
    }
  }

  const Program& program_;
  std::string_view op_;
  std::string inputs_;
  std::string outputs_;
  std::string constants_;
  bool repeats_ = false;
};

}  // namespace

std::string describe(const Program& program) {
  std::string text = fmt::format("dtype {}\n", name_of(program.dtype));
  for (const CacheInfo& cache : program.caches) {
    text += fmt::format("cache {}x{} {} latent {} window {} chunk {}", cache.kv_heads, cache.head_size,
                        name_of(cache.type), cache.latent_size, cache.retention.window, cache.retention.chunk);
    text += cache.stride > 0 ? fmt::format(" stride {}\n", cache.stride) : "\n";
  }
  for (const Op& op : program.ops) text += OpDescriber(program, op).line();
  return text;
}

}  // namespace quire
