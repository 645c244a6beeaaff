#include "checkpoint/safetensors/sharded_scales.h"

#include <algorithm>

#include "base/checked.h"
#include "checkpoint/safetensors/layouts.h"
#include "checkpoint/tensors/arrange.h"
#include "checkpoint/tensors/names.h"

namespace quire::safetensors {
namespace {

StoredTensor rows_of(const StoredTensor& stored, int64_t first, int64_t count) {
  const size_t row_bytes = stored.bytes.size() / stored.shape.front();
  StoredTensor part = stored;
  part.shape.front() = count;
  part.bytes = stored.bytes.subspan(first * row_bytes, count * row_bytes);
  return part;
}

}  // namespace

TensorPtr take_sharded_heads(TensorStore& store, const std::string& name, int64_t rows, int64_t columns,
                             const Config& config, const Quantization& quantization) {
  constexpr std::string_view kKeys = "k_proj.weight";
  const bool are_values = name.ends_with("v_proj.weight");
  if (!(are_values || name.ends_with(kKeys)) || config.text("model_type", "") != "mimo_v2_flash") return nullptr;
  const std::string keys_name = name.substr(0, name.size() - kKeys.size()).append(kKeys);
  const StoredTensor* keys = store.find(keys_name);
  const StoredTensor* key_scales = store.find(keys_name + "_scale_inv");
  const Scheme* scheme = quantization.scheme_for(module_of(name));
  if (keys == nullptr || key_scales == nullptr || scheme == nullptr || scheme->layout != Layout::fp8 ||
      scheme->group == 0 || keys->shape.size() != 2 || key_scales->shape.size() != 2) {
    return nullptr;
  }
  const int64_t block = scheme->group_rows;
  const int64_t shards = config.size("num_key_value_heads");
  if (key_scales->shape.front() == ceil_div(keys->shape.front(), block) || rows % shards != 0) return nullptr;

  const int64_t key_rows = keys->shape.front() / shards;
  const int64_t key_blocks = ceil_div(key_rows, block);
  const int64_t own_rows = rows / shards;
  const int64_t own_blocks = ceil_div(own_rows, block);
  const int64_t groups = ceil_div<int64_t>(columns, scheme->group);
  const StoredTensor& codes = store.take(name);
  const StoredTensor& own_scales = store.take(name + "_scale_inv");
  codes.expect_shape({rows, columns});
  key_scales->expect_shape({shards * key_blocks, groups});
  own_scales.expect_shape({shards * own_blocks, groups});

  // Each part is a run of rows with one row of scales.
  std::vector<TensorPtr> parts;
  std::vector<RowPlace> places;
  for (int64_t row = 0, count = 0; row < rows; row += count) {
    const int64_t shard = row / own_rows;
    const int64_t in_shard = row % own_rows + (are_values ? key_rows : 0);
    const int64_t index = in_shard / block;
    count = std::min(block - in_shard % block, own_rows - row % own_rows);
    TensorStore part(store.origin());
    part.add(name, rows_of(codes, row, count));
    part.add(name + "_scale_inv", index < key_blocks ? rows_of(*key_scales, shard * key_blocks + index, 1)
                                                     : rows_of(own_scales, shard * own_blocks + index - key_blocks, 1));
    for (int64_t i = 0; i < count; ++i) places.push_back({parts.size(), i});
    parts.push_back(take_quantized(part, name, count, columns, *scheme, false));
  }
  return arrange_rows(name, std::move(parts), rows, [places](int64_t row) { return places[row]; });
}

}  // namespace quire::safetensors
