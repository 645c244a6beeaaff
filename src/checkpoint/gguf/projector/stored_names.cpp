#include "checkpoint/gguf/projector/stored_names.h"

#include <algorithm>

#include "checkpoint/gguf/matrices.h"

namespace quire::gguf {

bool take_prefix(std::string_view& name, std::span<const std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (!name.starts_with(prefix)) continue;
    name.remove_prefix(prefix.size());
    return true;
  }
  return false;
}

std::string_view take_part(std::string_view& name) {
  const std::string_view part = name.substr(0, name.find('.'));
  name.remove_prefix(std::min(part.size() + 1, name.size()));
  return part;
}

// Gemma 4 wraps each matrix in a module named "linear".
std::string respelled(std::string_view name, std::span<const Spelling> table) {
  for (const auto& [from, to] : table) {
    if (name == from) return std::string(to);
    if (!name.starts_with(from) || name[from.size()] != '.') continue;
    const std::string_view rest = name.substr(from.size());
    return std::string(to).append(rest == ".linear.weight" ? ".weight" : rest);
  }
  return {};
}

TensorPtr flat_matrix(const std::string& name, StoredTensor stored, int64_t rows, int64_t columns,
                      std::vector<int32_t> order) {
  stored.expect_count(rows * columns);
  if (stored.shape.back() != columns && !(stored.float_type() && stored.shape.front() == rows))
    stored.expect_shape({rows, columns});
  stored.shape = {rows, columns};
  return stored_matrix(name, stored, {.count = rows, .order = std::move(order)});
}

}  // namespace quire::gguf
