#include <bit>

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/chunk.cuh"
#include "backend/cuda/dependent_launch.cuh"
#include "backend/cuda/reduce.cuh"

// A team of lanes takes one token's query head, or its key and value of one KV head.
namespace quire::cuda {
namespace {

constexpr int kThreads = 128;
constexpr float kLeastPeak = 1e-30F;

struct Team {
  bool is_query;
  bool exists;
  int index;  // Of its head.
  int position;
  std::byte* entry = nullptr;  // The KV head's part of the token's page.

  __device__ __forceinline__ Team(const PrepareArguments& op, const BatchTokens& batch, int team)
      : is_query(team < op.heads), index(is_query ? team : team - op.heads), position(batch.positions[blockIdx.x]) {
    const int sequence = batch.sequence_of[blockIdx.x];
    exists = sequence >= 0 && (is_query || (op.key.data != nullptr && index < op.cache.kv_heads));
    if (!exists || is_query) return;
    const int table = batch.sequences[sequence].page_table(op.cache.group);
    entry = op.cache.head(batch.pages[table + position / kPageTokens], index);
  }

  template <typename T>
  __device__ T* head_in(const Matrix& matrix, int head_size) const {
    return static_cast<T*>(matrix.data) + size_t{blockIdx.x} * matrix.stride + index * head_size;
  }
  // `part` is 0 for the key and 1 for the value.
  __device__ std::byte* row(const CacheLayout& cache, int part) const {
    return entry + (part * kPageTokens + position % kPageTokens) * cache.row_bytes();
  }
  __device__ float& peak(const CacheLayout& cache, int part) const {
    return reinterpret_cast<float*>(entry + cache.peaks_offset())[part * kPageTokens + position % kPageTokens];
  }
};

__device__ const float* rotations_of_token(const PrepareArguments& op) {
  return static_cast<const float*>(op.rotations.data) + size_t{blockIdx.x} * op.rotations.stride;
}

__device__ bool is_storable(const CacheLayout& cache, float value) {
  return fabsf(value) <= (cache.type == DType::f16 ? 65504.0F : 3.38e38F);
}

// As integers, so that a NaN is the greatest.
__device__ unsigned magnitude_bits(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

template <DType kType>
__global__ void __launch_bounds__(kThreads)
    prepare_any(const __grid_constant__ PrepareArguments op, BatchTokens batch) {
  allow_next_kernel();
  const CacheLayout& cache = op.cache;
  const int size = cache.head_size;
  const int lane = threadIdx.x % kWarp;
  const Team team(op, batch, (blockIdx.y * kThreads + threadIdx.x) / kWarp);
  wait_for_inputs();
  if (!team.exists) return;

  const auto* own = team.head_in<const Stored<kType>>(team.is_query ? op.query : op.key, size);
  const auto* value =
      team.is_query || op.value.data == nullptr ? nullptr : team.head_in<const Stored<kType>>(op.value, size);
  const float* norm = team.is_query ? op.query_norm : op.key_norm;
  float norm_scale = 1;
  if (norm != nullptr) {
    float sum = 0;
    for (int c = lane; c < size; c += kWarp) sum = fmaf(widen_one<kType>(own[c]), widen_one<kType>(own[c]), sum);
    norm_scale = rsqrtf(reduce_lanes(sum, Sum{}) / static_cast<float>(size) + op.epsilon);
  }
  const int periods = team.is_query && op.growth_period > 0 ? (team.position + op.growth_offset) / op.growth_period : 0;
  const float growth = periods > 0 ? fmaf(op.query_growth, logf(static_cast<float>(1 + periods)), 1.0F) : 1.0F;
  const auto normalised = [&](int c) { return widen_one<kType>(own[c]) * norm_scale * (norm ? norm[c] : 1.0F); };
  const auto number = [&](int part, int c) {
    const float stored_value = value == nullptr ? 0.0F : widen_one<kType>(value[c]);
    if (!is_storable(cache, stored_value)) return part == 0 ? NAN : 0.0F;
    if (part == 1) return stored_value;
    const int count = op.rotations.width / 2;
    if (c >= 2 * count) return normalised(c) * growth;
    const bool is_second = op.interleaved ? c % 2 != 0 : c >= count;
    const int partner = op.interleaved ? c ^ 1 : (is_second ? c - count : c + count);
    const float* rotation = rotations_of_token(op) + (op.interleaved ? c / 2 : min(c, partner));
    const float turned = normalised(partner) * rotation[count];
    return (normalised(c) * rotation[0] + (is_second ? turned : -turned)) * growth;
  };

#pragma unroll 1
  for (int part = 0; part < (value == nullptr ? 1 : 2); ++part) {
    float scale = 1;
    if (!team.is_query && cache.has_peaks()) {
      unsigned greatest = magnitude_bits(kLeastPeak);
#pragma unroll 1
      for (int c = lane; c < size; c += kWarp) greatest = max(greatest, magnitude_bits(number(part, c)));
      const float peak = __uint_as_float(reduce_lanes(greatest, Greatest{}));
      if (lane == 0) team.peak(cache, part) = peak;
      scale = cache.code_limit() / peak;
    }
    void* to = team.is_query ? static_cast<void*>(team.head_in<Stored<kType>>(op.out, size)) : team.row(cache, part);
#pragma unroll 2
    for (int c = lane; c < (team.is_query ? size : cache.stored_size()); c += kWarp) {
      const float scaled = c < size ? number(part, c) * scale : 0.0F;
      with_type<DType::bf16, DType::f16, DType::f8_e4m3, DType::i8, DType::f32>(
          team.is_query ? kType : cache.type,
          [&]<DType kTo>(TypeTag<kTo>) { static_cast<Stored<kTo>*>(to)[c] = narrow_one<kTo>(scaled); });
    }
  }
}

// A lane's columns: two chunks, which hold both columns of any pair that is rotated. A lane past the head's end holds
// zeros and stores nothing.
struct Halves {
  int first;
  int second;
  bool exists;
  int lanes;
  float at[2 * kChunk] = {};

  template <DType kType>
  __device__ __forceinline__ Halves loaded(const void* head, bool wanted) const {
    Halves halves{first, second, exists, lanes};
    Chunk<kType> chunks[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (wanted && exists)
        chunks[half] = static_cast<const Chunk<kType>*>(head)[(half == 0 ? first : second) / kChunk];
    }
#pragma unroll
    for (int i = 0; i < 2 * kChunk; ++i) halves.at[i] = chunks[i / kChunk][i % kChunk];
    return halves;
  }

  template <DType kType>
  __device__ __forceinline__ void store(void* head, float scale = 1) const {
    if (!exists) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      static_cast<Chunk<kType>*>(head)[(half == 0 ? first : second) / kChunk] =
          Chunk<kType>::of([&](int i) { return at[half * kChunk + i] * scale; });
    }
  }

  template <typename T, typename Combine>
  __device__ __forceinline__ T reduce(T value, Combine combine) const {
    for (int distance = 1; distance < lanes; distance *= 2) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }

  __device__ __forceinline__ float peak() const {
    unsigned greatest = magnitude_bits(kLeastPeak);
#pragma unroll
    for (const float number : at) greatest = max(greatest, magnitude_bits(number));
    return __uint_as_float(reduce(greatest, Greatest{}));
  }
};

template <DType kType, DType kCache>
__global__ void __launch_bounds__(kThreads)
    prepare_wide(const __grid_constant__ PrepareArguments op, BatchTokens batch, int lane_bits) {
  allow_next_kernel();
  const int size = op.cache.head_size;
  const Team team(op, batch, (blockIdx.y * kThreads + threadIdx.x) >> lane_bits);
  const int frequency = static_cast<int>(threadIdx.x & ((1 << lane_bits) - 1)) * kChunk;
  const int frequencies = op.rotations.width / 2;
  const Halves angles{frequency, frequencies + frequency, frequency < frequencies, 1 << lane_bits};
  const Halves shape = angles.exists && !op.interleaved
                           ? angles
                           : Halves{2 * frequency, 2 * frequency + kChunk, 2 * frequency < size, angles.lanes};
  const bool writes_cache = team.exists && !team.is_query;
  const float* norm = team.is_query ? op.query_norm : op.key_norm;
  const Halves weights = shape.loaded<DType::f32>(norm, norm != nullptr);
  wait_for_inputs();

  Halves own = shape.loaded<kType>(team.head_in<uint16_t>(team.is_query ? op.query : op.key, size), team.exists);
  Halves value = shape.loaded<kType>(team.head_in<uint16_t>(op.value, size), writes_cache && op.value.data != nullptr);
  const Halves rotation = angles.loaded<DType::f32>(rotations_of_token(op), true);
  if (op.query_norm != nullptr || op.key_norm != nullptr) {
    float sum = 0;
#pragma unroll
    for (const float number : own.at) sum = fmaf(number, number, sum);
    const float scale = rsqrtf(own.reduce(sum, Sum{}) / static_cast<float>(size) + op.epsilon);
#pragma unroll
    for (int i = 0; i < 2 * kChunk; ++i) own.at[i] = norm == nullptr ? own.at[i] : own.at[i] * scale * weights.at[i];
  }
  const auto rotate = [&](int stride, int distance) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const float first = own.at[i * stride];
      const float second = own.at[i * stride + distance];
      own.at[i * stride] = fmaf(first, rotation.at[i], -second * rotation.at[kChunk + i]);
      own.at[i * stride + distance] = fmaf(second, rotation.at[i], first * rotation.at[kChunk + i]);
    }
  };
  if (angles.exists) op.interleaved ? rotate(2, 1) : rotate(1, kChunk);
  if (team.exists && team.is_query) own.store<kType>(team.head_in<uint16_t>(op.out, size));
  if (!__any_sync(kAllLanes, writes_cache)) return;

#pragma unroll
  for (int i = 0; i < 2 * kChunk; ++i) {
    if (is_storable(op.cache, value.at[i])) continue;
    own.at[i] = NAN;
    value.at[i] = 0;
  }
  const auto write = [&](int part, const Halves& halves) {
    if constexpr (size_of(kCache) == 1) {
      const float peak = halves.peak();
      if (writes_cache && shape.first == 0) team.peak(op.cache, part) = peak;
      if (writes_cache) halves.store<kCache>(team.row(op.cache, part), kMaxE4m3 / peak);
    } else if (writes_cache) {
      halves.store<kCache>(team.row(op.cache, part));
    }
  };
  write(0, own);
  if (op.value.data != nullptr) write(1, value);
}

