#include "backend/cuda/gemm/library/library.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "backend/cuda/gemm/fp8/fp8.h"
#include "backend/cuda/gemm/stream/stream_shape.h"
#include "base/checked.h"
#include "base/log.h"
#include "runtime/sampling_math.h"

namespace quire::cuda::gemm {
namespace {

void check_library(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) fail(ErrorKind::internal, "{}: {}", what, cublasLtGetStatusString(status));
}

cudaDataType_t library_type(DType type) {
  if (type == DType::f8_e4m3) return CUDA_R_8F_E4M3;
  if (type == DType::f32) return CUDA_R_32F;
  return type == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

// The library is column-major, so it computes transpose(sums) = weights * transpose(in).
struct Descriptors {
  Descriptors(const LibraryShape& shape, const LibraryOperands& operands) {
    check_library(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), kWhat);
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
#if CUBLAS_VERSION >= 120900
    if (shape.scaled) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, operands.row_scales);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, operands.token_scales);
    }
#endif
    describe(weights, shape.operand_type, shape.columns, operands.sums.width, shape.columns);
    describe(in, shape.operand_type, shape.columns, operands.tokens, operands.in.stride);
    describe(sums, shape.sum_type, operands.sums.width, operands.tokens, operands.sums.stride);
  }

  template <typename T>
  void set(cublasLtMatmulDescAttributes_t attribute, const T& value) {
    check_library(cublasLtMatmulDescSetAttribute(&product, attribute, &value, sizeof(T)), kWhat);
  }

  static void describe(cublasLtMatrixLayoutOpaque_t& layout, DType type, int rows, int columns, int stride) {
    check_library(cublasLtMatrixLayoutInit(&layout, library_type(type), static_cast<uint64_t>(rows),
                                           static_cast<uint64_t>(columns), stride),
                  kWhat);
  }

  static constexpr const char* kWhat = "describing a product to cuBLASLt";
  cublasLtMatmulDescOpaque_t product{};
  cublasLtMatrixLayoutOpaque_t weights{};
  cublasLtMatrixLayoutOpaque_t in{};
  cublasLtMatrixLayoutOpaque_t sums{};
};

// Batch sizes that get their own algorithm: 16, 32, 48, 64, 96, 128, 192, 256, 320, 384 and so on.
int next_batch_limit(int tokens) {
  const auto power = static_cast<int>(std::bit_floor(static_cast<unsigned>(tokens)));
  return round_up(tokens + 1, std::max(16, power / (tokens < 256 ? 2 : 4)));
}

// Rows whose second half repeats the first times `echo`, with magnitudes spread over 2^-7 to 2.
std::vector<std::byte> echoed_rows(int rows, int columns, DType type, float echo) {
  std::vector<float> values(static_cast<size_t>(rows) * static_cast<size_t>(columns));
  uint64_t counter = echo < 0 ? 0 : values.size() << 8;
  for (auto row = values.begin(); row != values.end(); row += columns) {
    for (int column = 0; column < columns / 2; ++column) {
      const auto bits = static_cast<uint32_t>(mix_bits(++counter * kGoldenRatio));
      row[column] = float_from_bits((bits & 0x83FFFFFF) | 0x3C000000);
      row[column + columns / 2] = echo * row[column];
    }
  }
  std::vector<std::byte> bytes(values.size() * size_of(type));
  narrow(type, values.data(), values.size(), bytes.data());
  return bytes;
}

// FP8 rows whose runs of 128 columns differ in size, so that adding the runs' sums has something to round.
std::vector<std::byte> uneven_rows(int rows, int columns) {
  std::vector<std::byte> codes(static_cast<size_t>(rows) * static_cast<size_t>(columns));
  for (size_t i = 0; i < codes.size(); ++i) {
    const uint64_t bits = mix_bits((codes.size() + i) * kGoldenRatio);
    codes[i] = static_cast<std::byte>((bits & 0x9F) + i / 128 % 4 * 0x18);
  }
  return codes;
}

}  // namespace

// A small product whose exact sums are all zero. What a kernel gives is its rounding alone, so another order of
// summation changes nearly every output, even in 16 bits. FP8 runs would cancel exactly, so where Quire has an FP8
// kernel the sums are instead scaled to lie midway between two 16-bit numbers.
class Library::Trial {
 public:
  Trial(const Library& library, const LibraryShape& shape, const Queue& queue)
      : library_(library), shape_(shape), queue_(queue) {
    const bool own_fp8 = library.has_own_fp8(shape);
    const auto rows_of = [&](int rows, float echo) {
      return own_fp8 ? uneven_rows(rows, shape.columns) : echoed_rows(rows, shape.columns, shape.operand_type, echo);
    };
    const std::vector<std::byte> weights = rows_of(kRows, -1.0F);
    const std::vector<std::byte> in = rows_of(kTokens, 1.0F);
    const std::vector<float> ones(kRows, 1.0F);
    memory_ = allocate_device(kSumBytes + 3 * 256 + weights.size() + in.size() + kOverreadBytes);
    end_ = memory_.get() + kSumBytes;
    operands_.sums = {memory_.get(), kRows, kRows, shape.sum_type};
    operands_.row_scales = operands_.token_scales = static_cast<float*>(append(std::as_bytes(std::span(ones))));
    operands_.weights = append(weights);
    operands_.in = {append(in), shape.columns, shape.columns, shape.operand_type};
    operands_.tokens = kTokens;
    if (own_fp8) {
      aim_scales_at_ties();
    } else if (shape.operand_type == DType::f8_e4m3) {
      return;
    }
    expected_ = own_sums(shape.sum_type);
  }

