#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/tensors/store.h"

namespace quire::gguf {

// Which of a stored matrix's rows to take.
struct Rows {
  int64_t first = 0;
  int64_t count = 0;
  std::vector<int32_t> order;  // If not empty, row i is stored row first + order[i].
  float scale = 1;             // From take_matrix_scale().
};

// An NVFP4 matrix X.weight is multiplied by X.scale, where the file has that, and a stack's `item` by its own number
// there. It is 1 for any other.
float take_matrix_scale(TensorStore& store, const std::string& stored_name, std::optional<int64_t> item = {});
bool is_matrix_scale(const TensorStore& store, const std::string& stored_name);

// `stored` has been checked to be a matrix that holds those rows.
TensorPtr stored_matrix(const std::string& name, const StoredTensor& stored, Rows rows,
                        std::vector<int32_t> column_order = {});

// MLA's kv_b_proj, decoded, from its two halves: `keys` is [heads][rank][key size], and `values` is
// [heads][value size][rank].
TensorPtr join_expansions(const StoredTensor& keys, const StoredTensor& values);

}  // namespace quire::gguf
