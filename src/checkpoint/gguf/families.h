#pragma once

#include <span>
#include <string>
#include <string_view>

#include "checkpoint/config.h"
#include "checkpoint/store.h"

// How each GGUF architecture translates to transformers' names.
namespace quire::gguf {

struct Renaming {
  std::string_view gguf;
  std::string_view transformers;
};

struct Family {
  std::string_view name;  // general.architecture, and transformers' model_type
  std::string_view architecture;
  std::span<const Renaming> keys;
  std::span<const Renaming> tensors;
  std::string_view layer_prefix;
  std::span<const Renaming> layer_tensors;
  bool rotary = true;
  // The converter interleaves the two halves of each query and key head, so that RoPE turns adjacent rows.
  bool interleaved_heads = false;
};

const Family& find_family(const Config& metadata);

// A name with no translation stays as it is.
std::string transformers_name(const Family& family, const std::string& name);

// `store` holds the tensors under their translated names. Fails on metadata that has no translation.
Config translate_config(const Family& family, const Config& metadata, TensorStore& store);

Config translate_generation_config(const Config& metadata);

}  // namespace quire::gguf
