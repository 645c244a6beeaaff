#include "verify/harness/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "verify/harness/cases/adapter_cases.h"
#include "verify/harness/cases/compressor_cases.h"
#include "verify/harness/cases/state_space_cases.h"
#include "verify/harness/reference/sparse.h"
#include "verify/harness/reference/streams.h"

namespace quire::harness {
namespace {

using Row = std::vector<double>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double soft_cap(double x, double cap) { return cap > 0 ? cap * std::tanh(x / cap) : x; }

double activate(Activation activation, double x) {
  if (activation == Activation::none) return x;
  if (activation == Activation::silu) return x * sigmoid(x);
  if (activation == Activation::gelu) return 0.5 * x * (1 + std::erf(x / std::numbers::sqrt2));
  if (activation == Activation::relu) return std::max(x, 0.0);
  if (activation == Activation::sigmoid) return sigmoid(x);
  if (activation == Activation::tanh) return std::tanh(x);
  if (activation == Activation::softplus) return std::log1p(std::exp(x));
  if (activation == Activation::relu_squared) return std::max(x, 0.0) * x;
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * std::pow(x, 3))));
}

double gated_product(Activation activation, const GateLimit& limit, double gate, double up) {
  if (!limit.is_set()) return activate(activation, gate) * up;
  const double bound = limit.gate;
  if (limit.kind == Limiting::soft) return soft_cap(gate, bound) * sigmoid(gate) * soft_cap(up, limit.up);
  up = std::clamp(up, -bound, bound);
  if (limit.kind == Limiting::after) return std::min(gate * sigmoid(gate), bound) * up;
  gate = std::min(gate, bound);
  return limit.kind == Limiting::before ? gate * sigmoid(gate) * up : gate * sigmoid(1.702 * gate) * (up + 1);
}

void normalise(std::span<double> row, NormKind kind, double epsilon, const std::vector<float>& weight) {
  const auto width = static_cast<double>(row.size());
  const double mean = kind == NormKind::layer ? std::accumulate(row.begin(), row.end(), 0.0) / width : 0;
  for (double& number : row) number -= mean;
  const double deviation = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / width + epsilon);
  for (size_t i = 0; i < row.size(); ++i) row[i] *= (weight.empty() ? 1 : weight[i]) / deviation;
}

Row run_of(const Row& row, size_t index, size_t size) { return {&row[index * size], &row[index * size] + size}; }

Row to_unit_length(Row row) {
  const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 1e-6));
  for (double& number : row) number /= length;
  return row;
}

// A one-byte cache keeps codes, and a scale for each head. Its rounding is far coarser than any fault of a kernel, so
// the reference shares it. It is done in fp32, as kernels do it, so that ties fall the same way.
Row as_cached(Row heads, const CacheInfo& cache) {
  if (size_of(cache.type) > 1) return heads;
  const float limit = cache.type == DType::i8 ? 127.0F : kMaxE4m3;
  for (size_t first = 0; first < heads.size(); first += cache.head_size) {
    const std::span<double> head = std::span(heads).subspan(first, cache.head_size);
    float peak = 1e-30F;
    for (const double number : head) peak = std::max(peak, std::abs(static_cast<float>(number)));
    for (double& number : head) {
      const float scaled = static_cast<float>(number) * (limit / peak);
      const double code = cache.type == DType::i8 ? std::nearbyint(scaled) : e4m3_to_float(float_to_e4m3(scaled));
      number = code * peak / limit;
    }
  }
  return heads;
}

std::vector<size_t> best_first(const Row& ranks) {
  std::vector<size_t> order(ranks.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return ranks[index]; });
  return order;
}

// Runs a program on one token at a time.
class Interpreter {
 public:
  explicit Interpreter(const Program& program)
      : program_(program),
        inputs_(entry_points(program).front().inputs),
        values_(program.values.size()),
        keys_(program.caches.size()),
        cached_values_(program.caches.size()),
        states_(program.states.size()) {}

  void start_sequence() {
    for (auto& keys : keys_) keys.clear();
  }

  void run(int sequence, int position) {
    position_ = position;
    sequence_ = sequence;
    token_ = token_at(sequence, position);
    for (const ValueId id : inputs_) {
      const std::vector<float> numbers = input_row(program_, id, sequence, position);
      values_[id].assign(numbers.begin(), numbers.end());
    }
    for (const Op& op : program_.ops) std::visit([this](const auto& each) { this->apply(each); }, op);
  }

