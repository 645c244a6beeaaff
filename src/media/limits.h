#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace quire {

// What one image, video or sound may be. docs/limits.md states each.
inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;  // Phones take photos of 108 million.
inline constexpr int kMaxImageSide = 32768;
inline constexpr int kMaxJpegScans = 100;  // Each is a pass over the image. Encoders write about ten.

inline constexpr int64_t kMaxFramePixels = int64_t{8192} * 4352;
inline constexpr int kMaxVideoSeconds = 3600;
inline constexpr int kMaxVideoFrames = 60 * kMaxVideoSeconds;
inline constexpr int kMaxSampledFrames = 768;
inline constexpr std::chrono::seconds kVideoDecodingTime{120};

inline constexpr int kMaxSoundSeconds = 2400;  // In a prompt.

// Of a file that is fetched or read. One inside a request is bounded by the body.
inline constexpr size_t kMaxMediumBytes = size_t{256} << 20;
inline constexpr size_t kMaxUrlBytes = 8192;
inline constexpr int kMaxRedirects = 5;
inline constexpr std::chrono::seconds kFetchStallTime{10};  // To connect, or with nothing coming.
inline constexpr std::chrono::seconds kFetchTime{60};       // For all of a request's media.

// For all of a request's media. It is checked before each is opened, and before each is decoded.
inline constexpr std::chrono::seconds kPreparingTime{180};

}  // namespace quire
