#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/tensors/store.h"

namespace quire {

// A module to whose output an adapter adds scale * B * A * input. The shapes hold for fan_in_fan_out too, and for an
// embedding, whose inputs are token ids.
struct PeftModule {
  std::string name;  // As canonical_name() spells it, without PEFT's prefix.
  float scale = 1;
  bool is_table = false;
  StoredTensor a;           // [rank][inputs]
  StoredTensor b;           // [outputs][rank]
  StoredTensor magnitudes;  // [outputs]; it has a file only under DoRA.
};

// A whole weight or bias. PEFT saves those of an embedding or a head that it adapts, and loads them over the base's.
struct PeftCopy {
  std::string module;
  bool is_bias = false;
  StoredTensor stored;
};

struct PeftAdapter {
  std::vector<PeftModule> modules;
  std::vector<PeftCopy> copies;
};

// Reads adapter_config.json and the header of adapter_model.safetensors. Fails, naming the setting or the tensor, where
// the adapter is more than that.
PeftAdapter read_peft_adapter(const std::filesystem::path& folder);

}  // namespace quire