constexpr int kQuad = 4;

// A thread has four columns of each half of a head. A team's last thread has the cache's padding instead.
template <DType kType>
__global__ void __launch_bounds__(kThreads)
    prepare_halves(const __grid_constant__ PrepareArguments op, BatchTokens batch) {
  struct alignas(8) Quad {
    uint16_t bits[kQuad];
  };
  allow_next_kernel();
  const int size = op.cache.head_size;
  const int quads = size / 2 / kQuad;
  const int thread = static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
  const int first = thread % (quads + 1);
  const int second = quads + first;
  const Team team(op, batch, thread / (quads + 1));
  wait_for_inputs();
  if (!team.exists) return;
  const auto row = [&](int part) { return reinterpret_cast<Quad*>(team.row(op.cache, part)); };
  if (first == quads) {
    for (int part = 0; !team.is_query && part < 2; ++part) row(part)[second] = row(part)[second + 1] = Quad{};
    return;
  }

  const auto head = [&](const Matrix& matrix) { return reinterpret_cast<Quad*>(team.head_in<uint16_t>(matrix, size)); };
  const Quad* source = head(team.is_query ? op.query : op.key);
  Quad own[2] = {source[first], source[second]};
  Quad values[2] = {};
  if (!team.is_query) {
    values[0] = head(op.value)[first];
    values[1] = head(op.value)[second];
  }
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    if (op.rotations.data != nullptr) {
      const float cosine = rotations_of_token(op)[first * kQuad + i];
      const float sine = rotations_of_token(op)[second * kQuad + i];
      const float x = widen_one<kType>(own[0].bits[i]);
      const float y = widen_one<kType>(own[1].bits[i]);
      own[0].bits[i] = narrow_one<kType>(x * cosine - y * sine);
      own[1].bits[i] = narrow_one<kType>(y * cosine + x * sine);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (is_storable(op.cache, widen_one<kType>(values[half].bits[i]))) continue;
      own[half].bits[i] = narrow_one<kType>(NAN);
      values[half].bits[i] = 0;
    }
  }
  Quad* to = team.is_query ? head(op.out) : row(0);
  to[first] = own[0];
  to[second] = own[1];
  if (team.is_query) return;
  row(1)[first] = values[0];
  row(1)[second] = values[1];
}

