// Mistral's tekken.json: tiktoken's encoding, with the special tokens before the ranks.

#include <algorithm>

#include "base/base64.h"
#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config/model_config.h"
#include "text/tokenizer/files/readers.h"
#include "text/tokenizer/files/word_splits.h"

namespace quire {
namespace {

constexpr int kMostSpecialTokens = 1 << 16;

// Files up to version 7 may list none.
constexpr std::string_view kFirstSpecialTokens[] = {"<unk>",
                                                    "<s>",
                                                    "</s>",
                                                    "[INST]",
                                                    "[/INST]",
                                                    "[AVAILABLE_TOOLS]",
                                                    "[/AVAILABLE_TOOLS]",
                                                    "[TOOL_RESULTS]",
                                                    "[/TOOL_RESULTS]",
                                                    "[TOOL_CALLS]",
                                                    "[IMG]",
                                                    "<pad>",
                                                    "[IMG_BREAK]",
                                                    "[IMG_END]",
                                                    "[PREFIX]",
                                                    "[MIDDLE]",
                                                    "[SUFFIX]",
                                                    "[SYSTEM_PROMPT]",
                                                    "[/SYSTEM_PROMPT]",
                                                    "[TOOL_CONTENT]"};

// The member `key` of each of the first `most` entries of `list`, which must be in the order of their ranks.
std::vector<std::string_view> ranked_texts(const Config& file, std::string_view list, std::string_view key,
                                           size_t most) {
  const Json* entries = find_member(file.json(), list);
  if (entries == nullptr || !entries->is_array()) fail("the list '{}' is missing", list);
  std::vector<std::string_view> texts;
  for (size_t i = 0; i < std::min(entries->size(), most); ++i) {
    const Json* rank = find_member((*entries)[i], "rank");
    const Json* text = find_member((*entries)[i], key);
    if (rank == nullptr || *rank != i || text == nullptr || !text->is_string()) {
      fail("{}[{}] must have the rank {} and the text '{}'", list, i, i, key);
    }
    texts.emplace_back(text->get_ref<const std::string&>());
  }
  return texts;
}

int version_of(const Config& config) {
  const std::string name = config.text("version");
  for (const int version : MistralFormat::kVersions) {
    if (name == fmt::format("v{}", version)) return version;
  }
  fail(ErrorKind::unsupported, "its version is '{:.40}', and the last that Quire knows is v{}; use --tokenizer-mode hf",
       name, MistralFormat::kVersions.back());
}

}  // namespace

TokenizerParts read_tekken(const std::filesystem::path& path) {
  const Config file = read_config(path);
  const Config config = file.child("config");
  const int version = version_of(config);
  const int specials = config.size("default_num_special_tokens");
  const int size = config.size("default_vocab_size");
  if (specials > std::min(size, kMostSpecialTokens)) {
    fail("{} of its {} tokens are special; at most {} may be", specials, size, std::min(size, kMostSpecialTokens));
  }

  // The list is longer than the vocabulary that the model was trained with.
  TokenStrings tokens;
  for (TokenId id = specials;
       const std::string_view text : ranked_texts(file, "vocab", "token_bytes", size - specials)) {
    tokens.set(id++, from_base64(text, "a token of 'vocab'"));
  }
  if (tokens.size() != size) fail("'vocab' is too short for a default_vocab_size of {}", size);
  TokenizerParts parts;
  const std::string pattern = config.text("pattern");
  set_ranked_bytes(tokens, {.patterns = {pattern}}, parts);

  const std::vector<std::string_view> named =
      version <= 7 && !file.has("special_tokens")
          ? std::vector(std::begin(kFirstSpecialTokens), std::end(kFirstSpecialTokens))
          : ranked_texts(file, "special_tokens", "token_str", specials);
  for (TokenId id = 0; id < specials; ++id) {
    parts.added_tokens.push_back(
        {.id = id,
         .content = id < std::ssize(named) ? std::string(named[id]) : fmt::format("<SPECIAL_{}>", id),
         .special = true});
  }
  const auto has = [&](std::string_view content) { return std::ranges::count(named, content) > 0; };
  if (!has("<s>") || !has("</s>")) fail("'special_tokens' lacks <s> or </s>");
  parts.named_tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}};
  parts.prefix = {static_cast<TokenId>(std::ranges::find(named, "<s>") - named.begin())};
  parts.set_pair(parts.prefix, false);

  const Config effort = file.child("model_settings_builder").child("reasoning_effort");
  parts.mistral = {.version = version,
                   .has_thinking = version >= 13 && has("[THINK]") && has("[/THINK]"),
                   .efforts = effort.texts("values"),
                   .default_effort = effort.text("default", "")};
  return parts;
}

}  // namespace quire
