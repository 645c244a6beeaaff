#include "program/parallel/shard_parts.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "base/checked.h"
#include "program/parallel/shard_tensors.h"

namespace quire {
namespace {

using Result = OpPart::Result;

Columns run_of(int first, int count) {
  Columns columns(static_cast<size_t>(count));
  std::iota(columns.begin(), columns.end(), first);
  return columns;
}

// Which groups of `size` columns hold any of `columns`.
Columns groups_of(const Columns& columns, int size) {
  Columns groups;
  for (const int column : columns) {
    if (groups.empty() || groups.back() != column / size) groups.push_back(column / size);
  }
  return groups;
}

Columns columns_of(const Columns& groups, int size) {
  Columns columns;
  for (const int group : groups) {
    for (int i = 0; i < size; ++i) columns.push_back(group * size + i);
  }
  return columns;
}

// An absent vector stays absent.
template <typename T>
void keep(std::vector<T>& entries, const Columns& indices) {
  if (entries.empty()) return;
  std::vector<T> kept;
  for (const int index : indices) kept.push_back(entries[static_cast<size_t>(index)]);
  entries = std::move(kept);
}

// "model.layers.3.mlp.up_proj.weight[0:8]" is an "up_proj".
std::string short_name(const Tensor& tensor) {
  std::string_view name = std::string_view(tensor.name()).substr(0, tensor.name().find('['));
  if (name.ends_with(".weight")) name.remove_suffix(7);
  return std::string(name.substr(name.rfind('.') + 1));
}

// One rank's heads, and the key heads that they read.
struct Heads {
  Columns own;
  Columns keys;
};

class Splitter {
 public:
  Splitter(const Program& program, const Shard& shard, Task task)
      : program_(program), shard_(shard), wanted_(program.values.size()), writers_(program.values.size()) {
    parts_.caches = program.caches;
    parts_.states = program.states;
    for (const Op& op : program.ops) {
      if (out_of(op) != kNoValue) writers_[static_cast<size_t>(out_of(op))] = &op;
      if (const auto* gate = std::get_if<GateStreams>(&op)) stream_gates_.insert(gate->gates);
    }
    if (task == Task::generate) logits_ = program.logits;
    while (const Scale* scale = logits_ == kNoValue ? nullptr : std::get_if<Scale>(writer_of(logits_))) {
      logits_ = scale->in;
    }
  }

  ShardParts run() && {
    want(program_.logits, all(program_.logits));
    for (const Op& op : std::views::reverse(program_.ops)) {
      OpPart& part = parts_.ops.emplace_back(OpPart{.op = op, .out = wanted(out_of(op))});
      std::visit([&](auto& typed) { this->narrow(typed, part); }, part.op);
      const Operands operands = operands_of(part.op);
      part.inputs.resize(operands.inputs.size());
      for (size_t i = 0; i < part.inputs.size(); ++i) {
        if (part.inputs[i].empty()) part.inputs[i] = all(*operands.inputs[i]);
        want(*operands.inputs[i], part.inputs[i]);
      }
    }
    std::ranges::reverse(parts_.ops);
    if (!whole_.empty()) {
      std::string names;
      for (const std::string& name : whole_) names += (names.empty() ? "" : ", ") + name;
      parts_.notes.insert("every rank holds the whole of " + names);
    }
    return std::move(parts_);
  }

 private:
  static ValueId out_of(const Op& op) {
    return std::visit([](const auto& typed) { return typed.out; }, op);
  }

  int width(ValueId id) const { return program_.value(id).width; }
  Columns all(ValueId id) const { return run_of(0, id == kNoValue ? 0 : width(id)); }
  Columns own_run(int columns) const { return run_of(shard_.index * (columns / shard_.count), columns / shard_.count); }
  const Op* writer_of(ValueId id) const { return writers_[static_cast<size_t>(root_of(program_, id))]; }

  void want(ValueId id, const Columns& columns) {
    int offset = 0;
    for (; program_.value(id).parent != kNoValue; id = program_.value(id).parent) {
      offset += program_.value(id).first_column;
    }
    std::vector<uint8_t>& marks = wanted_[static_cast<size_t>(id)];
    marks.resize(static_cast<size_t>(width(id)));
    for (const int column : columns) marks[static_cast<size_t>(offset) + static_cast<size_t>(column)] = 1;
  }

  Columns wanted(ValueId id) {
    if (id == kNoValue) return {};
    const std::vector<uint8_t> marks = std::move(wanted_[static_cast<size_t>(id)]);
    Columns columns;
    for (size_t column = 0; column < marks.size(); ++column) {
      if (marks[column] != 0) columns.push_back(static_cast<int>(column));
    }
    return columns.empty() ? all(id) : columns;
  }

