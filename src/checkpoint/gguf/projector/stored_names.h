#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/tensors/store.h"

// Finding a tower's tensors in a projector's file.
namespace quire::gguf {

// transformers' name for a module, or for a tensor that is in none, and the file's.
using Spelling = std::pair<std::string_view, std::string_view>;

bool take_prefix(std::string_view& name, std::span<const std::string_view> prefixes);
// Takes what is before the first dot, and the dot.
std::string_view take_part(std::string_view& name);

// Empty if the table lacks it.
std::string respelled(std::string_view name, std::span<const Spelling> table);

// Of a tensor with any number of axes.
TensorPtr flat_matrix(const std::string& name, StoredTensor stored, int64_t rows, int64_t columns,
                      std::vector<int32_t> order = {});

}  // namespace quire::gguf
