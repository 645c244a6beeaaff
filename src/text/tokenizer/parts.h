#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/steps.h"

namespace quire {

// A tokenizer as its files describe it, whatever their format.
struct TokenizerParts {
  std::vector<AddedToken> added_tokens;
  std::vector<steps::Normalizer> normalizers;
  std::vector<steps::PreTokenizer> pre_tokenizers;

  Vocabulary vocabulary;
  std::vector<Merge> merges;
  BpeOptions bpe;

  std::vector<TokenId> prefix;  // What `add_special_tokens` adds, as is the next.
  std::vector<TokenId> suffix;

  std::vector<steps::Decoder> decoders;
  bool strips_leading_space = false;

  std::map<std::string, std::string> named_tokens;
  std::vector<TokenId> end_tokens;  // Beside the one named "eos_token".
};

// Also reads the tokenizer_config.json, special_tokens_map.json and config.json that lie beside `path`.
TokenizerParts read_tokenizer_json(const std::filesystem::path& path);

TokenizerParts read_gguf_vocabulary(const Json& metadata);

}  // namespace quire
