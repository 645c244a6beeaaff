#include "checkpoint/model_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config/model_config.h"
#include "checkpoint/system.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGguf = ".gguf";

bool has(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// macOS leaves "._" companions beside the files that it copies.
bool is_hidden(const std::string& name) { return fs::path(name).filename().string().starts_with('.'); }

bool is_top_level_safetensors(const std::string& name) {
  return name.ends_with(".safetensors") && name.find('/') == std::string::npos && !is_hidden(name);
}

bool is_mistral_weights(const std::string& name) {
  return is_top_level_safetensors(name) && name.starts_with("consolidated");
}

bool is_transformers_weights(const std::string& name) {
  return is_top_level_safetensors(name) && !is_mistral_weights(name);
}

// Empty where there is none. A plain tokenizer.model may be anyone's.
std::string find_mistral_tokenizer(const std::vector<std::string>& names) {
  if (has(names, "tekken.json")) return "tekken.json";
  std::string newest;
  for (const std::string& name : names) {
    if (name.starts_with("tokenizer.model.") && mistral_version(name) > mistral_version(newest)) newest = name;
  }
  return newest;
}

// Vision projectors and importance matrices are GGUF files too.
bool is_gguf_model(const std::string& name) {
  const std::string file = lower_case(fs::path(name).filename().string());
  return file.ends_with(kGguf) && !is_hidden(name) && file.find("mmproj") == std::string::npos &&
         !file.starts_with("imatrix") && !file.ends_with(".imatrix.gguf");
}

struct SplitName {
  std::string stem;
  int count = 0;  // 0 for an unsplit file.
};

SplitName split_name(const std::string& name) {
  constexpr std::string_view kForm = "-#####-of-#####.gguf";
  if (name.size() >= kForm.size()) {
    const size_t start = name.size() - kForm.size();
    const auto fits = [](char form, char letter) {
      return form == '#' ? letter >= '0' && letter <= '9' : form == letter;
    };
    if (std::equal(kForm.begin(), kForm.end(), &name[start], fits)) {
      return {name.substr(0, start), std::stoi(name.substr(start + kForm.rfind('-') + 1))};
    }
  }
  return {fs::path(name).replace_extension().string()};
}

bool ends_in_tag(const std::string& name, const std::string& tag) {
  const std::string stem = "/" + lower_case(split_name(name).stem);
  if (tag.empty() || lower_case(name) == tag) return true;
  return stem.size() > tag.size() && stem.ends_with(tag) &&
         std::string_view("-_./").find(stem[stem.size() - tag.size() - 1]) != std::string_view::npos;
}

SafetensorsFiles read_index(const fs::path& path) {
  const Config map = read_config(path).child("weight_map");
  if (map.json().empty()) fail("{} lists no tensors", map.origin());
  SafetensorsFiles files;
  std::set<std::string> names;
  for (const auto& [tensor, file] : map.json().items()) {
    if (!file.is_string() || !stays_inside(file.get<std::string>())) {
      fail("{} puts {} in {:.200}, which is not a file inside the model's folder", path.string(), tensor,
           dump_json(file));
    }
    files.file_of_tensor[tensor] = *names.insert(file.get<std::string>()).first;
  }
  files.names.assign(names.begin(), names.end());
  return files;
}

}  // namespace

std::vector<std::string> list_folder(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return {names.begin(), names.end()};
}

bool stays_inside(const std::string& name) {
  return !name.empty() && !name.starts_with('/') && name.find('\0') == std::string::npos &&
         ("/" + name + "/").find("/../") == std::string::npos;
}

bool holds_only_gguf(const std::vector<std::string>& names) {
  return std::any_of(names.begin(), names.end(), is_gguf_model) &&
         !((has(names, "config.json") || has(names, "params.json")) &&
           std::any_of(names.begin(), names.end(), is_top_level_safetensors));
}

std::vector<std::string> gguf_shards(const std::string& name) {
  const SplitName split = split_name(name);
  if (split.count == 0) return {name};
  std::vector<std::string> shards;
  for (int i = 1; i <= split.count; ++i) {
    shards.push_back(fmt::format("{}-{:05}-of-{:05}{}", split.stem, i, split.count, kGguf));
  }
  return shards;
}

std::string gguf_stem(const std::string& name) { return split_name(name).stem; }

std::vector<std::string> gguf_models(const std::vector<std::string>& names) {
  std::map<std::string, std::string> models;  // By stem. A whole file displaces a split copy of itself.
  for (const std::string& name : names) {
    if (!is_gguf_model(name)) continue;
    const SplitName split = split_name(name);
    if (split.count == 0 || !models.contains(split.stem)) models[split.stem] = name;
  }
  std::vector<std::string> files;
  files.reserve(models.size());
  for (const auto& [stem, name] : models) files.push_back(name);
  return files;
}

