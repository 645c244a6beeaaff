#pragma once

#include <cublasLt.h>

#include <compare>
#include <map>
#include <optional>
#include <vector>

#include "backend/cuda/capabilities.h"
#include "backend/cuda/forward_pass.h"

namespace quire::cuda::gemm {

// What the choice of cuBLASLt's algorithm depends on, besides the number of tokens.
struct LibraryShape {
  int rows = 0;
  int columns = 0;
  DType operand_type = DType::f32;
  DType sum_type = DType::f32;
  bool scaled = false;  // Each sum is multiplied by a scale for its row and another for its token.

  auto operator<=>(const LibraryShape&) const = default;
};

struct LibraryOperands {
  const void* weights = nullptr;  // Row-major with no padding, on 256 bytes.
  Matrix in;                      // Rows start on 16 bytes, as do those of `sums`.
  Matrix sums;                    // Its width is how many of the weights' rows are used.
  int tokens = 0;
  const float* row_scales = nullptr;
  const float* token_scales = nullptr;
};

// cuBLASLt, kept to algorithms whose order of summation is known. NVIDIA does not promise any order, so each algorithm
// is tried first on a product that shows its order. It must equal Quire's own kernel bit for bit, or where there is
// none, the first algorithm chosen for its shape.
class Library {
 public:
  explicit Library(const Capabilities& capabilities);

  // Picks algorithms for a range of batch sizes, and logs it where some have none that passes.
  void prepare(const LibraryShape& shape, int min_tokens, int max_tokens, const Queue& queue);
  // Where it does not, Quire's own kernel must take the batch.
  bool serves(const LibraryShape& shape, int tokens) const;
  void multiply(const LibraryShape& shape, LibraryOperands operands, const Queue& queue) const;

 private:
  using Algorithms = std::map<int, std::optional<cublasLtMatmulAlgo_t>>;  // By the most tokens that each serves.
  class Trial;

  bool has_own_fp8(const LibraryShape& shape) const;
  // No kernel of Quire's gives the same.
  bool sets_bits(const LibraryShape& shape) const;
  // How many of a batch's tokens one call may take, if any.
  int tokens_at_once(const LibraryShape& shape, int tokens) const;
  std::vector<cublasLtMatmulAlgo_t> candidates(const LibraryShape& shape, const LibraryOperands& operands) const;
  cublasStatus_t run(const LibraryShape& shape, const LibraryOperands& operands, const cublasLtMatmulAlgo_t& algorithm,
                     const Queue& queue) const;

  Capabilities capabilities_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  std::map<LibraryShape, Algorithms> algorithms_;
};

// Whether LibraryShape::scaled is available.
bool library_applies_scales(const Capabilities& capabilities);

}  // namespace quire::cuda::gemm
