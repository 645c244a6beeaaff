#pragma once

#include "models/towers/tower.h"

// Each is a TowerFunction.
namespace quire {

Value idefics3_tower(Builder& b, const Config& c, Tower& tower);
Value gemma3_tower(Builder& b, const Config& c, Tower& tower);
Value gemma4_tower(Builder& b, const Config& c, Tower& tower);
Value gemma4_unified_tower(Builder& b, const Config& c, Tower& tower);
Value pixtral_tower(Builder& b, const Config& c, Tower& tower);
Value qwen2_vl_tower(Builder& b, const Config& c, Tower& tower);
Value qwen2_5_vl_tower(Builder& b, const Config& c, Tower& tower);
Value qwen3_vl_tower(Builder& b, const Config& c, Tower& tower);
Value qwen3_5_tower(Builder& b, const Config& c, Tower& tower);

Value gemma4_sound_tower(Builder& b, const Config& c, Tower& tower);
Value gemma4_unified_sound_tower(Builder& b, const Config& c, Tower& tower);
Value qwen3_asr_tower(Builder& b, const Config& c, Tower& tower);
Value voxtral_tower(Builder& b, const Config& c, Tower& tower);

}  // namespace quire
