#pragma once

#include "backend/cuda/attention/cache.h"
#include "backend/cuda/recurrent/recurrent.h"
#include "runtime/group_pooling.h"

// Compress and RotateHeads. A layer has several that do not depend on each other, and for one token each takes less
// time than a launch, so one kernel runs them side by side.
namespace quire::cuda {

inline constexpr int kMaxEntrySize = 512;  // A block has a thread for each column, and a warp two chunks for each lane.

// A piece of state is a RunningMean for each column. The inputs may be of any type.
struct CompressArguments {
  StateLayout state;
  CacheLayout cache;  // Its `pages` are null where there is none, as in the next.
  EntrySpans spans;
  int size = 0;
  float epsilon = 0;
  int pairs = 0;
  float rotation_scale = 1;
  const float* frequencies = nullptr;
  const float* bias = nullptr;
  const float* norm = nullptr;
  Matrix values;
  Matrix gates;
  Matrix out;
};

struct RotateArguments {
  CacheLayout cache;
  int heads = 0;
  int size = 0;
  bool normalises = false;
  float direction = 1;  // -1 undoes.
  float epsilon = 0;
  const float* key_norm = nullptr;
  Matrix in;
  Matrix key;
  Matrix rotations;
  Matrix out;
};

// The ops have one row domain, and the rotated heads one type.
struct CompressorWork {
  static constexpr int kMostOfAKind = 2;
  int compressions = 0;
  int rotations = 0;
  CompressArguments compress[kMostOfAKind];
  RotateArguments rotate[kMostOfAKind];
};

void launch_compressor(const ForwardPass& pass, const CompressorWork& work);

}  // namespace quire::cuda