  // Equal runs of `rows`. The last is filled up with rows from the start, which nothing reads.
  Columns own_rows(int64_t rows) const {
    const int size = round_up(ceil_div(static_cast<int>(rows), shard_.count), 16);
    Columns own = run_of(shard_.index * size, size);
    for (int& row : own) row %= static_cast<int>(rows);
    return own;
  }

  // A tied table is cut once, so that it stays one tensor.
  TensorPtr own_table(const TensorPtr& table) {
    TensorPtr& own = tables_[table.get()];
    if (!own) own = select_rows({table}, own_rows(table->rows()));
    return own;
  }

  Heads heads_of(const Columns& columns, int width, int heads, int key_heads, std::string_view kind) const {
    Heads own{groups_of(columns, width / heads), {}};
    const auto count = static_cast<int>(own.own.size());
    if (count * (width / heads) != std::ssize(columns)) fail("it has {} {} heads", heads, kind);
    own.keys = groups_of(own.own, heads / key_heads);
    if (own.keys.size() > 1 && count != std::ssize(own.keys) * (heads / key_heads)) {
      fail("its {} {} heads share {} key heads", heads, kind, key_heads);
    }
    return own;
  }

  // Whether one norm takes all the heads of a recurrence, which the ranks must then gather.
  bool spans_heads(const Norm& norm) const {
    return norm.groups == 1 && std::holds_alternative<StateSpace>(*writer_of(norm.in));
  }

  // Whether `id` lies inside a block, between the projections that widen the residual stream and the one that ends it.
  bool is_inner(ValueId id) const {
    const Op& writer = *writer_of(id);
    const std::vector<ValueId> inputs = uses_of(writer).inputs;
    if (traits_of(writer).elementwise && inputs.size() == 1) return is_inner(inputs.front());
    if (std::holds_alternative<Shuffle>(writer) && inputs.size() == 1) return is_inner(inputs.front());
    if (const auto* norm = std::get_if<Norm>(&writer))
      return (norm->groups > 1 && is_inner(norm->in)) || spans_heads(*norm);
    if (const auto* linear = std::get_if<Linear>(&writer)) return linear->activation != Activation::none;
    return traits_of(writer).inside_block;
  }

  void give_slice(Linear& op, OpPart& part) {
    const Columns rows = own_rows(width(op.out));
    op.weights = {op.weights.size() == 1 ? own_table(op.weights.front()) : select_rows(op.weights, rows)};
    keep(op.bias, rows);
    part.result = Result::slice;
    part.slice_width = static_cast<int>(rows.size());
  }

  void close_block(Linear& op, OpPart& part) {
    const Tensor& first = *op.weights.front();
    if (width(op.in) % shard_.count != 0) fail("its {} has {} inputs", short_name(first), width(op.in));
    part.out = all(op.out);
    part.inputs = {own_run(width(op.in))};
    if (!splits_by_columns(first, shard_.count)) {
      parts_.notes.insert(fmt::format("{} in {} is split by outputs and its input is gathered, since {}",
                                      short_name(first), first.encoding().name,
                                      first.column_order().empty() ? "a rank's inputs are not whole blocks of scales"
                                                                   : "its inputs are stored out of order"));
      part.joins_input = true;
      return give_slice(op, part);
    }
    for (TensorPtr& weight : op.weights) weight = column_part(weight, shard_.index, shard_.count);
    if (shard_.index > 0) op.bias.clear();
    part.result = Result::term;
  }

  void narrow(Linear& op, OpPart& part) {
    if (op.out == logits_) {
      part.gives_logits = true;
      give_slice(op, part);
    } else if (op.activation == Activation::none && is_inner(op.in) && !stream_gates_.contains(op.out)) {
      close_block(op, part);
    } else if (std::ssize(part.out) < width(op.out)) {
      op.weights = {select_rows(op.weights, part.out)};
      keep(op.bias, part.out);
    } else {
      whole_.insert(short_name(*op.weights.front()));
    }
  }

  void narrow(Embed& op, OpPart& part) {
    part.out = all(op.out);
    if (op.index != EmbedIndex::token) {
      whole_.insert(short_name(*op.table));
      return;
    }
    op.table = own_table(op.table);
    op.first_row = shard_.index * static_cast<int>(op.table->rows());
    part.result = Result::term;
  }

