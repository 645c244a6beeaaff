#pragma once

#include <cstdint>
#include <type_traits>

#include "base/dtype.h"

// Runs of eight numbers, which one thread moves with the widest access that their address allows.
namespace quire::cuda {

inline constexpr int kChunk = 8;

template <DType kType>
using Stored =
    std::conditional_t<size_of(kType) == 4, uint32_t, std::conditional_t<size_of(kType) == 2, uint16_t, uint8_t>>;

template <DType kType>
__device__ __forceinline__ float widen_one(Stored<kType> bits) {
  if constexpr (kType == DType::f32) {
    return __uint_as_float(bits);
  } else if constexpr (kType == DType::bf16) {
    return __uint_as_float(uint32_t{bits} << 16);
  } else if constexpr (kType == DType::f16) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  } else if constexpr (kType == DType::f8_e4m3) {
    const int half = (bits & 0x7F) == 0x7F ? 0x7E00 : (bits & 0x80) << 8 | (bits & 0x7F) << 7;
    return widen_one<DType::f16>(static_cast<uint16_t>(half)) * 256.0F;
  } else {
    return static_cast<int8_t>(bits);
  }
}

template <DType kType>
__device__ __forceinline__ Stored<kType> narrow_one(float value) {
  if constexpr (kType == DType::f32) {
    return __float_as_uint(value);
  } else if constexpr (kType == DType::i8) {
    return static_cast<uint8_t>(__float2int_rn(value));
  } else {
    uint16_t bits;
    if constexpr (kType == DType::f16) {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    } else if constexpr (kType == DType::bf16) {
#if __CUDA_ARCH__ >= 800
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
      bits = float_to_bf16(value);
#endif
    } else {
#if __CUDA_ARCH__ >= 890
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(value));
#else
      bits = float_to_e4m3(value);
#endif
    }
    return static_cast<Stored<kType>>(bits);
  }
}

// The numbers stay packed until they are asked for, so that several loads can be in flight at once.
template <DType kType>
struct alignas(size_of(kType) == 1 ? 8 : 16) Chunk {
  static constexpr int kPerWord = 4 / sizeof(Stored<kType>);
  static constexpr int kBits = 32 / kPerWord;

  uint32_t words[kChunk / kPerWord];

  // Numbers from `count` on are zero.
  static __device__ __forceinline__ Chunk load(const void* base, size_t index, int count) {
    const auto* from = static_cast<const Stored<kType>*>(base) + index;
    if (is_whole(from, count)) return *reinterpret_cast<const Chunk*>(from);
    Chunk chunk{};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) chunk.insert(i, from[i]);
    }
    return chunk;
  }

  template <typename Number>
  static __device__ __forceinline__ Chunk of(Number number) {
    Chunk chunk{};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) chunk.insert(i, narrow_one<kType>(number(i)));
    return chunk;
  }

  __device__ __forceinline__ void store(void* base, size_t index, int count) const {
    auto* to = static_cast<Stored<kType>*>(base) + index;
    if (is_whole(to, count)) {
      *reinterpret_cast<Chunk*>(to) = *this;
      return;
    }
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) to[i] = bits(i);
    }
  }

  __device__ __forceinline__ Stored<kType> bits(int i) const {
    return static_cast<Stored<kType>>(words[i / kPerWord] >> i % kPerWord * kBits);
  }
  __device__ __forceinline__ float operator[](int i) const { return widen_one<kType>(bits(i)); }

 private:
  static __device__ __forceinline__ bool is_whole(const void* address, int count) {
    return count >= kChunk && reinterpret_cast<uintptr_t>(address) % alignof(Chunk) == 0;
  }
  __device__ __forceinline__ void insert(int i, uint32_t bits) { words[i / kPerWord] |= bits << i % kPerWord * kBits; }
};

template <DType kType>
using TypeTag = std::integral_constant<DType, kType>;

// Calls body(TypeTag) for the one of kTypes that is `type`.
#pragma nv_exec_check_disable
template <DType... kTypes, typename Body>
__host__ __device__ __forceinline__ void with_type(DType type, const Body& body) {
  ((type == kTypes ? body(TypeTag<kTypes>{}) : void()), ...);
}

template <typename Body>
void with_activation_type(DType type, const Body& body) {
  with_type<DType::f32, DType::f16, DType::bf16>(type, body);
}

}  // namespace quire::cuda
