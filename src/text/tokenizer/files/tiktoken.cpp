// tiktoken's files: a token in base64 and its rank on each line. The pattern that cuts words, and the special tokens,
// are in each maker's Python, so they are known here by the maker.

#include <algorithm>
#include <charconv>

#include "base/base64.h"
#include "base/error.h"
#include "base/files.h"
#include "checkpoint/config/model_config.h"
#include "text/tokenizer/files/companions.h"
#include "text/tokenizer/files/readers.h"
#include "text/tokenizer/files/word_splits.h"

namespace quire {
namespace {

constexpr int kLlama3Ranks = 128000;

struct Maker {
  std::string_view split;
  std::vector<std::string> special_tokens;  // They follow the last rank.
  std::vector<std::string_view> prefix;
  std::map<std::string, std::string> named_tokens;
  std::vector<std::string_view> end_tokens;
  // The maker's code never makes these of a message's text, though its files do not call them special.
  std::vector<std::string_view> markup;
};

void add_numbered(Maker& maker, std::string_view stem, int first, size_t total) {
  while (maker.special_tokens.size() < total) maker.special_tokens.push_back(fmt::format("<|{}_{}|>", stem, first++));
}

Maker kimi(int ranks) {
  Maker maker{.split = "kimi-k2", .special_tokens = {"[BOS]", "[EOS]"}};
  maker.named_tokens = {{"bos_token", "[BOS]"}, {"eos_token", "[EOS]"}};
  maker.markup = {"<|open|>", "<|close|>", "<|sep|>"};
  add_numbered(maker, "reserved_token", ranks + 2, 256);
  return maker;
}

Maker qwen() {
  Maker maker{.split = "qwen2",
              .special_tokens = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"},
              .named_tokens = {{"eos_token", "<|endoftext|>"}},
              .end_tokens = {"<|im_end|>"}};
  add_numbered(maker, "extra", 0, 208);
  return maker;
}

Maker llama3() {
  Maker maker{.split = "llama3",
              .special_tokens = {"<|begin_of_text|>", "<|end_of_text|>", "<|reserved_special_token_0|>",
                                 "<|reserved_special_token_1|>", "<|finetune_right_pad_id|>", "<|step_id|>",
                                 "<|start_header_id|>", "<|end_header_id|>", "<|eom_id|>", "<|eot_id|>",
                                 "<|python_tag|>", "<|image|>"},
              .prefix = {"<|begin_of_text|>"},
              .named_tokens = {{"bos_token", "<|begin_of_text|>"}, {"eos_token", "<|end_of_text|>"}},
              .end_tokens = {"<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"}};
  add_numbered(maker, "reserved_special_token", 2, 256);
  return maker;
}

Maker maker_of(const std::filesystem::path& path, int ranks) {
  const std::string type =
      read_optional_config(path.parent_path() / "tokenizer_config.json").text("tokenizer_class", "");
  if (type == "TikTokenTokenizer" || (type.empty() && path.filename() == "tiktoken.model")) return kimi(ranks);
  if (type == "QWenTokenizer" || path.filename() == "qwen.tiktoken") return qwen();
  if (type == "ChatGLM4Tokenizer") return {.split = "glm4", .prefix = {"[gMASK]", "<sop>"}};
  if (ranks == kLlama3Ranks) return llama3();
  fail(ErrorKind::unsupported,
       "a tiktoken file does not say how text is cut into words, and this one is not Kimi's, Llama 3's, Qwen's or "
       "GLM-4's; give --tokenizer the model's tokenizer.json");
}

TokenStrings read_ranks(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  TokenStrings tokens;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (line.empty()) continue;
    const size_t space = std::min(line.find(' '), line.size() - 1);
    int rank = 0;
    const auto [end, error] = std::from_chars(line.data() + space + 1, line.data() + line.size(), rank);
    if (error != std::errc() || end != line.data() + line.size()) {
      fail("it is no SentencePiece model, and its line {} is not a token and a rank, as in tiktoken's files", number);
    }
    if (!tokens[rank].empty()) fail("line {} repeats the rank {}", number, rank);
    tokens.set(rank, from_base64(line.substr(0, space), fmt::format("the token on line {}", number)));
  }
  return tokens;
}

}  // namespace

TokenizerParts read_tiktoken(const std::filesystem::path& path) {
  const TokenStrings tokens = read_ranks(read_file(path));
  const Maker maker = maker_of(path, tokens.size());
  TokenizerParts parts;
  set_ranked_bytes(tokens, word_split(maker.split), parts);
  read_companions(path.parent_path(), false, parts);
  std::vector<AddedToken> own;
  for (TokenId id = tokens.size(); const std::string& content : maker.special_tokens) {
    own.push_back({.id = id++, .content = content, .special = true});
  }
  add_own_tokens(std::move(own), parts);

  const auto find = [&](std::string_view content) {
    return std::ranges::find(parts.added_tokens, content, &AddedToken::content);
  };
  for (const std::string_view content : maker.prefix) {
    if (find(content) == parts.added_tokens.end()) fail("tokenizer_config.json does not list the token {}", content);
    parts.prefix.push_back(find(content)->id);
  }
  for (const std::string_view content : maker.end_tokens) {
    if (find(content) != parts.added_tokens.end()) parts.end_tokens.push_back(find(content)->id);
  }
  for (const std::string_view content : maker.markup) {
    if (find(content) != parts.added_tokens.end()) find(content)->special = true;
  }
  parts.named_tokens.insert(maker.named_tokens.begin(), maker.named_tokens.end());
  parts.set_pair(parts.prefix, false);
  return parts;
}

}  // namespace quire
