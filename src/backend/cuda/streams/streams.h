#pragma once

#include "backend/cuda/forward_pass.h"
#include "backend/cuda/recurrent/recurrent.h"
#include "program/op_kinds.h"

// The kernels of program/ops/streams.h. An op's operands share one type, except for the fp32 weights of WeighStreams.
namespace quire::cuda {

inline constexpr int kMaxStreamWidth = 8192;  // A block holds one stream in registers.

// The projection of WeighStreams is summed in slices of so many columns of every stream, and then over the slices.
inline constexpr int kSliceColumns = 128;
inline constexpr int kSliceSums = 32;  // For each row and slice: the products, then the sum of squares, then room.

// Any run of a WriteStreams, a WeighStreams of what that wrote and a ReadStreams by those weights. However the three
// are divided between launches, they give the same bits.
struct StreamArguments {
  int streams = 0;
  int size = 0;    // Of one.
  Matrix current;  // What is written, weighed and read.

  Matrix earlier;  // Absent where nothing is written.
  Matrix added;
  Matrix earlier_weights;
  Matrix gates;

  const float* projection =
      nullptr;  // [kMaxStreamWeights][kMaxStreams][slices * kSliceColumns]; null: none is weighed.
  const float* scales = nullptr;
  const float* biases = nullptr;
  float norm_epsilon = 0;
  float epsilon = 0;
  int iterations = 0;
  float* sums = nullptr;  // [row][slice][kSliceSums]
  Matrix weights;

  const float* norm = nullptr;
  float read_epsilon = 0;
  Matrix read;  // Absent where nothing is read.

  constexpr int slices() const { return (size + kSliceColumns - 1) / kSliceColumns; }
};

void launch_streams(const ForwardPass& pass, const StreamArguments& arguments);

void launch_gate_streams(const ForwardPass& pass, const Matrix& in, const Matrix& gates, const Matrix& out);

void launch_match_streams(const ForwardPass& pass, const Matrix& keys, const Matrix& queries, const Matrix& value,
                          const Matrix& out);

struct ResidualArguments {
  float epsilon = 0;
  const float* query = nullptr;
  const float* norm = nullptr;
  int count = 0;
  Matrix sources[kMaxResiduals];
  Matrix out;
};

void launch_attend_residuals(const ForwardPass& pass, const ResidualArguments& arguments);

struct NgramTable {
  const std::byte* numbers = nullptr;  // In pinned host memory, in the output's type.
  int64_t rows = 0;
  int64_t length = 0;
};

// The state is the latest `longest` ids, newest first.
struct NgramArguments {
  StateLayout state;
  int separator = 0;
  int longest = 0;
  int64_t multipliers[kMaxNgram] = {};
  const NgramTable* tables = nullptr;  // On the device.
  int table_count = 0;
  Matrix out;
};

void launch_embed_ngrams(const ForwardPass& pass, const NgramArguments& arguments);

}  // namespace quire::cuda
