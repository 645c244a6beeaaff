#include "checkpoint/safetensors/ngram_shards.h"

#include "checkpoint/safetensors/layouts.h"
#include "checkpoint/tensors/names.h"

namespace quire::safetensors {

TensorPtr take_quantized_ngram_shard(TensorStore& store, const std::string& name, int64_t rows, int64_t columns) {
  constexpr std::string_view kTable = ".ngram_embedding.";
  const size_t at = name.find(std::string(kTable) + "shard_");
  if (at == std::string::npos || store.take(name).float_type()) return nullptr;
  const std::string table = name.substr(0, at + kTable.size());
  const std::string shard = module_of(name) + '.';

  TensorStore own(store.origin());
  const auto bring = [&](const std::string& from, const char* part) { own.add(shard + part, store.take(from + part)); };
  bring(shard, "weight");
  if (store.take(name).type != "U8") {
    bring(table, "weight_scale");
    return take_quantized(own, name, rows, columns, {.layout = Layout::fp8}, false);
  }
  bring(shard, "weight_scale");
  bring(table, "weight_scale_2");
  return take_quantized(own, name, rows, columns, {.layout = Layout::nvfp4, .bits = 4, .group = 16}, false);
}

}  // namespace quire::safetensors
