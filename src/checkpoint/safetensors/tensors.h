#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/tensors/store.h"

// Reading matrices out of stored tensors whose shapes have been checked.
namespace quire::safetensors {

// A "word" is 32 bits, with its first number in the lowest ones. Numbers of three bits run on into the next word.
enum class Packing {
  rows,             // [rows][columns], packed along the columns
  signed_rows,      // The same, in two's-complement bytes
  words_by_column,  // [columns / per word][rows] words, packed along the columns: GPTQ's codes
  words_by_row,     // [rows / per word][columns] words, packed along the rows: compressed-tensors' zero points
  columns,          // [columns][rows], packed along the rows: GPTQ's zero points, and some stacked FP8
  awq_columns,      // The same, with each word holding rows 0, 2, 4, 6, 1, 3, 5, 7
};

struct Integers {
  StoredTensor stored;
  Packing packing = Packing::rows;
};

struct QuantizedParts {
  Integers codes;  // Or FP8 elements.

  StoredTensor scales;
  DType scale_type = DType::f32;
  // The scale of a row and group is number `row / scale_rows * scale_row_stride + group * scale_group_stride`.
  int64_t scale_row_stride = 0;
  int64_t scale_group_stride = 0;
  int64_t group = 0;  // Columns that share a stored scale and zero point.

  std::optional<Integers> zero_points;  // One for each row and group, or one for all.
  int zero_offset = 0;

  float tensor_scale = 1.0F;  // NVFP4's second scale.
  bool tensor_scale_divides = false;

  std::vector<int32_t> column_order;
};

TensorPtr dense_tensor(const std::string& name, const StoredTensor& stored, DType type, bool transposed);

TensorPtr quantized_tensor(const std::string& name, int64_t rows, int64_t columns, const Encoding& encoding,
                           QuantizedParts parts);

}  // namespace quire::safetensors
