#include "verify/harness/cases/adapter_cases.h"

#include <algorithm>
#include <cmath>

#include "program/adapters.h"

namespace quire::harness {
namespace {

constexpr int kMaxRank = 40;

std::vector<float> stored_numbers(DType type, int seed, int count, float spread) {
  std::vector<float> numbers = random_numbers(static_cast<uint64_t>(seed), count, spread);
  std::vector<std::byte> stored(numbers.size() * size_of(type));
  narrow(type, numbers.data(), numbers.size(), stored.data());
  widen(type, stored.data(), numbers.size(), numbers.data());
  return numbers;
}

LowRank made_up(const AdapterSpace& space, int slot, int site) {
  constexpr int kRanks[] = {16, 3, kMaxRank, 0, 17};
  const AdapterSite& place = space.sites[site];
  const int rank = kRanks[(slot + 2 * site) % std::ssize(kRanks)];
  const int seed = 2 * (site * kAdapterSlots + slot);
  const float spread = place.is_table ? 0.25F : 1 / std::sqrt(static_cast<float>(place.columns));
  const bool is_dora = slot == 1 && rank > 0;
  return {rank, 0.3F * static_cast<float>(1 + slot), stored_numbers(space.type, seed, rank * place.columns, spread),
          stored_numbers(space.type, seed + 1, rank * place.module_rows, 1),
          random_numbers(~static_cast<uint64_t>(seed), is_dora ? place.module_rows : 0, 0.5F, 1)};
}

struct Shape {
  std::string name;
  int columns = 0;
  std::vector<int> widths;
  Activation activation = Activation::none;
  bool gated = false;
  Rows rows = Rows::tokens;
  int first_column = 0;  // Of the input, in a wider value and in the module.
  enum Kind : uint8_t { layer, head, table } kind = layer;
};

Case lone_case(Precision precision, const Shape& shape) {
  Program program{.dtype = precision.dtype};
  DType type = shape.kind == Shape::head ? DType::f32 : precision.activations;
  const auto value = [&](int width, ValueId parent = kNoValue, int first_column = 0) {
    return program.add_value({width, type, shape.rows, parent, first_column});
  };
  AdapterSpace& space = program.adapters = {.slots = kAdapterSlots, .max_rank = kMaxRank, .type = precision.dtype};
  int total = 0;
  for (const int width : shape.widths) total += width;
  const ValueId bases = value(total);
  Adapt op{.activation = shape.activation, .gated = shape.gated, .out = value(shape.gated ? total / 2 : total)};
  for (int column = 0; const int width : shape.widths) {
    op.targets.push_back({static_cast<int>(space.sites.size()), value(width, bases, column)});
    space.sites.push_back({.module_rows = width,
                           .columns = shape.first_column + shape.columns,
                           .first_column = shape.first_column,
                           .own_columns = shape.columns,
                           .is_table = shape.kind == Shape::table,
                           .bias = random_numbers(static_cast<uint64_t>(column), column == 0 ? width : 0)});
    column += width;
  }
  type = precision.activations;
  if (shape.kind != Shape::table) {
    op.in = value(shape.columns, value(shape.first_column + shape.columns), shape.first_column);
  }
  space.slot_bytes = slot_bytes_of(space);
  program.ops.emplace_back(std::move(op));
  const double tolerance = precision.activations == DType::f32 ? 1e-5 : 1e-2;
  return {"adapt " + shape.name, std::move(program), {19, 3, 9, 10, 1, 2}, tolerance};
}

}  // namespace

std::vector<Case> adapter_cases(Precision precision) {
  const Shape shapes[] = {
      {"three targets", 256, {320, 64, 64}},
      {"ragged", 77, {5, 70, 131, 9, 16}, Activation::none, false, Rows::tokens, 3},
      {"long rows", 2304 + 40, {72}},
      {"gated", 96, {200, 200}, Activation::silu, true},
      {"ragged and gated", 40, {67, 67}, Activation::gelu_tanh, true},
      {"activated outputs", 64, {136}, Activation::gelu_tanh, false, Rows::outputs},
      {"head", 64, {331}, Activation::none, false, Rows::outputs, 0, Shape::head},
      {"embedding", kVocabulary, {200}, Activation::none, false, Rows::tokens, 0, Shape::table},
      {"part of an embedding",
       kVocabulary / 2,
       {77},
       Activation::none,
       false,
       Rows::tokens,
       kVocabulary / 4,
       Shape::table},
  };
  std::vector<Case> cases;
  for (const Shape& shape : shapes) cases.push_back(lone_case(precision, shape));
  return cases;
}

std::vector<AdapterLoad> adapter_loads(const AdapterSpace& space) {
  std::vector<AdapterLoad> loads;
  for (int slot = 0; slot < space.slots; ++slot) {
    AdapterImage image(space);
    for (int site = 0; site < std::ssize(space.sites); ++site) image.add(site, made_up(space, slot, site));
    loads.push_back({slot, std::make_shared<const std::vector<std::byte>>(image.finish())});
  }
  return loads;
}

void add_adapter(const AdapterSpace& space, int slot, int site, TokenId token, std::vector<double> in,
                 std::vector<double>& y) {
  if (slot < 0) return;
  const AdapterSite& place = space.sites[site];
  for (int i = 0; place.is_table && i < place.inputs(); ++i) in.push_back(place.first_column + i == token ? 1 : 0);
  const LowRank matrices = made_up(space, slot, site);
  const auto rank = static_cast<size_t>(matrices.rank);
  for (size_t r = 0; r < rank; ++r) {
    double low = 0;
    for (size_t i = 0; i < in.size(); ++i) low += matrices.a[r * place.columns + place.first_column + i] * in[i];
    for (size_t i = 0; i < y.size(); ++i) y[i] += matrices.scale * low * matrices.b[i * rank + r];
  }
  for (size_t i = 0; i < matrices.gains.size(); ++i) {
    const double bias = place.bias.empty() ? 0 : place.bias[i];
    y[i] = (y[i] - bias) * matrices.gains[i] + bias;
  }
}

}  // namespace quire::harness
