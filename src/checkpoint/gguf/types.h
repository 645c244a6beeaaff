#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "checkpoint/encodings/encoding.h"

namespace quire::gguf {

// One of the ways in which GGUF stores a row: as blocks of `block_bytes`, each holding `block_columns` numbers.
struct Type {
  uint32_t id;
  Encoding encoding;
  int block_bytes;
  // Unpacks one stored row into `row` of a shaped strip. Null for the dense types.
  void (*unpack_row)(const Type& type, const std::byte* stored, int64_t row, Strip& strip);
  int scales = 1;  // How many of the encoding's blocks one stored block holds.

  int block_columns() const { return encoding.block != 0 ? scales * encoding.block : 1; }
  int64_t row_bytes(int64_t columns) const { return columns / block_columns() * block_bytes; }
};

// Null for a type that Quire lacks.
const Type* find_type(uint32_t id);
const Type* find_type(std::string_view name);

std::string unsupported_type_name(uint32_t id);

}  // namespace quire::gguf
