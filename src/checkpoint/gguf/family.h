#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/gguf/translation.h"

// How each GGUF architecture translates to transformers' names and config.
namespace quire::gguf {

// Where the file keeps each of transformers' rows, or numbers of a vector.
using RowOrder = std::function<int64_t(int64_t)>;

// A tensor's two names, and what the converter did to it. Names are those of modules, which get ".weight" or ".bias",
// unless `gguf` has a dot or is "ssm_a", "ssm_d" or "exp_probs_b". "#" stands for a place along the stored tensor's
// outermost axis.
struct Renaming {
  std::string_view gguf;
  std::string_view transformers;
  RowOrder (*order)(const Config& config, int64_t rows) = nullptr;
  // The stored tensor has `parts` times the rows. Without an `order`, these are the run numbered `part`.
  int part = 0;
  int parts = 1;
  float (*undo)(float) = nullptr;
  // For a matrix that is no mere choice of rows. `name` is transformers', and `layer` is "blk.N.".
  TensorPtr (*compose)(TensorStore& store, const std::string& name, const std::string& layer, const Config& config,
                       int64_t rows, int64_t columns) = nullptr;
};

// A family's names add to Llama's, and replace those that transformers spells alike. Of several with one spelling, the
// first that the file has counts.
struct Family {
  std::string_view name;  // general.architecture
  std::string_view architecture;
  void (*configure)(Translation&);
  std::span<const Renaming> layer_tensors;
  std::span<const Renaming> tensors;
  std::string_view layer_prefix = "model.layers.";
  std::string_view marker;  // If set, the family is only for files whose first layer has this tensor.
};

std::span<const Family> dense_families();
std::span<const Family> gemma_families();
std::span<const Family> mixture_families();
std::span<const Family> hybrid_families();
std::span<const Family> mamba_families();
std::span<const Family> latent_families();
std::span<const Family> deepseek_v4_families();
std::span<const Family> encoder_families();
std::span<const Family> drafter_families();

const Family& find_family(const Config& metadata, const TensorStore& store);
// Fails where `find_family` would find none, whatever the tensors.
void check_architecture(const Config& metadata);

// Fails on metadata that has no translation.
Config translate_config(const Family& family, const Config& metadata, TensorStore& store);

// Where a tensor that a model asks for is stored.
struct Location {
  Renaming how;
  std::string layer;  // "blk.N.", or empty.
  std::string name;   // The stored tensor's, which the file may lack.
  std::optional<int64_t> item;
};

Location locate(const Family& family, const TensorStore& store, const std::string& name);

// What transformers calls a stored tensor, as nearly as can be said.
std::string transformers_name(const Family& family, const std::string& name);

}  // namespace quire::gguf
