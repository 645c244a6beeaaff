#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/config/config.h"
#include "checkpoint/encodings/encoding.h"
#include "checkpoint/safetensors/pattern.h"

namespace quire::safetensors {

// Which tensors hold a quantised matrix. `integer` is compressed-tensors' form, packed or not.
enum class Layout { gptq, awq, integer, fp8, nvfp4, mxfp4 };

// What a config says about how one matrix is quantised.
struct Scheme {
  Layout layout;
  int bits = 8;
  int group = 0;       // Columns that share a scale; 0: the whole row.
  int group_rows = 1;  // Rows that share a scale.
  bool symmetric = true;
  int zero_offset = 0;  // Added to each stored zero point.
  ActivationScheme activations = ActivationScheme::unquantized;
};

// The encoding of rows of `columns`. `name` is the matrix's, for errors.
Encoding encoding_of(const Scheme& scheme, const std::string& name, int64_t columns, DType scale_type);

// A checkpoint's quantisation config. The files decide whether a matrix is quantised, and the rules decide how.
struct Quantization {
  struct Rule {
    Pattern pattern;
    Scheme scheme;
  };

  std::string method;                   // Empty for a dense checkpoint.
  std::vector<std::string> names;       // vLLM's names for the method.
  std::string settings;                 // The config as text.
  std::vector<Rule> rules;              // The first that matches counts.
  std::map<std::string, size_t> named;  // Rules that come first for a module of just this name. There may be 100,000.
  std::vector<Pattern> ignored;         // Only dummy weights need these.
  // Set where the maker's names, which a config may use too, are not transformers'.
  std::string (*makers_name)(const std::string& module) = nullptr;

  const Scheme* scheme_for(const std::string& module) const;
  bool ignores(const std::string& module) const;
};

// From the config, or from the side files that older tools write. Fails, naming it, on a scheme that Quire lacks.
Quantization read_quantization(const Config& config, const std::filesystem::path& folder);

}  // namespace quire::safetensors
