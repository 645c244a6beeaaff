#pragma once

#include <functional>
#include <vector>

#include "models/towers/blocks.h"

// What towers for sound are written with.
namespace quire {

// Makes it a tower for sound, with frames of up to `tokens`. A patch's position on the first axis is its place in its
// frame, counted again after every `period`.
void take_sound(Tower& tower, int tokens, int period = INT32_MAX);

// For each position, the sines and then the cosines of its multiples of frequencies from 1 down to 1 / 10,000.
std::vector<float> sinusoids(int positions, int width);

// Two or three convolutions of 3 x 3 and a stride of 2, over fed rows as in SoundPatch.
struct Subsampling {
  struct Layer {
    Scope scope;
    int channels = 0;
  };

  int bands = 0;
  std::vector<Layer> layers;
  bool has_bias = false;
  bool is_time_first = false;  // A kernel is stored as [time][band], and otherwise as [band][time].
  // What follows a convolution. `x` has its channels at each of `places`. In the first layer zeros must stay zeros.
  std::function<Value(int layer, Value x, int places)> finish;
};

// Gives [band][channel].
Value subsample(Builder& builder, const Subsampling& stem);

}  // namespace quire
