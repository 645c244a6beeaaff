#pragma once

#include "verify/harness/cases/cases.h"

namespace quire::harness {

struct ChoiceShape {
  int heads = 0;
  int size = 0;
  int count = 0;
  int stride = 1;
  int block = 0;
  int latest = 0;
  bool weighted = true;
};

// ChooseKeys on small whole numbers, so that every backend's scores are exact and many of them tie.
Case choice_case(Precision precision, DType cache_type, const ChoiceShape& shape, std::vector<int> lengths);

// ChooseKeys and SparseAttention. With `real_sizes`, some have the heads of published models.
std::vector<Case> sparse_cases(Precision precision, DType cache_type, bool real_sizes);

}  // namespace quire::harness