  // The real product's dimensions, with addresses that are aligned as its own will be.
  LibraryOperands operands_for(int tokens) const {
    LibraryOperands operands = operands_;
    operands.sums.width = operands.sums.stride = shape_.rows;
    operands.tokens = tokens;
    return operands;
  }

  bool passes(const cublasLtMatmulAlgo_t& algorithm) {
    if (library_.run(shape_, operands_, algorithm, queue_) != CUBLAS_STATUS_SUCCESS) return false;
    const std::vector<std::byte> sums = take_sums(shape_.sum_type);
    if (expected_.empty()) expected_ = sums;
    return sums == expected_;
  }

 private:
  static constexpr int kRows = 32;
  static constexpr int kTokens = 16;
  static constexpr size_t kSumBytes = size_t{kRows} * kTokens * sizeof(float);
  static constexpr const char* kWhat = "checking cuBLASLt's order of summation";

  void* append(std::span<const std::byte> bytes) {
    std::byte* start = std::exchange(end_, end_ + round_up<size_t>(bytes.size(), 256));
    check(cudaMemcpyAsync(start, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, queue_.stream), kWhat);
    return start;
  }

  std::vector<std::byte> own_sums(DType type) const {
    const PackedMatrix matrix{
        .format = dense_format(shape_.operand_type),
        .data = static_cast<const std::byte*>(operands_.weights),
        .row_scales = operands_.row_scales,
        .tiles = kRows / kTileRows,
        .columns = shape_.columns,
        .tile_bytes = kTileRows * shape_.columns * static_cast<int>(size_of(shape_.operand_type))};
    const Product product{matrix, operands_.in, kTokens, {.out = {memory_.get(), kRows, kRows, type}}};
    if (shape_.operand_type == DType::f8_e4m3) {
      launch_fp8({queue_.stream}, product, operands_.token_scales, library_.capabilities_);
    } else {
      launch_stream({queue_.stream}, product, choose_stream_shape(matrix, kTokens, library_.capabilities_));
    }
    return take_sums(type);
  }

  // Each row gets one such sum, whose rounding shows the last bit of the sum and the order of the two scalings.
  void aim_scales_at_ties() {
    std::array<std::array<float, kRows>, kTokens> sums{};
    memcpy(sums.data(), own_sums(DType::f32).data(), sizeof sums);
    const float tie = shape_.sum_type == DType::f16 ? 2 - 0x1p-11F : 2 - 0x1p-8F;
    std::array<float, kTokens> of_tokens{};
    for (size_t token = 0; token < kTokens; ++token) of_tokens[token] = 1 / static_cast<float>(2 * token + 3);
    std::array<float, kRows> of_rows{};
    for (size_t row = 0; row < kRows; ++row) {
      const float sum = sums[row % kTokens][row];
      of_rows[row] = sum == 0 ? 1 : tie / (sum * of_tokens[row % kTokens]);
    }
    operands_.row_scales = static_cast<float*>(append(std::as_bytes(std::span(of_rows))));
    operands_.token_scales = static_cast<float*>(append(std::as_bytes(std::span(of_tokens))));
  }

  std::vector<std::byte> take_sums(DType type) const {
    std::vector<std::byte> sums(size_t{kRows} * kTokens * size_of(type));
    check(cudaMemcpyAsync(sums.data(), memory_.get(), sums.size(), cudaMemcpyDeviceToHost, queue_.stream), kWhat);
    check(cudaMemsetAsync(memory_.get(), 0xFF, sums.size(), queue_.stream), kWhat);
    check(cudaStreamSynchronize(queue_.stream), kWhat);
    return sums;
  }

  const Library& library_;
  LibraryShape shape_;
  Queue queue_;
  DeviceBytes memory_;
  std::byte* end_ = nullptr;
  LibraryOperands operands_;
  std::vector<std::byte> expected_;
};

Library::Library(const Capabilities& capabilities) : capabilities_(capabilities) {
  cublasLtHandle_t handle = nullptr;
  check_library(cublasLtCreate(&handle), "starting cuBLASLt");
  handle_.reset(handle);
}

bool Library::has_own_fp8(const LibraryShape& shape) const {
  return shape.scaled && has_fp8_kernel(shape.columns, capabilities_);
}