  Row read(ValueId id) const {
    const ValueInfo& value = program_.value(id);
    if (value.parent == kNoValue) return values_[id];
    const Row parent = read(value.parent);
    return {parent.begin() + value.first_column, parent.begin() + value.first_column + value.width};
  }

 private:
  const std::vector<float>& decoded(const TensorPtr& tensor) {
    std::vector<float>& numbers = decoded_[tensor.get()];
    if (numbers.empty()) numbers = decode_all(*tensor);
    return numbers;
  }

  Row product(const std::vector<TensorPtr>& weights, const Row& in, const std::vector<float>& bias) {
    Row out;
    for (const TensorPtr& weight : weights) {
      const float* numbers = decoded(weight).data();
      for (int64_t row = 0; row < weight->rows(); ++row, numbers += weight->columns()) {
        out.push_back(std::inner_product(numbers, numbers + weight->columns(), in.begin(), 0.0));
      }
    }
    std::ranges::transform(out, bias, out.begin(), std::plus{});
    return out;
  }

  void apply(const Embed& op) {
    const int indices[] = {token_, position_, position_ >= kSecondSegment ? 1 : 0};
    const int index = indices[static_cast<int>(op.index)] - op.first_row;
    values_[op.out].assign(op.table->columns(), 0);
    if (index < 0 || index >= op.table->rows()) return;
    const float* row = &decoded(op.table)[index * op.table->columns()];
    values_[op.out].assign(row, row + op.table->columns());
  }

  void apply(const Feed& op) {
    const std::vector<float> fed = fed_row(sequence_, position_);
    Row& out = values_[op.out] = op.in == kNoValue ? Row(program_.value(op.out).width) : read(op.in);
    for (size_t i = 0; !fed.empty() && i < out.size(); ++i) out[i] = fed[op.first_column + i] + (op.adds ? out[i] : 0);
  }

  void apply(const Affine& op) {
    Row& out = values_[op.out] = read(op.in);
    for (size_t i = 0; i < out.size(); ++i) {
      const double number = out[i] * (op.scales.empty() ? 1 : op.scales[i]) + (op.shifts.empty() ? 0 : op.shifts[i]);
      out[i] = std::clamp<double>(number, op.low, op.high);
    }
  }

  void apply(const Add& op) {
    Row sum = read(op.left);
    std::ranges::transform(sum, read(op.right), sum.begin(), std::plus{});
    values_[op.out] = sum;
  }

  void apply(const Norm& op) {
    if (op.addend != kNoValue) apply(Add{op.in, op.addend, op.sum});
    Row row = read(op.addend != kNoValue ? op.sum : op.in);
    const size_t size = row.size() / op.groups;
    for (size_t first = 0; first < row.size(); first += size) normalise({&row[first], size}, op.kind, op.epsilon, {});
    std::ranges::transform(row, op.weight, row.begin(), std::multiplies{});
    std::ranges::transform(row, op.bias, row.begin(), std::plus{});
    values_[op.out] = row;
  }

  Row read_if_present(ValueId id) const { return id == kNoValue ? Row{} : read(id); }

  void apply(const WeighStreams& op) { values_[op.out] = weigh_streams(op, read(op.in)); }
  void apply(const ReadStreams& op) { values_[op.out] = read_streams(op, read(op.in), read_if_present(op.weights)); }
  void apply(const GateStreams& op) {
    values_[op.out] = gate_streams(read(op.in), read(op.gates), program_.value(op.out).width);
  }
  void apply(const WriteStreams& op) {
    values_[op.out] =
        write_streams(read(op.in), read(op.added), read_if_present(op.weights), read_if_present(op.gates));
  }
  void apply(const MatchStreams& op) {
    values_[op.out] = match_streams(read(op.keys), read(op.queries), read(op.value));
  }
  void apply(const EmbedNgrams& op) { values_[op.out] = embed_ngrams(op, sequence_, position_); }

  void apply(const AttendResiduals& op) {
    std::vector<Row> sources;
    for (const ValueId id : op.sources) sources.push_back(read(id));
    values_[op.out] = attend_residuals(op, sources);
  }

  void apply(const Linear& op) {
    Row out = product(op.weights, read(op.in), op.bias);
    const size_t width = program_.value(op.out).width;
    for (size_t i = 0; i < width; ++i) out[i] = activate(op.activation, out[i]) * (op.gated ? out[width + i] : 1);
    out.resize(width);
    values_[op.out] = out;
  }

