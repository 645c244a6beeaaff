#pragma once

#include "backend/cuda/gemm/launchers.h"
#include "backend/cuda/rows/rows.h"

// The inputs of an FP8 product. Each kernel rounds its rows to 16 bits first, so all give the same codes.
namespace quire::cuda::gemm {

// Row t is codes[t] * scales[t], where the scale maps e4m3's greatest magnitude to the row's. The width is a multiple
// of 16.
struct QuantisedRows {
  Matrix codes;
  float* scales = nullptr;
};

void launch_quantise(const Queue& queue, const Matrix& from, int tokens, const QuantisedRows& to);

// The norm has one group, wider than kMaxNarrowNorm. Its output may be absent.
void launch_norm_and_quantise(const Queue& queue, const NormArguments& norm, int tokens, const QuantisedRows& to);

inline constexpr int kMaxGatedQuantiseWidth = 32768;  // A block holds its row in registers.

// In place of launch_epilogue() for all of a gated product's 16-bit sums. The epilogue's output is not written.
void launch_gate_and_quantise(const Queue& queue, const Matrix& sums, int tokens, const Epilogue& epilogue,
                              const QuantisedRows& to);

}  // namespace quire::cuda::gemm
