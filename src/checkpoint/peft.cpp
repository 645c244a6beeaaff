#include "checkpoint/peft.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config/model_config.h"
#include "checkpoint/safetensors/file.h"
#include "checkpoint/safetensors/pattern.h"
#include "checkpoint/system.h"
#include "checkpoint/tensors/names.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr std::pair<std::string_view, std::string_view> kRefusedSettings[] = {
    {"modules_to_save", "whole modules in an adapter"},
    {"lora_bias", "a bias on B"},
    {"trainable_token_indices", "trained embeddings"},
    {"target_parameters", "adapters on experts"},
    {"layer_replication", "repeated layers"},
    {"alora_invocation_tokens", "activated LoRA"},
    {"use_qalora", "QA-LoRA"},
    {"use_bdlora", "block-diagonal LoRA"},
    {"arrow_config", "Arrow routing"},
    {"kasa_config", "KaSA"},
    {"monteclora_config", "MonteCLoRA"},
};

// With these PEFT changes the base model's weights as it loads the adapter.
constexpr std::string_view kBaseChangingStarts[] = {"pissa", "olora", "corda", "astra", "loftq", "lora_ga"};

bool is_set(const Config& config, std::string_view key) {
  const Json* value = find_member(config.json(), key);
  return value != nullptr && *value != false && !value->empty();
}

void check_plain_lora(const Config& config) {
  if (const std::string type = config.text("peft_type", "LORA"); type != "LORA") {
    fail(ErrorKind::unsupported, "{}: peft_type is {:.80}, but Quire has only LORA", config.origin(), type);
  }
  for (const auto& [key, what] : kRefusedSettings) {
    if (is_set(config, key)) fail(ErrorKind::unsupported, "{} sets {}, but Quire lacks {}", config.origin(), key, what);
  }
  const Json* start = find_member(config.json(), "init_lora_weights");
  const std::string name = start != nullptr && start->is_string() ? lower_case(start->get<std::string>()) : "";
  if (std::ranges::any_of(kBaseChangingStarts, [&](std::string_view each) { return name.starts_with(each); })) {
    fail(
        ErrorKind::unsupported,
        "{}: init_lora_weights is {:.80}, which changes the base model's weights; save the adapter as plain LoRA, with "
        "PEFT's path_initial_model_for_weight_conversion",
        config.origin(), name);
  }
}

// A number that the first matching key of a table of regular expressions may replace for a module.
class PerModule {
 public:
  PerModule(const Config& config, std::string_view table_key, double usual) : usual_(usual) {
    const Config table = config.child(table_key);
    for (const auto& [key, value] : table.json().items()) {
      exceptions_.push_back(
          {safetensors::regular_expression(fmt::format(R"((.*\.)?({})$)", key), table.origin()), table.number(key)});
    }
  }

  double of(const std::string& module) const {
    const auto found = std::ranges::find_if(exceptions_, [&](const Exception& each) { return each.matches(module); });
    return found == exceptions_.end() ? usual_ : found->value;
  }

 private:
  struct Exception {
    safetensors::Pattern matches;
    double value;
  };

  double usual_;
  std::vector<Exception> exceptions_;
};

fs::path weights_file(const fs::path& folder) {
  fs::path path = folder / "adapter_model.safetensors";
  if (fs::is_regular_file(path)) return path;
  if (fs::exists(folder / "adapter_model.bin")) {
    fail(ErrorKind::unsupported,
         "{} has adapter_model.bin, a pickle, which Quire does not read; save it as safetensors", folder.string());
  }
  fail(ErrorKind::not_found, "{} has no adapter_model.safetensors", folder.string());
}

struct Role {
  std::string_view ending;
  StoredTensor PeftModule::* tensor;
  size_t dimensions;
  bool is_table = false;
};

constexpr Role kRoles[] = {{".lora_A.weight", &PeftModule::a, 2},
                           {".lora_B.weight", &PeftModule::b, 2},
                           {".lora_embedding_A", &PeftModule::a, 2, true},
                           {".lora_embedding_B", &PeftModule::b, 2, true},
                           {".lora_magnitude_vector", &PeftModule::magnitudes, 1},
                           {".lora_magnitude_vector.weight", &PeftModule::magnitudes, 1}};

