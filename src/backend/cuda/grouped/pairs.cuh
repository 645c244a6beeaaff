#pragma once

#include "backend/cuda/activation.cuh"
#include "backend/cuda/grouped/product.h"
#include "backend/cuda/matrix.cuh"

// What every grouped kernel asks of a pair. Routes and groups may be read only after wait_for_inputs().
namespace quire::cuda::grouped {

// `part` is 0 for the expert and 1 for its weight.
__device__ __forceinline__ float route_of(const Grouping& grouping, int token, int slot, int part) {
  return __uint_as_float(element<DType::f32>(grouping.routes, token, part * grouping.slots + slot));
}

// `matrices` where the expert is another rank's.
__device__ __forceinline__ int routed_matrix(const Grouping& grouping, int token, int slot) {
  const unsigned expert = __float2uint_rz(route_of(grouping, token, slot, 0));
  return min(expert - static_cast<unsigned>(grouping.first_expert), static_cast<unsigned>(grouping.matrices));
}

__device__ __forceinline__ int matrix_of(const Grouping& grouping, int pair) {
  const int slot = pair % grouping.slots;
  return grouping.routes.data == nullptr ? slot : routed_matrix(grouping, pair / grouping.slots, slot);
}

__device__ __forceinline__ Group group_at(const Grouping& grouping, int index) {
  if (grouping.is_sorted()) return grouping.groups[index];
  const int token = index / grouping.slots * grouping.group_size;
  const int first = token * grouping.slots + index % grouping.slots;
  const int matrix = matrix_of(grouping, first);
  return {matrix, first, matrix < grouping.matrices ? min(grouping.group_size, grouping.tokens - token) : 0};
}

// Past the group's end it repeats the last.
__device__ __forceinline__ int pair_at(const Grouping& grouping, const Group& group, int index) {
  index = min(index, group.count - 1);
  return grouping.is_sorted() ? grouping.pairs[group.first + index] : group.first + index * grouping.slots;
}

// In elements.
__device__ __forceinline__ size_t start_of(const PairRows& of, const Grouping& grouping, int pair) {
  return static_cast<size_t>(pair / grouping.slots) * of.rows.stride + pair % grouping.slots * of.step;
}

__device__ __forceinline__ float input_weight(const Product& product, int pair) {
  const int slots = product.grouping.slots;
  return product.weighs ? route_of(product.grouping, pair / slots, pair % slots, 1) : 1.0F;
}

// For rows `row` and `row` + 8 of a tile, which in a gated product are a gate and its up projection.
__device__ __forceinline__ float2 biases_of(const Product& product, int matrix, int tile, int row) {
  if (product.bias == nullptr || tile >= product.weights.tiles) return {};
  const float* bias = product.bias + (matrix * product.weights.tiles + tile) * gemm::kTileRows + row;
  return {bias[0], bias[8]};
}

__device__ __forceinline__ float plain_gate(Activation activation, float gate, float up) {
  return self_gate(activation, gate) * up;
}

__device__ __forceinline__ float gated(const Product& product, float gate, float up) {
  return product.limit.is_set() ? limited_gate(product.limit, gate, up) : plain_gate(product.activation, gate, up);
}

__device__ __forceinline__ float ungated(const Product& product, float sum) {
  return product.activation == Activation::relu_squared ? relu_squared(sum) : sum;
}

}  // namespace quire::cuda::grouped