  void narrow(EmbedNgrams& op, OpPart& part) const {
    const auto count = static_cast<int>(op.tables.size());
    const Columns heads = heads_of(part.out, width(op.out), count, count, "n-gram").own;
    keep(op.tables, heads);
    keep(op.lengths, heads);
  }

  void narrow(Experts& op, OpPart& part) {
    part.out = all(op.out);
    part.result = Result::term;
    const auto splits = [&](const Experts::Expert& expert) { return splits_by_columns(*expert.down, shard_.count); };
    const Tensor& down = *op.experts.front().down;
    const auto inner = static_cast<int>(down.columns());
    if (shard_.whole_experts || !std::ranges::all_of(op.experts, splits)) {
      const auto count = static_cast<int>(op.experts.size());
      if (count < shard_.count) fail("it has {} experts", count);
      if (!shard_.whole_experts) {
        parts_.notes.insert(fmt::format("ranks hold whole experts, since {} inputs in {} do not split {} ways", inner,
                                        down.encoding().name, shard_.count));
      }
      op.first_expert = shard_.index * count / shard_.count;
      keep(op.experts, run_of(op.first_expert, (shard_.index + 1) * count / shard_.count - op.first_expert));
      return;
    }
    const Columns rows = own_run(inner);
    Columns both = rows;
    for (const int row : rows) both.push_back(inner + row);
    for (Experts::Expert& expert : op.experts) {
      if (expert.gate) expert.gate = select_rows({expert.gate}, rows);
      expert.up = select_rows({expert.up}, rows);
      expert.down = column_part(expert.down, shard_.index, shard_.count);
      keep(expert.gate_up_bias, expert.gate ? both : rows);
      if (shard_.index > 0) expert.down_bias.clear();
    }
  }

  void narrow(Gate& op, OpPart& part) const {
    const int run = width(op.out) / width(op.gate);
    const Columns gates = groups_of(part.out, run);
    if (gates.size() > 1) part.out = columns_of(gates, run);
    part.inputs = {gates, part.out};
  }

  void narrow(Norm& op, OpPart& part) const {
    if (spans_heads(op)) {
      part.out = all(op.out);
      part.inputs = {own_run(width(op.in))};
      part.joins_input = true;
      return;
    }
    const int size = width(op.out) / op.groups;
    const Columns groups = groups_of(part.out, size);
    op.groups = static_cast<int>(groups.size());
    part.out = columns_of(groups, size);
    part.inputs = {part.out};
    keep(op.weight, part.out);
    keep(op.bias, part.out);
  }

  // Each side is read as one run, which takes no copy.
  void narrow(Shuffle& op, OpPart& part) const {
    keep(op.columns, part.out);
    const int left_width = width(op.left);
    const auto span_of = [&](int first, int end) {
      int least = end;
      int most = first;
      for (const int column : op.columns) {
        if (column < first || column >= end) continue;
        least = std::min(least, column);
        most = std::max(most, column);
      }
      return least == end ? run_of(0, end - first) : run_of(least - first, most - least + 1);
    };
    const Columns left = span_of(0, left_width);
    const Columns right = op.right == kNoValue ? Columns{} : span_of(left_width, left_width + width(op.right));
    for (int32_t& column : op.columns) {
      column -= column < left_width ? left.front() : left_width + right.front() - static_cast<int>(left.size());
    }
    part.inputs = {left, right};
  }

  void narrow(RotateHeads& op, OpPart& part) const {
    op.heads = static_cast<int>(heads_of(part.out, width(op.out), op.heads, 1, "attention").own.size());
    part.inputs = {part.out};
  }

  void narrow(HeadLinear& op, OpPart& part) const {
    const auto count = static_cast<int>(op.weights.size());
    const Columns heads = heads_of(part.out, width(op.out), count, count, "attention").own;
    keep(op.weights, heads);
    part.inputs = {columns_of(heads, width(op.in) / count)};
  }

  void keep_cached_heads(int index, const Columns& keys) {
    const CacheInfo& cache = program_.cache(index);
    if (cached_heads_.try_emplace(index, keys).first->second != keys) {
      fail("layers that share a cache would read different heads of it");
    }
    if (cache.kv_heads < shard_.count) {
      parts_.notes.insert(cache.latent_size > 0 ? "every rank keeps the whole latent cache"
                                                : fmt::format("each of {} KV heads is kept by {} ranks", cache.kv_heads,
                                                              shard_.count / cache.kv_heads));
    }
    parts_.caches[static_cast<size_t>(index)].kv_heads = static_cast<int>(keys.size());
  }

