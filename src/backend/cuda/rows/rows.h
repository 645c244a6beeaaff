#pragma once

#include "backend/cuda/forward_pass.h"
#include "program/op_kinds.h"

// Kernels that treat each row by itself. An op's operands share one type.
namespace quire::cuda {

// `columns` is padded to a multiple of 8 with valid ones.
void launch_shuffle(const ForwardPass& pass, const int32_t* columns, const Matrix& left, const Matrix& right,
                    const Matrix& out);

void launch_gather(const ForwardPass& pass, const Matrix& in, const Matrix& out);

void launch_select_outputs(const ForwardPass& pass, const Matrix& in, const Matrix& out);

void launch_merge_rows(const ForwardPass& pass, const Matrix& in, const Matrix& out);

void launch_feed(const ForwardPass& pass, FedView feed, int first_column, bool adds, const Matrix& in,
                 const Matrix& out);

// `axes` may be null.
void launch_rotations(const ForwardPass& pass, const float* frequencies, const int32_t* axes, float scale,
                      const Matrix& out);

void launch_sparse_mixer(const ForwardPass& pass, float margin, const Matrix& logits, const Matrix& out);

inline constexpr int kMaxNormWidth = 16384;  // A block holds its group in registers.
inline constexpr int kNormChunks = 2;        // Of 8 columns, for each thread.
inline constexpr int kNormTeam = 8;          // The lanes that share a group, if it is as narrow as a head.
inline constexpr int kMaxNarrowNorm = kNormTeam * kNormChunks * 8;

// For a wider group: whole warps.
constexpr int norm_threads(int width) { return ((width - 1) / (32 * kNormChunks * 8) + 1) * 32; }

struct NormArguments {
  bool centres = false;
  float epsilon = 0;
  int groups = 1;
  int width = 0;  // Of a group.
  const float* weight = nullptr;
  const float* bias = nullptr;
  Matrix in;
  Matrix addend;
  Matrix sum;
  Matrix out;
};

void launch_norm(const ForwardPass& pass, const NormArguments& arguments);

inline constexpr int kMaxExperts = 2048;  // A block holds a few words for each in shared memory.

// As in Route.
struct RouteArguments {
  Scoring scoring = Scoring::softmax;
  const float* bias = nullptr;
  int groups = 1;
  int kept_groups = 1;
  int group_leaders = 1;
  bool normalise = false;
  float scale = 1;
  const float* expert_scales = nullptr;
  const float* by_token = nullptr;
  Matrix logits;
  Matrix out;
};

void launch_route(const ForwardPass& pass, const RouteArguments& arguments);

}  // namespace quire::cuda