// Some respellings are of a whole tensor's name.
std::string canonical_module(std::string_view name) { return module_of(canonical_name(std::string(name) + ".weight")); }

bool remove_ending(std::string_view& name, std::string_view ending) {
  const bool has_it = name.ends_with(ending);
  if (has_it) name.remove_suffix(ending.size());
  return has_it;
}

// By their names in the model that was trained.
std::map<std::string, PeftModule> pair_tensors(const fs::path& path, std::vector<PeftCopy>& copies) {
  constexpr std::string_view kPrefix = "base_model.model.";
  std::map<std::string, PeftModule> modules;
  for (const StoredTensor& tensor : safetensors::read_shard(path)) {
    std::string_view name = tensor.name;
    if (name.starts_with(kPrefix)) name.remove_prefix(kPrefix.size());
    const Role* role = std::ranges::find_if(kRoles, [&](const Role& each) { return remove_ending(name, each.ending); });
    if (role == std::end(kRoles)) {
      const bool is_bias = remove_ending(name, ".bias");
      if (!is_bias && !remove_ending(name, ".weight")) {
        fail(ErrorKind::unsupported, "{} holds {:.200}, which is no part of LoRA or DoRA", path.string(), name);
      }
      remove_ending(name, ".base_layer");
      copies.push_back({canonical_module(name), is_bias, tensor});
      continue;
    }
    if (tensor.shape.size() != role->dimensions || !tensor.float_type()) {
      fail("{} must be a {} of F32, F16 or BF16", tensor.describe(), role->dimensions == 1 ? "vector" : "matrix");
    }
    PeftModule& module = modules[std::string(name)];
    if ((module.*role->tensor).file) fail("{} repeats {}", tensor.describe(), (module.*role->tensor).describe());
    module.*role->tensor = tensor;
    module.is_table |= role->is_table;
  }
  if (modules.empty()) fail("{} holds no tensors of LoRA", path.string());
  return modules;
}

}  // namespace

PeftAdapter read_peft_adapter(const fs::path& folder) {
  if (!fs::is_regular_file(folder / "adapter_config.json")) {
    fail(ErrorKind::not_found, "{} is not a folder with an adapter_config.json, as PEFT saves it", folder.string());
  }
  const Config config = read_config(folder / "adapter_config.json");
  check_plain_lora(config);
  const PerModule ranks(config, "rank_pattern", config.size("r", 8));
  const PerModule alphas(config, "alpha_pattern", config.number("lora_alpha", 8));
  const bool stabilised = config.flag("use_rslora", false);
  const bool decomposed = config.flag("use_dora", false);

  const fs::path path = weights_file(folder);
  PeftAdapter adapter;
  for (auto& [name, module] : pair_tensors(path, adapter.copies)) {
    if (!module.a.file || !module.b.file) {
      fail("{} has no lora_{} for {:.200}", path.string(), module.a.file ? 'B' : 'A', name);
    }
    const double rank = ranks.of(name);
    if (rank < 1 || static_cast<double>(module.a.shape[0]) != rank || module.b.shape[1] != module.a.shape[0]) {
      fail("{} gives {:.200} the rank {}, but its lora_A has {} and its lora_B {}", config.origin(), name, rank,
           module.a.shape[0], module.b.shape[1]);
    }
    if (static_cast<bool>(module.magnitudes.file) != decomposed) {
      fail("{} has use_dora {}, but {:.200} has {} lora_magnitude_vector", config.origin(), decomposed, name,
           decomposed ? "no" : "a");
    }
    if (decomposed) module.magnitudes.expect_shape({module.b.shape[0]});
    module.name = canonical_module(name);
    module.scale = static_cast<float>(alphas.of(name) / (stabilised ? std::sqrt(rank) : rank));
    adapter.modules.push_back(std::move(module));
  }
  return adapter;
}

}  // namespace quire
