#pragma once

#include "checkpoint/config/config.h"
#include "program/builder.h"

namespace quire {

struct MambaOptions {
  int heads = 0;
  int head_size = 0;
  int groups = 0;  // The heads of a group share their keys and queries.
  int state_size = 0;
  int taps = 0;
  bool convolution_bias = true;
  bool bias = false;    // Of the projections.
  int norm_groups = 1;  // Of the norm before out_proj.
  float epsilon = 0;
};

// A Mamba-2 mixer, from in_proj to out_proj, within the config's `time_step_limit`.
Value mamba2(const Scope& scope, Value x, const Config& config, const MambaOptions& options);

}  // namespace quire