  void narrow(ChooseKeys& op, OpPart& part) {
    part.out = all(op.out);
    keep_cached_heads(op.cache, {0});
  }

  void narrow(SparseAttention& op, OpPart& part) {
    const CacheInfo& cache = program_.cache(op.either_cache());
    const Heads heads = heads_of(part.out, width(op.out), op.heads, cache.kv_heads, "attention");
    for (const int index : uses_of(op).caches) keep_cached_heads(index, heads.keys);
    op.heads = static_cast<int>(heads.own.size());
    keep(op.sinks, heads.own);
    part.inputs = {columns_of(heads.own, cache.head_size)};
    if (op.choices == 1) return;
    part.inputs.push_back(columns_of(heads.keys, width(op.chosen) / op.choices));
    op.choices = static_cast<int>(heads.keys.size());
  }

  void narrow(Attention& op, OpPart& part) {
    const CacheInfo& cache = program_.cache(op.cache);
    const Heads heads = heads_of(part.out, width(op.out), op.heads, cache.kv_heads, "attention");
    keep_cached_heads(op.cache, heads.keys);
    keep(op.distance_bias, columns_of(heads.own, static_cast<int>(op.distance_bias.size()) / op.heads));
    op.heads = static_cast<int>(heads.own.size());
    keep(op.sinks, heads.own);
    part.inputs = {columns_of(heads.own, cache.head_size)};
  }

  void narrow(PrepareAttention& op, OpPart& part) const {
    const int size = program_.caches[static_cast<size_t>(op.cache)].head_size;
    op.heads = static_cast<int>(part.out.size()) / size;
    part.inputs = {part.out};
    for (const ValueId id : {op.key, op.value}) {
      if (id != kNoValue) part.inputs.push_back(columns_of(cached_heads_.at(op.cache), size));
    }
  }

  void narrow(ShortConvolution& op, OpPart& part) {
    keep(op.weights, columns_of(part.out, op.taps));
    keep(op.bias, part.out);
    parts_.states[static_cast<size_t>(op.state)].pieces =
        ceil_div(static_cast<int>(part.out.size()), ShortConvolution::kChannels);
    part.inputs = {part.out};
  }

  void narrow(StateSpace& op, OpPart& part) {
    const Heads heads = heads_of(part.out, width(op.out), op.heads, op.groups, "Mamba");
    const Columns keys = columns_of(heads.keys, width(op.key) / op.groups);
    for (WeightVector* numbers : {&op.rates, &op.step_bias, &op.skips}) keep(*numbers, heads.own);
    op.groups = static_cast<int>(heads.keys.size());
    op.heads = parts_.states[static_cast<size_t>(op.state)].pieces = static_cast<int>(heads.own.size());
    part.inputs = {keys, keys, part.out, heads.own, part.out};
  }

  void narrow(DeltaRule& op, OpPart& part) {
    const Heads heads = heads_of(part.out, width(op.out), op.value_heads, op.key_heads, "recurrent");
    const Columns keys = columns_of(heads.keys, width(op.key) / op.key_heads);
    const Columns decays = columns_of(heads.own, width(op.decay) / op.value_heads);
    keep(op.rates, heads.own);
    keep(op.decay_bias, decays);
    op.key_heads = static_cast<int>(heads.keys.size());
    op.value_heads = parts_.states[static_cast<size_t>(op.state)].pieces = static_cast<int>(heads.own.size());
    part.inputs = {keys, keys, part.out, decays, heads.own};
  }

  template <typename Other>
  void narrow(Other& op, OpPart& part) const {
    const OpTraits traits = traits_of(part.op);
    if (traits.elementwise) {
      part.inputs.assign(uses_of(part.op).inputs.size(), part.out);
    } else if (traits.never_split) {
      part.out = all(op.out);
    } else {
      fail(ErrorKind::unsupported, "the op {} cannot be split over ranks", Other::kName);
    }
  }

  const Program& program_;
  Shard shard_;
  ValueId logits_ = kNoValue;                 // As the output head gives them.
  std::vector<std::vector<uint8_t>> wanted_;  // For each column of each value that is not a view.
  std::vector<const Op*> writers_;
  std::set<ValueId> stream_gates_;  // Too wide to sum over ranks, for the small matrices that it would split.
  std::map<const Tensor*, TensorPtr> tables_;
  std::map<int, Columns> cached_heads_;
  std::set<std::string> whole_;
  ShardParts parts_;
};

}  // namespace

ShardParts find_parts(const Program& program, const Shard& shard, Task task) {
  return Splitter(program, shard, task).run();
}

}  // namespace quire
