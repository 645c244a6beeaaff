#pragma once

#include "backend/cuda/forward_pass.h"
#include "backend/cuda/gemm/formats/format.h"
#include "backend/cuda/rows/rows.h"
#include "program/op_kinds.h"

// Products with a stack of matrices of one shape. Each token has some slots, and the pair of token t and slot s, which
// is numbered t * slots + s, is multiplied by one of the matrices. Pairs that share a matrix are taken in groups.
// A pair's result does not depend on its group, nor on the group's size.
namespace quire::cuda::grouped {

// Pair (t, s) has `rows.width` numbers, from column s * step of row t.
struct PairRows {
  Matrix rows;
  int step = 0;
};

struct Group {
  int32_t matrix = 0;
  int32_t first = 0;  // An index into Grouping::pairs if there are any, and else the first pair.
  int32_t count = 0;
};

// Without routes, slot s has matrix s. With routes and one token, each pair is a group. Otherwise see launch_sort().
struct Grouping {
  int tokens = 0;
  int slots = 0;
  int matrices = 0;
  int group_size = 0;  // The most pairs in a group.
  Matrix routes;
  Group* groups = nullptr;
  int32_t* pairs = nullptr;
  int first_expert = 0;         // That of matrix 0. A pair that is routed to another rank's expert is in no group.
  int32_t* counters = nullptr;  // kCounters of them, with which a product's blocks share out sorted groups.

  static constexpr int kCounters = 2;

  constexpr bool is_sorted() const { return routes.data != nullptr && tokens > 1; }

  // Those that are not needed are empty.
  constexpr int group_bound() const {
    if (!is_sorted()) return slots * gemm::divide_up(tokens, group_size);
    const int count = tokens * slots;
    return count / group_size + (count < matrices ? count : matrices);
  }
};

struct Product {
  gemm::PackedMatrix weights;   // The whole stack, where `tiles` is one matrix's.
  const float* bias = nullptr;  // In stored order.
  Grouping grouping;
  PairRows in;
  PairRows out;
  bool weighs = false;  // The sums are multiplied by the pair's routing weight, before the bias is added.
  bool gated = false;
  Activation activation = Activation::none;  // As in Experts, so relu_squared or none unless it is gated.
  GateLimit limit;
};

// Fills `groups` and `pairs`, in order of matrix and then of pair, and clears `counters`. It needs routes.
void launch_sort(const Queue& queue, const Grouping& grouping);

// to(pair)[j] = from(pair)[orders[the pair's matrix][j]], or from(pair)[j] if `orders` is null.
void launch_gather(const Queue& queue, const Grouping& grouping, const PairRows& from, const int32_t* orders,
                   const PairRows& to);

// out[t] = the sum in slot order of t's pairs, each times its routing weight if `weighs`.
void launch_sum(const Queue& queue, const Grouping& grouping, const PairRows& from, bool weighs, const Matrix& out);

inline constexpr int kMaxSumNormWidth = 8192;

// What follows the experts' sum. The norm has one group of 16-bit numbers. Its addend is that sum, or, where there is
// a shared expert, `routed` + `shared`.
struct SumAndNorm {
  NormArguments norm;
  Matrix routed;
  Matrix shared;
};

void launch_sum_and_norm(const Queue& queue, const Grouping& grouping, const PairRows& from, bool weighs,
                         const SumAndNorm& after);

inline constexpr int kPlainGroupSize = 8;

// fp32 FMAs over exactly decoded weights.
void launch_plain(const Queue& queue, const Product& product);

// The sizes of group that there are tensor-core kernels for.
inline constexpr int kSmallGroup = 8;
inline constexpr int kMediumGroup = 32;
inline constexpr int kLargeGroup = 128;
inline constexpr int kLargeQuantisedGroup = 64;

// Each output is one chain of mma.m16n8k16 over ascending columns. Every pair's input and output starts on 16 bytes,
// and its output is written to the next multiple of 8 columns. Dense weights take groups of any of the sizes, and
// quantised ones of any but the largest.
void launch_dense(const Queue& queue, const Product& product);
void launch_quantised(const Queue& queue, const Product& product);

// Hopper's kernel has sizes of group of its own. It asks the same of the pairs as those two, and gives the same bits.
inline constexpr int kSmallWarpgroupGroup = 16;
inline constexpr int kMediumWarpgroupGroup = 64;
inline constexpr int kLargeWarpgroupGroup = 192;

struct WarpgroupLaunch {
  int multiprocessors = 0;
  int counter = 0;  // Which of the grouping's it uses. Each serves one product.
  // The grouping has no routes, or the kernel just before is launch_warpgroups() with the same one. So weights can be
  // fetched while that kernel runs.
  bool follows = false;
};

bool has_warpgroup_kernel(const Product& product);
void launch_warpgroups(const Queue& queue, const Product& product, const WarpgroupLaunch& how);

}  // namespace quire::cuda::grouped
