#include "models/blocks/sparse/compressor.h"

#include "base/checked.h"

namespace quire {
namespace {

// Returns the size of an entry.
int complete_pooling(Compress& op, Value values, int stride) {
  const int size = values.width() / op.series();
  op.stride = stride;
  op.values = values.id;
  op.state =
      values.builder->add_state({op.series(), checked_mul(size, Compress::kFloatsPerColumn, "the size of an entry")});
  return size;
}

}  // namespace

Value pool_groups(Value values, int stride, Compress op) {
  const int size = complete_pooling(op, values, stride);
  return values.builder->record(std::move(op), size);
}

int pool_into_cache(Value values, int stride, Compress op) {
  const int size = complete_pooling(op, values, stride);
  const int cache = op.cache =
      values.builder->add_cache({.kv_heads = 1, .head_size = size, .latent_size = size, .stride = stride});
  values.builder->program().ops.emplace_back(std::move(op));
  return cache;
}

}  // namespace quire