bool Library::sets_bits(const LibraryShape& shape) const {
  return shape.operand_type == DType::f8_e4m3 && !has_own_fp8(shape);
}

void Library::prepare(const LibraryShape& shape, int min_tokens, int max_tokens, const Queue& queue) {
  const bool leads = sets_bits(shape);
  Algorithms& chosen = algorithms_[shape];
  std::optional<Trial> trial;
  std::vector<int> unserved;
  for (int limit = min_tokens - 1; limit < max_tokens;) {
    limit = next_batch_limit(limit);
    if (chosen.contains(limit)) continue;
    // The smallest batch's algorithm sets the bits, so that they do not depend on the batch limits.
    if (leads && !chosen.empty() && !chosen.begin()->second) break;
    if (!trial) {
      trial.emplace(*this, shape, queue);
      if (leads && !chosen.empty()) trial->passes(chosen.begin()->second.value());
    }
    const std::vector<cublasLtMatmulAlgo_t> offered = candidates(shape, trial->operands_for(limit));
    const auto best = std::ranges::find_if(offered, [&](const auto& algorithm) { return trial->passes(algorithm); });
    chosen[limit] = best == offered.end() ? std::nullopt : std::optional(*best);
    if (best == offered.end()) unserved.push_back(limit);
  }
  if (unserved.empty()) return;
  log_warning(
      "cuBLASLt has no algorithm that keeps the order of summation for {} tokens by a {} matrix of {} x {}, so {}, "
      "which is slower",
      unserved.front(), name_of(shape.operand_type), shape.rows, shape.columns,
      serves(shape, unserved.front()) ? "it takes fewer at a time" : "Quire's own kernel takes them");
}

int Library::tokens_at_once(const LibraryShape& shape, int tokens) const {
  const Algorithms& chosen = algorithms_.at(shape);
  if (sets_bits(shape) && !chosen.begin()->second) return 0;
  auto entry = chosen.lower_bound(tokens);
  if (entry->second) return tokens;
  if (!sets_bits(shape)) return 0;
  while (!entry->second) --entry;
  return entry->first;
}

bool Library::serves(const LibraryShape& shape, int tokens) const { return tokens_at_once(shape, tokens) != 0; }

void Library::multiply(const LibraryShape& shape, LibraryOperands operands, const Queue& queue) const {
  const auto skip_rows = [](Matrix& matrix, int rows) {
    matrix.data = static_cast<std::byte*>(matrix.data) + size_of(matrix.type) * matrix.stride * rows;
  };
  for (int left = operands.tokens; left > 0; left -= operands.tokens) {
    operands.tokens = tokens_at_once(shape, left);
    const cublasLtMatmulAlgo_t& algorithm = algorithms_.at(shape).lower_bound(operands.tokens)->second.value();
    check_library(run(shape, operands, algorithm, queue), "multiplying with cuBLASLt");
    skip_rows(operands.in, operands.tokens);
    skip_rows(operands.sums, operands.tokens);
    if (operands.token_scales != nullptr) operands.token_scales += operands.tokens;
  }
}

std::vector<cublasLtMatmulAlgo_t> Library::candidates(const LibraryShape& shape,
                                                      const LibraryOperands& operands) const {
  constexpr const char* kWhat = "asking cuBLASLt for algorithms";
  cublasLtMatmulPreferenceOpaque_t preference{};  // It allows no workspace.
  check_library(cublasLtMatmulPreferenceInit(&preference), kWhat);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, uint32_t value) {
    check_library(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value), kWhat);
  };
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_NONE);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 16);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 16);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 16);

  Descriptors descriptors(shape, operands);
  std::array<cublasLtMatmulHeuristicResult_t, 8> results{};
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), &descriptors.product, &descriptors.weights, &descriptors.in, &descriptors.sums, &descriptors.sums,
      &preference, results.size(), results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check_library(status, kWhat);
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  for (const auto& result : std::span(results).first(static_cast<size_t>(count))) algorithms.push_back(result.algo);
  return algorithms;
}

cublasStatus_t Library::run(const LibraryShape& shape, const LibraryOperands& operands,
                            const cublasLtMatmulAlgo_t& algorithm, const Queue& queue) const {
  constexpr float kOne = 1;
  constexpr float kZero = 0;
  Descriptors descriptors(shape, operands);
  return cublasLtMatmul(handle_.get(), &descriptors.product, &kOne, operands.weights, &descriptors.weights,
                        operands.in.data, &descriptors.in, &kZero, operands.sums.data, &descriptors.sums,
                        operands.sums.data, &descriptors.sums, &algorithm, nullptr, 0, queue.stream);
}

bool library_applies_scales(const Capabilities& capabilities) {
  return CUBLAS_VERSION >= 120900 && capabilities.has_warpgroup_mma();
}

}  // namespace quire::cuda::gemm
