#pragma once

namespace quire {

// The patch of a tower that starts with `depth` convolutions of 3 x 3 and a stride of 2 over mel features. It has all
// that one token reads: for each of the first convolution's `times()` around it, the three frames under that. Then come
// flags, 1 for each time that is not padding. Whatever is padding is 0, and so is the last flag.
struct SoundPatch {
  static constexpr int kTaps = 3;
  static constexpr int kFlags = 8;

  int depth = 2;  // Or 3.
  int bands = 0;

  constexpr int times() const { return (1 << depth) - 1; }
  constexpr int feature(int time, int tap, int band) const { return (time * kTaps + tap) * bands + band; }
  constexpr int flag(int time) const { return times() * kTaps * bands + time; }
  constexpr int zero() const { return flag(kFlags - 1); }
  constexpr int width() const { return flag(kFlags); }
};

// Qwen3-ASR convolves each second of features on its own.
inline constexpr int kQwenChunkFrames = 100;
inline constexpr int kQwenChunkTokens = 13;

// Thirty seconds. Gemma 4's tower takes no more, and the Unified models' frames are as long.
inline constexpr int kGemmaSoundTokens = 750;

}  // namespace quire
