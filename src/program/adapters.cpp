#include "program/adapters.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "checkpoint/tensors/names.h"
#include "program/parallel/shard_tensors.h"

namespace quire {
namespace {

std::string module_name(const Tensor& weight) { return module_of(stored_pieces(weight).front().whole->name()); }

bool is_adaptable(const Op& op) {
  const auto* linear = std::get_if<Linear>(&op);
  return linear != nullptr && std::ranges::any_of(linear->weights, [](const TensorPtr& weight) {
           const std::string module = module_name(*weight);
           return is_in_layer(module) && !is_router(module);
         });
}

// Neighbouring runs of one module's rows are one site, but for the halves of a gated product.
std::vector<AdapterSite> sites_of(const Linear& linear) {
  std::vector<AdapterSite> sites;
  auto bias = linear.bias.begin();
  for (const TensorPtr& weight : linear.weights) {
    for (bool is_first = true; const StoredPiece& piece : stored_pieces(*weight)) {
      std::string module = module_of(piece.whole->name());
      if (sites.empty() || (linear.gated && is_first) || sites.back().module != module) {
        sites.push_back({.module = std::move(module),
                         .module_rows = static_cast<int>(piece.whole->rows()),
                         .columns = static_cast<int>(piece.whole->columns()),
                         .first_column = static_cast<int>(piece.first_column),
                         .own_columns = static_cast<int>(weight->columns()),
                         .matrix = TensorPtr(weight, piece.whole)});
      }
      is_first = false;
      AdapterSite& site = sites.back();
      site.rows.resize(site.rows.size() + static_cast<size_t>(piece.rows));
      std::iota(site.rows.end() - piece.rows, site.rows.end(), static_cast<int32_t>(piece.first_row));
      if (linear.bias.empty()) continue;
      site.bias.insert(site.bias.end(), bias, bias + piece.rows);
      bias += piece.rows;
    }
  }
  for (AdapterSite& site : sites) {
    const bool ascends = std::ranges::adjacent_find(site.rows, std::greater_equal{}) == site.rows.end();
    if (site.width() == site.module_rows && ascends) site.rows = {};
  }
  return sites;
}

// Gives `linear` a new output, and makes its parts targets of `adapt`.
void add_targets(Program& program, Linear& linear, Adapt& adapt) {
  const ValueInfo old = program.value(linear.out);
  const int width = linear.gated ? 2 * old.width : old.width;
  linear.out = program.add_value({.width = width, .type = old.type, .rows = old.rows});
  for (int column = 0; AdapterSite & site : sites_of(linear)) {
    const ValueId base = program.add_value(
        {.width = site.width(), .type = old.type, .rows = old.rows, .parent = linear.out, .first_column = column});
    column += site.width();
    adapt.targets.push_back({static_cast<int>(program.adapters.sites.size()), base});
    program.adapters.sites.push_back(std::move(site));
  }
  linear.activation = Activation::none;
  linear.gated = false;
}

// Projections that stayed apart for their encodings stay neighbours, so that a backend can still run them side by side.
bool can_share_adapt(const Program& program, const Linear& first, const Op& op) {
  if (!is_adaptable(op)) return false;
  const auto& next = std::get<Linear>(op);
  const auto is_plain = [](const Linear& linear) { return !linear.gated && linear.activation == Activation::none; };
  return is_plain(first) && is_plain(next) && next.in == first.in &&
         program.value(next.out).type == program.value(first.out).type;
}

// With several projections, their old outputs become views of the Adapt's.
Adapt adapt_together(Program& program, std::span<Op> linears) {
  const auto& first = std::get<Linear>(linears.front());
  Adapt adapt{.activation = first.activation, .gated = first.gated, .in = first.in, .out = first.out};
  if (linears.size() > 1) {
    adapt.out = program.add_value({.type = program.value(first.out).type, .rows = program.value(first.out).rows});
    int& width = program.values.back().width;
    for (const Op& op : linears) {
      ValueInfo& part = program.values[static_cast<size_t>(std::get<Linear>(op).out)];
      part.parent = adapt.out;
      part.first_column = width;
      width += part.width;
    }
  }
  for (Op& op : linears) add_targets(program, std::get<Linear>(op), adapt);
  return adapt;
}

// A rank's table is a run of the module's rows, filled up with others that no token names.
bool embeds_tokens(const Op& op) {
  const auto* embed = std::get_if<Embed>(&op);
  if (embed == nullptr || embed->index != EmbedIndex::token || is_in_layer(module_name(*embed->table))) return false;
  const StoredPiece piece = stored_pieces(*embed->table).front();
  return piece.first_row == embed->first_row % piece.whole->rows();
}

Adapt adapt_table(Program& program, Embed& embed) {
  const Tensor* whole = stored_pieces(*embed.table).front().whole;
  const int64_t first = std::min<int64_t>(embed.first_row, whole->rows());
  Adapt adapt{.out = embed.out};
  const ValueInfo old = program.value(embed.out);
  embed.out = program.add_value({.width = old.width, .type = old.type, .rows = old.rows});
  adapt.targets.push_back({static_cast<int>(program.adapters.sites.size()), embed.out});
  program.adapters.sites.push_back(
      {.module = module_of(whole->name()),
       .module_rows = static_cast<int>(whole->columns()),
       .columns = static_cast<int>(whole->rows()),
       .first_column = static_cast<int>(first),
       .own_columns = static_cast<int>(std::min(embed.table->rows(), whole->rows() - first)),
       .is_table = true,
       .matrix = TensorPtr(embed.table, whole)});
  return adapt;
}

// The last projection, unless that is a layer's.
const Op* find_head(const Program& program) {
  const auto last = std::find_if(program.ops.rbegin(), program.ops.rend(),
                                 [](const Op& op) { return std::holds_alternative<Linear>(op); });
  if (last == program.ops.rend() || is_in_layer(module_name(*std::get<Linear>(*last).weights.front()))) return nullptr;
  return &*last;
}

}  // namespace

// A layer's modules have its number in their names, and heads do not.
bool is_in_layer(const std::string& module) {
  const auto starts_number = [](char before, char digit) { return before == '.' && digit >= '0' && digit <= '9'; };
  return std::ranges::adjacent_find(module, starts_number) != module.end();
}

void take_adapters(Program& program, int slots, int max_rank) {
  program.adapters = {.slots = slots, .max_rank = max_rank, .type = program.dtype};
  std::vector<Op> ops;
  for (auto first = program.ops.begin(); first != program.ops.end();) {
    if (!is_adaptable(*first)) {
      ops.push_back(std::move(*first++));
      continue;
    }
    const auto end = std::find_if_not(first + 1, program.ops.end(), [&](const Op& op) {
      return can_share_adapt(program, std::get<Linear>(*first), op);
    });
    Adapt adapt = adapt_together(program, {first, end});
    std::move(first, end, std::back_inserter(ops));
    ops.emplace_back(std::move(adapt));
    first = end;
  }
  program.ops = std::move(ops);
  program.adapters.slot_bytes = slot_bytes_of(program.adapters);
}

void adapt_ends(Program& program, Task task) {
  AdapterSpace& space = program.adapters;
  const size_t layer_sites = space.sites.size();
  const Op* head = task == Task::generate ? find_head(program) : nullptr;
  std::set<std::string> tables;
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    std::optional<Adapt> adapt;
    if (embeds_tokens(op)) {
      adapt = adapt_table(program, std::get<Embed>(op));
      tables.insert(space.sites.back().module);
    } else if (&op == head) {
      adapt = adapt_together(program, {&op, 1});
      // A tied head has the embedding's matrix, but an adapter of its own.
      if (tables.contains(space.sites.back().module)) space.sites.back().module = "lm_head";
    }
    ops.push_back(std::move(op));
    if (adapt) ops.emplace_back(std::move(*adapt));
  }
  program.ops = std::move(ops);
  space.end_sites = static_cast<int>(space.sites.size() - layer_sites);
  space.slot_bytes = slot_bytes_of(space);
}

}  // namespace quire
