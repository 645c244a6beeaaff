#pragma once

#include <map>
#include <vector>

#include "program/program.h"

// What sparse_ops.h says that its ops compute, for the token at `position`.
namespace quire::harness {

// A cache's rows, each under the last position of its entry.
using CachedRows = std::map<int, std::vector<double>>;

struct SparseToken {
  const Program& program;
  const std::vector<CachedRows>& keys;  // For each cache.
  const std::vector<CachedRows>& values;
  int position = 0;
};

// An operand that the op lacks is empty.
std::vector<double> reference_choice(const ChooseKeys& op, const SparseToken& token, const std::vector<double>& query,
                                     const std::vector<double>& weights);
std::vector<double> reference_attention(const SparseAttention& op, const SparseToken& token,
                                        const std::vector<double>& query, const std::vector<double>& chosen);

}  // namespace quire::harness
