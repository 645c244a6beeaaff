#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

// A weight matrix as the kernels read it. Rows are interleaved in panels, so that a vector's lanes are different
// outputs and no sum ever crosses lanes. Tier code includes this file, so it holds plain data alone.
namespace quire::cpu::gemm {

// Columns are padded with zeros to whole spans. A span's activations share one scale.
inline constexpr int kSpan = 32;
// A quad is four consecutive columns of byte-sized codes: one 32-bit lane.
inline constexpr int kSpanQuads = kSpan / 4;

inline constexpr int kFullLevel = 127;

enum class Codes : uint8_t {
  elements,      // Dense or FP8 numbers.
  sliced,        // Integers, as one or two bit planes; see kLowBits.
  scalar_table,  // Sliced 4-bit indices of `Format::table`.
  vector_table,  // Bit fields that index `Format::grid`, with signs or shifts in their own planes.
};

// A span of sliced codes is `bits` words a row: first a plane of the low bits, then one of the rest. In a plane of
// width w, quad q is in word q % w, from bit w * (q / w) of each byte.
//
// Six bits decode in fewer steps another way: word w has quad w in its low bits, and above them bits 2 * (w % 3) and up
// of quad 6 + w / 3.
template <int Bits>
inline constexpr int kLowBits = Bits == 8 ? 8 : (Bits >= 4 ? 4 : 2);

// The fields of a Format that has half-precision scales, and no zero points, row scales or factor.
struct Scaling {
  int group;
  int block_groups;
  bool has_minimum;
  int subscale_bits;
  int subscale_step;
  int subscale_base;

  bool operator==(const Scaling&) const = default;
};

// Those of Q8_0 and its kin, of Q4_K and Q5_K, and of Q6_K. Each has a decoder of its own.
inline constexpr Scaling kCommonScalings[] = {
    {32, 1, false, 0, 1, 0}, {32, 8, true, 6, 1, 0}, {16, 16, false, 8, 1, -128}};

// What the kernels need of an Encoding. The names that the two share mean the same.
struct Format {
  Codes codes;
  DType element;
  int code_bits;
  int columns;
  int spans;

  int group;         // Columns that share a multiplier: 16 or 32.
  int block_groups;  // Groups that share a scale.
  bool has_scales;
  bool has_panel_scales;  // One fp32 scale serves a whole panel's block.
  DType scale_type;
  bool has_minimum;
  bool has_row_scale;
  bool has_zero_points;
  float factor;
  int subscale_bits;
  int subscale_step;
  int subscale_base;
  int common_scaling;  // An index of kCommonScalings, or their number.

  // Decoders give unsigned bytes, of which `zero` or the zero point means 0. Integer products are of byte - centre,
  // whose magnitude is at most `magnitude`; with `has_offset`, the difference is made up in floating point.
  int zero;
  int centre;
  int magnitude;
  bool has_offset;
  int max_level;  // Of an int8 activation. Below kFullLevel, one can be added to any code within a byte.

  uint8_t table[16];
  const int8_t* grid;
  int vector;
  int sign_bits;
  int shift_group;
};

// One kind of field. Each row is a little-endian stream of 32-bit words, stored as [panel][word][row of the panel].
struct Plane {
  uint32_t* words;
  size_t panel_words;
};

struct Packed {
  Format format;
  Plane codes;
  Plane signs;
  Plane shifts;
  Plane scales;  // With panel scales, [panel][block].
  Plane minimums;
  Plane zero_points;  // code_bits + 1 wide.
  Plane subscales;    // A subminimum follows its subscale.
  Plane row_scales;
};

// Where a panel's rows belong in the output. A panel never holds rows of two weights, so it may be short or empty.
struct Placement {
  int32_t first_output;
  int32_t rows;
};

}  // namespace quire::cpu::gemm
