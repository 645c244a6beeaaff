#pragma once

#include <vector>

#include "checkpoint/tensors/tensor.h"

// Parts of matrices, in the encoding of the whole and with exactly its numbers. Nothing is read until they are.
namespace quire {

// One matrix of these rows of `stack`, whose matrices lie one after another and share an encoding and a column order.
TensorPtr select_rows(const std::vector<TensorPtr>& stack, const std::vector<int>& rows);

// Whether the columns fall into `parts` equal runs, each with scales of its own and inputs that are neighbours.
bool splits_by_columns(const Tensor& tensor, int parts);

// The `index`th of those runs.
TensorPtr column_part(TensorPtr tensor, int index, int parts);

// Where a run of a matrix's rows lies in one of the checkpoint's.
struct StoredPiece {
  const Tensor* whole = nullptr;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
};

// Those of any matrix, in the order of its rows.
std::vector<StoredPiece> stored_pieces(const Tensor& tensor);

}  // namespace quire