  void apply(const HeadLinear& op) {
    const Row in = read(op.in);
    values_[op.out].clear();
    for (size_t head = 0; head < op.weights.size(); ++head) {
      const Row out = product({op.weights[head]}, run_of(in, head, in.size() / op.weights.size()), {});
      values_[op.out].insert(values_[op.out].end(), out.begin(), out.end());
    }
  }

  void apply(const Scale& op) {
    values_[op.out] = read(op.in);
    for (double& number : values_[op.out]) number = soft_cap(number * op.factor, op.cap);
  }

  void apply(const Shuffle& op) {
    Row both = read(op.left);
    if (op.right != kNoValue) std::ranges::copy(read(op.right), std::back_inserter(both));
    values_[op.out].clear();
    for (const int32_t column : op.columns) values_[op.out].push_back(both.at(column));
  }

  void apply(const Gate& op) {
    const Row gate = read(op.gate);
    Row out = op.up == kNoValue ? Row(gate.size(), 1) : read(op.up);
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = gated_product(op.activation, op.limit, gate[i * gate.size() / out.size()], out[i]);
    }
    values_[op.out] = out;
  }

  void apply(const Route& op) {
    Row scores = read(op.logits);
    const double total =
        std::accumulate(scores.begin(), scores.end(), 0.0, [](double sum, double x) { return sum + std::exp(x); });
    for (double& score : scores) {
      if (op.scoring == Scoring::sqrt_softplus) {
        score = std::sqrt(activate(Activation::softplus, score));
      } else {
        score = op.scoring == Scoring::softmax ? std::exp(score) / total : sigmoid(score);
      }
    }
    Row ranks = scores;
    std::ranges::transform(ranks, op.bias, ranks.begin(), std::plus{});

    const size_t size = ranks.size() / op.groups;
    Row group_ranks;
    for (int group = 0; group < op.groups; ++group) {
      Row members = run_of(ranks, group, size);
      std::ranges::sort(members, std::greater{});
      group_ranks.push_back(std::accumulate(members.begin(), members.begin() + op.group_leaders, 0.0));
    }
    const std::vector<size_t> groups = best_first(group_ranks);
    std::vector<size_t> chosen = best_first(ranks);
    std::erase_if(chosen, [&](size_t expert) {
      return std::ranges::find(groups, expert / size) >= groups.begin() + op.kept_groups;
    });
    chosen.resize(program_.value(op.out).width / 2);
    for (size_t slot = 0; !op.by_token.empty() && slot < chosen.size(); ++slot) {
      const float* listed = &op.by_token[2 * chosen.size() * token_];
      chosen[slot] = static_cast<size_t>(listed[slot]);
      scores[chosen[slot]] *= listed[chosen.size() + slot];
    }

    double sum = 0;
    for (const size_t expert : chosen) sum += scores[expert];
    values_[op.out].assign(chosen.begin(), chosen.end());
    for (const size_t expert : chosen) {
      values_[op.out].push_back(scores[expert] / (op.normalise ? sum : 1) * op.scale *
                                (op.expert_scales.empty() ? 1 : op.expert_scales[expert]));
    }
  }

  void apply(const SparseMixer& op) {
    const Row logits = read(op.logits);
    const std::vector<size_t> order = best_first(logits);
    const size_t slots = program_.value(op.out).width / 2;
    Row& out = values_[op.out] = Row(2 * slots);
    for (size_t slot = 0; slot < slots; ++slot) {
      const double best = logits[order[slot]];
      double sum = 0;
      for (const size_t expert : std::span(order).subspan(slot)) {
        const double logit = logits[expert];
        if (best - logit <= op.margin * std::max(std::abs(logit), best)) sum += std::exp(logit);
      }
      out[slot] = static_cast<double>(order[slot]);
      out[slots + slot] = std::exp(best) / sum;
    }
  }

  void apply(const Experts& op) {
    const Row routes = read(op.routes);
    Row sum(program_.value(op.out).width);
    for (size_t slot = 0; slot < routes.size() / 2; ++slot) {
      const int index = static_cast<int>(routes[slot]) - op.first_expert;
      if (index < 0 || index >= std::ssize(op.experts)) continue;
      const Experts::Expert& expert = op.experts[index];
      const double weight = routes[routes.size() / 2 + slot];
      Row in = read(op.in);
      for (double& number : in) number *= op.weigh_input ? weight : 1;
      Row inner = product(expert.gate_and_up(), in, expert.gate_up_bias);
      const size_t size = expert.up->rows();
      for (size_t i = 0; i < size; ++i) {
        inner[i] = gated_product(op.activation, op.limit, inner[i], expert.gate ? inner[size + i] : 1);
      }
      const Row out = product({expert.down}, inner, expert.down_bias);
      for (size_t i = 0; i < sum.size(); ++i) sum[i] += out[i] * (op.weigh_input ? 1 : weight);
    }
    values_[op.out] = sum;
  }

  void apply(const ShortConvolution& op) {
    std::vector<Row>& inputs = states_[op.state];
    inputs.resize(position_);
    Row out(inputs.emplace_back(read(op.in)).size());
    for (size_t column = 0; column < out.size(); ++column) {
      for (int back = 0; back < op.taps && back <= position_; ++back) {
        out[column] += op.weights[(column + 1) * op.taps - 1 - back] * inputs[position_ - back][column];
      }
      out[column] = activate(op.activation, out[column] + (op.bias.empty() ? 0 : op.bias[column]));
    }
    values_[op.out] = out;
  }

  void apply(const StateSpace& op) {
    if (position_ == 0) states_[op.state].clear();
    values_[op.out] = advance_state_space(op, [this](ValueId id) { return read(id); }, states_[op.state]);
  }

  void apply(const DeltaRule& op) {
    const Row values = read(op.value);
    const Row decays = read(op.decay);
    const size_t key_size = program_.value(op.key).width / op.key_heads;
    const size_t value_size = values.size() / op.value_heads;
    // One for each column of each head's state.
    std::vector<Row>& columns = states_[op.state];
    if (position_ == 0) columns.assign(values.size(), Row(key_size));
    values_[op.out].clear();
    for (size_t head = 0; std::cmp_less(head, op.value_heads); ++head) {
      const size_t key_head = head / (op.value_heads / op.key_heads);
      const Row query = to_unit_length(run_of(read(op.query), key_head, key_size));
      const Row key = to_unit_length(run_of(read(op.key), key_head, key_size));
      Row kept;
      for (size_t i = 0; i < key_size; ++i) {
        const size_t at = std::ssize(decays) == op.value_heads ? head : head * key_size + i;
        const double x = decays[at] + op.decay_bias[at];
        kept.push_back(std::exp(op.decay_floor < 0 ? op.decay_floor * sigmoid(op.rates[head] * x)
                                                   : -op.rates[head] * activate(Activation::softplus, x)));
      }
      const double beta = sigmoid(read(op.beta)[head]);
      for (size_t j = head * value_size; j < (head + 1) * value_size; ++j) {
        Row& column = columns[j];
        std::ranges::transform(column, kept, column.begin(), std::multiplies{});
        const double change = beta * (values[j] - std::inner_product(key.begin(), key.end(), column.begin(), 0.0));
        for (size_t i = 0; i < key_size; ++i) column[i] += key[i] * change;
        values_[op.out].push_back(std::inner_product(query.begin(), query.end(), column.begin(), 0.0) /
                                  std::sqrt(key_size));
      }
    }
  }

  void apply(const Rotations& op) {
    const size_t count = op.frequencies.size();
    values_[op.out].resize(2 * count);
    for (size_t i = 0; i < count; ++i) {
      const double angle = static_cast<float>(position_) * op.frequencies[i];
      values_[op.out][i] = op.scale * std::cos(angle);
      values_[op.out][count + i] = op.scale * std::sin(angle);
    }
  }

  Row prepare_heads(const PrepareAttention& op, Row heads, const std::vector<float>& norm) const {
    const size_t size = program_.caches[op.cache].head_size;
    const Row rotations = op.rotations == kNoValue ? Row{} : read(op.rotations);
    const size_t count = rotations.size() / 2;
    for (size_t first = 0; first < heads.size(); first += size) {
      const std::span<double> head = std::span(heads).subspan(first, size);
      if (!norm.empty()) normalise(head, NormKind::rms, op.epsilon, norm);
      for (size_t i = 0; i < count; ++i) {
        double& x = head[op.interleaved ? 2 * i : i];
        double& y = head[op.interleaved ? 2 * i + 1 : count + i];
        std::tie(x, y) =
            std::pair(x * rotations[i] - y * rotations[count + i], y * rotations[i] + x * rotations[count + i]);
      }
    }
    return heads;
  }

  void apply(const PrepareAttention& op) {
    values_[op.out] = prepare_heads(op, read(op.query), op.query_norm);
    if (op.growth_period > 0) {
      const int periods = (position_ + op.growth_offset) / op.growth_period;
      for (double& number : values_[op.out]) number *= 1 + op.query_growth * std::log1p(periods);
    }
    if (op.key == kNoValue) return;
    const CacheInfo& cache = program_.cache(op.cache);
    const Row& key = keys_[op.cache][position_] = as_cached(prepare_heads(op, read(op.key), op.key_norm), cache);
    cached_values_[op.cache][position_] =
        cache.latent_size > 0 ? Row(key.end() - cache.latent_size, key.end()) : as_cached(read(op.value), cache);
  }

  void apply(const Attention& op) {
    const CacheInfo& cache = program_.caches[op.cache];
    const size_t size = cache.value_size();
    const Row queries = read(op.query);
    Row out(op.heads * size);
    for (size_t head = 0; std::cmp_less(head, op.heads); ++head) {
      const size_t kv_head = head / (op.heads / cache.kv_heads);
      const Row query = run_of(queries, head, cache.head_size);
      double total = op.sinks.empty() ? 0 : std::exp(double{op.sinks[head]});
      for (const auto& [position, key] : keys_[op.cache]) {
        const bool both_ways = op.bidirectional || (op.media_both_ways && position_ >= kBothWaysFrom);
        if (op.source_rows > 0 ? position >= op.source_rows : position > position_ && !both_ways) break;
        const int distance = op.bidirectional ? std::abs(position_ - position) : position_ - position;
        if (cache.retention.window > 0 && distance >= cache.retention.window) continue;
        if (cache.retention.chunk > 0 && position_ / cache.retention.chunk != position / cache.retention.chunk)
          continue;
        double score = op.scale * std::inner_product(query.begin(), query.end(), &key[kv_head * query.size()], 0.0);
        if (const auto run = static_cast<int>(op.distance_bias.size()) / op.heads; run > 0) {
          score += op.distance_bias[head * run + std::clamp(position - position_ + run / 2, 0, run - 1)];
        }
        const double weight = std::exp(soft_cap(score, op.soft_cap));
        total += weight;
        const double* value = &cached_values_[op.cache][position][kv_head * size];
        for (size_t i = 0; i < size; ++i) out[head * size + i] += weight * value[i];
      }
      for (size_t i = 0; i < size; ++i) out[head * size + i] /= total;
    }
    values_[op.out] = out;
  }

  void store_entry(int cache, const Row& entry) {
    cached_values_[cache][position_] = keys_[cache][position_] = as_cached(entry, program_.cache(cache));
  }

  void apply(const RotateHeads& op) {
    values_[op.out] = rotated_heads(op, read(op.in), false, read(op.rotations));
    if (op.key != kNoValue) store_entry(op.cache, rotated_heads(op, read(op.key), true, read(op.rotations)));
  }

  // Its state here is every token's values, and then its gates.
  void apply(const Compress& op) {
    std::vector<Row>& inputs = states_[op.state];
    inputs.resize(position_);
    Row& own = inputs.emplace_back(read(op.values));
    const size_t width = own.size();
    std::ranges::copy(op.gates == kNoValue ? Row(width) : read(op.gates), std::back_inserter(own));
    const bool ends_group = (position_ + 1) % op.stride == 0;
    const Row entry = ends_group ? compressed_entry(op, inputs) : Row(width / op.series());
    if (op.out != kNoValue) values_[op.out] = entry;
    if (op.cache >= 0 && ends_group) store_entry(op.cache, entry);
  }

  void apply(const ChooseKeys& op) {
    if (op.key != kNoValue && (position_ + 1) % program_.cache(op.cache).stride == 0) {
      store_entry(op.cache, read(op.key));
    }
    values_[op.out] = reference_choice(op, {program_, keys_, cached_values_, position_}, read(op.query),
                                       op.weights == kNoValue ? Row{} : read(op.weights));
  }

  void apply(const SparseAttention& op) {
    values_[op.out] = reference_attention(op, {program_, keys_, cached_values_, position_}, read(op.query),
                                          op.chosen == kNoValue ? Row{} : read(op.chosen));
  }

  void apply(const Gather& op) { values_[op.out] = read(op.in); }

  // A case has one rank, which these ops name as often as they like.
  void apply(const Combine& op) {
    const Row in = read(op.in);
    Row out(program_.value(op.out).width);
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = in[i % in.size()] * static_cast<double>(op.sums ? op.ranks.size() : 1);
    values_[op.out] = out;
  }

  void apply(const Handover& op) { values_[op.out] = read(op.in); }

  void apply(const Adapt& op) {
    Row y;
    for (const Adapt::Target& target : op.targets) {
      Row own = read(target.base);
      add_adapter(program_.adapters, adapter_of(sequence_), target.index, token_,
                  op.in == kNoValue ? Row() : read(op.in), own);
      y.insert(y.end(), own.begin(), own.end());
    }
    Row& out = values_[op.out] = Row(program_.value(op.out).width);
    for (size_t i = 0; i < out.size(); ++i) out[i] = activate(op.activation, y[i]) * (op.gated ? y[out.size() + i] : 1);
  }

  void apply(const SelectOutputs& op) { values_[op.out] = read(op.in); }

  void apply(const FrameConvolution& op) {
    Row& out = values_[op.out] = Row(program_.value(op.out).width);
    for (int back = 0; back < std::min(op.taps, position_ + 1); ++back) {
      const Row in = earlier_input(op.in, back);
      for (size_t i = 0; i < out.size(); ++i) out[i] += op.weights[back * out.size() + i] * in[i];
    }
  }

  void apply(const NearAttention& op) {
    const Row query = read(op.query);
    const size_t size = query.size() / op.heads;
    Row& out = values_[op.out] = Row(query.size());
    Row totals(op.heads);
    for (int back = 0; back < std::min(op.reach, position_ + 1); ++back) {
      const Row key = earlier_input(op.key, back);
      const Row value = earlier_input(op.value, back);
      Row weights(op.heads);
      for (size_t i = 0; i < out.size(); ++i)
        weights[i / size] += query[i] * (key[i] + op.distance_keys[back * out.size() + i]);
      for (double& weight : weights) weight = std::exp(soft_cap(weight, op.soft_cap));
      for (size_t i = 0; i < out.size(); ++i) out[i] += weights[i / size] * value[i];
      std::ranges::transform(totals, weights, totals.begin(), std::plus{});
    }
    for (size_t i = 0; i < out.size(); ++i) out[i] /= totals[i / size];
  }

  // `id` is one of the program's inputs.
  Row earlier_input(ValueId id, int back) const {
    const std::vector<float> numbers = input_row(program_, id, sequence_, position_ - back);
    return {numbers.begin(), numbers.end()};
  }

  // A case has one sequence.
  void apply(const MergeRows& op) {
    const Row& in = merged_[position_] = read(op.in);
    Row& out = values_[op.out] = {};
    for (int back = program_.value(op.out).width / static_cast<int>(in.size()) - 1; back >= 0; --back) {
      const Row& row = merged_[std::max(position_ - back, 0)];
      out.insert(out.end(), row.begin(), row.end());
    }
  }

  template <typename Other>
  static void apply(const Other& /*op*/) {
    fail(ErrorKind::unsupported, "the op {} has no reference to be checked against", Other::kName);
  }

  const Program& program_;
  std::vector<ValueId> inputs_;
  std::vector<Row> values_;
  std::vector<std::map<int, Row>> keys_;  // [cache][position]
  std::vector<std::map<int, Row>> cached_values_;
  std::vector<std::vector<Row>> states_;
  std::map<int, Row> merged_;  // By position.
  std::map<const Tensor*, std::vector<float>> decoded_;
  int position_ = 0;
  int sequence_ = 0;
  TokenId token_ = 0;
};

}  // namespace

Results<double> reference(const Case& test) {
  const std::vector<ValueId> outputs = entry_points(test.program).front().outputs;
  Interpreter interpreter(test.program);
  Results<double> results;
  for (int sequence = 0; sequence < std::ssize(test.lengths); ++sequence) {
    interpreter.start_sequence();
    // This first walk leaves every key in the cache, which serves one layer of bidirectional attention.
    for (int position = 0; runs_whole(test.program) && position < test.lengths[sequence]; ++position)
      interpreter.run(sequence, position);
    for (int position = 0; position < test.lengths[sequence]; ++position) {
      interpreter.run(sequence, position);
      for (const ValueId id : outputs) {
        const bool computed = test.program.value(id).rows == Rows::tokens || is_output(position);
        for (const double number : interpreter.read(id)) results[id].push_back(computed ? number : 0);
      }
    }
  }
  return results;
}

}  // namespace quire::harness