LaunchShape teams_of(const ForwardPass& pass, const PrepareArguments& op, int lanes) {
  return {dim3(pass.tokens, ((op.heads + op.cache.kv_heads) * lanes + kThreads - 1) / kThreads), kThreads};
}

}  // namespace

void launch_prepare_any(const ForwardPass& pass, const PrepareArguments& arguments) {
  with_activation_type(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, prepare_any<kType>, teams_of(pass, arguments, kWarp), arguments, pass.batch);
  });
}

void launch_prepare_halves(const ForwardPass& pass, const PrepareArguments& arguments) {
  const LaunchShape shape = teams_of(pass, arguments, arguments.cache.head_size / 2 / kQuad + 1);
  with_type<DType::bf16, DType::f16>(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, prepare_halves<kType>, shape, arguments, pass.batch);
  });
}

void launch_prepare_wide(const ForwardPass& pass, const PrepareArguments& arguments) {
  const int lane_bits = std::bit_width(static_cast<unsigned>(arguments.cache.head_size / (2 * kChunk) - 1));
  with_type<DType::bf16, DType::f16>(arguments.out.type, [&]<DType kType>(TypeTag<kType>) {
    launch(pass.queue, arguments.cache.type == kType ? prepare_wide<kType, kType> : prepare_wide<kType, DType::f8_e4m3>,
           teams_of(pass, arguments, 1 << lane_bits), arguments, pass.batch, lane_bits);
  });
}

}  // namespace quire::cuda
