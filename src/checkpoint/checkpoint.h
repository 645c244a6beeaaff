#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/json_fwd.h"
#include "base/modules/plugins.h"
#include "checkpoint/config/config.h"
#include "checkpoint/tensors/tensor.h"

namespace quire {

// Whose files to read. Many of Mistral's repositories hold a model twice: in its own format and in transformers'.
enum class FileFormat { automatic, transformers, mistral };

// From "auto", "hf" or "mistral".
FileFormat parse_file_format(std::string_view name);

struct CheckpointOptions {
  std::string model;  // A folder, a GGUF file, or a hub name: "owner/repo" or "owner/repo:Q4_K_M".
  std::string revision = "main";
  std::filesystem::path download_dir;  // Empty: the Hugging Face cache.
  bool dummy_weights = false;    // Random tensors of the right shapes and encodings; no weight is read or fetched.
  std::string quantization;      // Empty: as the checkpoint says.
  std::string config_overrides;  // A JSON object laid over the config; may be empty.
  FileFormat config_format = FileFormat::automatic;
  FileFormat weights_format = FileFormat::automatic;
  FileFormat tokenizer_format = FileFormat::automatic;
  std::optional<std::string> mmproj;  // The file of a GGUF model's tower. Unset: one beside it. Empty: none.
  Plugins plugins;
};

// What a matrix is for. It decides how a file stores the matrix and whether load-time quantisation applies.
enum class MatrixRole {
  projection,
  transposed_projection,  // safetensors holds it as [inputs][outputs], as GPT-2's Conv1D does.
  table,                  // An embedding or the output head.
};

// A model's files, presented as transformers spells them whatever their format.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  // config.json in its newest spelling: `text_config` is lifted to the top, `dtype` stands for `torch_dtype`, and
  // `rope_parameters` holds `rope_type`, `rope_theta` and the scaling keys. A GGUF file's metadata is translated to the
  // same keys, with `architectures`; its `rope_freqs` tensor becomes the rope type "divisors" with the list `divisors`,
  // one for each frequency.
  virtual const Config& config() const = 0;
  // generation_config.json; an empty object where there is none.
  virtual const Config& generation_config() const = 0;

  // The folder with tokenizer.json and its companions. Empty for a GGUF file.
  virtual const std::filesystem::path& folder() const = 0;
  // Which of the folder's tokenizers goes with the model.
  virtual FileFormat tokenizer_format() const { return FileFormat::automatic; }
  // Those of the options that it was opened with.
  virtual Plugins plugins() const { return {}; }
  // Every key of a GGUF file, as the file spells it. Null for safetensors.
  virtual const Json* gguf_metadata() const = 0;

  // `name` is the tensor's name in transformers: "model.layers.0.mlp.up_proj.weight". Each fails on a missing or
  // misshapen tensor. With dummy weights nothing is missing, `contains` is false, and vectors named "*weight" are
  // near 1.
  virtual bool contains(const std::string& name) const = 0;
  virtual TensorPtr matrix(const std::string& name, int64_t rows, int64_t columns, MatrixRole role) = 0;
  virtual std::vector<float> vector(const std::string& name, int64_t size) = 0;
  // A stored table of 64-bit integers, or nothing where the checkpoint has none.
  virtual std::vector<int64_t> integers(const std::string& /*name*/, int64_t /*size*/) { return {}; }

  // The stored tensors that `matrix` and `vector` have not consumed.
  virtual std::vector<std::string> unused_tensors() const = 0;

  // Identifies the weights' content. It is cached on disk, so only the first start of a model reads them for it.
  virtual std::string weights_digest() const = 0;
};

// Downloads what is missing, if the model is a hub name.
std::unique_ptr<Checkpoint> open_checkpoint(const CheckpointOptions& options);

}  // namespace quire