std::vector<std::string> choose_gguf(const std::vector<std::string>& names, const std::string& tag,
                                     const std::string& origin) {
  const std::vector<std::string> all = gguf_models(names);
  std::vector<std::string> matching;
  for (const std::string& name : all) {
    if (ends_in_tag(name, lower_case(tag))) matching.push_back(name);
  }
  if (all.empty()) fail(ErrorKind::not_found, "{} has no GGUF files to pick '{}' from", origin, tag);
  if (matching.empty()) {
    fail(ErrorKind::not_found, "{} has no GGUF file for '{}'; it has {}", origin, tag, fmt::join(all, ", "));
  }
  if (matching.size() > 1) {
    fail("{} has several GGUF models: {}. Name one, by its path or as OWNER/REPO:Q4_K_M or OWNER/REPO:FILE", origin,
         fmt::join(matching, ", "));
  }
  return gguf_shards(matching.front());
}

Formats choose_formats(const std::vector<std::string>& names, const CheckpointOptions& options) {
  const auto is_mistral = [](FileFormat asked, bool otherwise) {
    return asked == FileFormat::automatic ? otherwise : asked == FileFormat::mistral;
  };
  const bool prefers_mistral = is_mistral(options.config_format, !has(names, "config.json"));
  Formats formats{.tokenizer = options.tokenizer_format};
  formats.mistral_weights =
      is_mistral(options.weights_format, std::ranges::any_of(names, is_mistral_weights) &&
                                             (prefers_mistral || std::ranges::none_of(names, is_transformers_weights)));
  formats.mistral_config =
      is_mistral(options.config_format, has(names, "params.json") && (prefers_mistral || formats.mistral_weights));
  const bool has_tokenizer =
      !find_mistral_tokenizer(names).empty() || (has(names, "tokenizer.model") && !has(names, "tokenizer.json"));
  if (is_mistral(formats.tokenizer, formats.mistral_config && has_tokenizer)) formats.tokenizer = FileFormat::mistral;
  return formats;
}

bool is_tekken(const std::string& name) { return name.find("tekken") != std::string::npos && name.ends_with(".json"); }

int mistral_version(const std::string& name) {
  constexpr std::string_view kMark = ".model.v";
  const size_t mark = name.rfind(kMark);
  int version = 0;
  if (mark != std::string::npos) std::from_chars(&name[mark + kMark.size()], name.data() + name.size(), version);
  return version;
}

std::string choose_tokenizer(const std::vector<std::string>& names, FileFormat format) {
  std::vector<std::string> choices = {find_mistral_tokenizer(names), "tokenizer.model"};
  if (format == FileFormat::transformers) std::swap(choices[0], choices[1]);
  if (format != FileFormat::mistral) {
    choices.insert(choices.begin(), "tokenizer.json");
    choices.insert(choices.end(), {"tiktoken.model", "qwen.tiktoken", "sentencepiece.bpe.model", "vocab.txt"});
  }
  const auto found = std::ranges::find_first_of(choices, names);
  if (found != choices.end()) return *found;
  return format == FileFormat::mistral ? "tekken.json" : "tokenizer.json";
}

SafetensorsFiles choose_safetensors(const std::vector<std::string>& names, bool mistral, const std::string& origin,
                                    const std::function<fs::path(const std::string&)>& locate) {
  const std::string whole = mistral ? "consolidated.safetensors" : "model.safetensors";
  const std::string index = whole + ".index.json";
  if (has(names, whole)) return {{whole}};
  if (has(names, index)) {
    SafetensorsFiles files = read_index(locate(index));
    for (const std::string& name : files.names) {
      if (name.find('/') == std::string::npos && !has(names, name)) {
        fail(ErrorKind::not_found, "the shard {}, which {} names, is missing from {}", name, index, origin);
      }
    }
    return files;
  }
  SafetensorsFiles files;
  std::copy_if(names.begin(), names.end(), std::back_inserter(files.names),
               mistral ? is_mistral_weights : is_transformers_weights);
  if (!files.names.empty()) return files;
  if (std::ranges::any_of(names, is_top_level_safetensors)) {
    fail(ErrorKind::not_found, "{} has no weights in {} format; leave out --load-format", origin,
         mistral ? "Mistral's" : "transformers'");
  }
  if (has(names, "consolidated.00.pth") || has(names, "pytorch_model.bin") ||
      has(names, "pytorch_model.bin.index.json")) {
    fail(ErrorKind::unsupported, "{} has its weights only as PyTorch pickles; convert them to safetensors", origin);
  }
  fail(ErrorKind::not_found, "{} has no .safetensors or .gguf weights", origin);
}

}  // namespace quire
