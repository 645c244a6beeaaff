#pragma once

#include <algorithm>

#include "base/error.h"
#include "program/program.h"
#include "runtime/kernels/sparse_math.h"

namespace quire {

inline Candidates candidates_of(const ChooseKeys& op, const Program& program, int max_length) {
  const Candidates candidates{program.cache(op.cache).stride, std::max(op.block, 1),
                              program.value(op.out).width / op.choices(), op.latest};
  if (max_length / candidates.stride > ChooseKeys::kMostEntries) {
    fail(ErrorKind::unsupported, "an indexer chooses among at most {} keys; lower --max-model-len from {}",
         ChooseKeys::kMostEntries, max_length);
  }
  return candidates;
}

inline KeyRule key_rule_of(const SparseAttention& op, const Program& program) {
  const bool windowed = op.window_cache >= 0;
  return {.windowed = windowed,
          .window = windowed ? program.cache(op.window_cache).retention : Retention{},
          .stride = op.cache >= 0 ? program.cache(op.cache).stride : 0,
          .count = op.chosen == kNoValue ? 0 : program.value(op.chosen).width / op.choices,
          .run = op.run,
          .tail = op.tail};
}

}  // namespace quire
