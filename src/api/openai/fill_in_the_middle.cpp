#include "api/openai/fill_in_the_middle.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "serving/input/early_checks.h"
#include "serving/input/request_error.h"

namespace quire::api {
namespace {

// The tokens that go before each part, as a vocabulary spells them.
struct Marking {
  std::string_view prefix;
  std::string_view suffix;
  std::string_view middle;  // Empty: the suffix comes first, and the reply follows the prefix directly.
};

constexpr std::array kMarkings = {
    Marking{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},     // Qwen, CodeGemma
    Marking{"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},           // StarCoder, Granite
    Marking{"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},           // SantaCoder
    Marking{"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},     // DeepSeek
    Marking{"▁<PRE>", "▁<SUF>", "▁<MID>"},                             // Code Llama
    Marking{"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},  // GLM
    Marking{"[PREFIX]", "[SUFFIX]", ""},                               // Codestral
};

// A middle may end with one of these, which a model's configs seldom list.
constexpr std::array<std::string_view, 9> kEnds = {"<|endoftext|>", "▁<EOT>",       "<|fim_pad|>",
                                                   "<fim_pad>",     "<|file_sep|>", "<|file_separator|>",
                                                   "<file_sep>",    "<repo_name>",  "<|repo_name|>"};

const Marking* marking_of(const Tokenizer& tokenizer) {
  for (const Marking& marking : kMarkings) {
    if (tokenizer.find(marking.prefix) && tokenizer.find(marking.suffix) &&
        (marking.middle.empty() || tokenizer.find(marking.middle))) {
      return &marking;
    }
  }
  return nullptr;
}

// Code that spells a special token is still code.
std::vector<TokenId> encode_code(const Tokenizer& tokenizer, std::string_view code) {
  const std::array whole = {ByteRange{0, code.size()}};
  return tokenizer.encode(code, false, whole);
}

// SentencePiece puts a space before a text, and a suffix must not gain one. So it follows a character that joins with
// nothing, whose tokens are then dropped.
std::vector<TokenId> encode_suffix(const Tokenizer& tokenizer, const std::string& suffix) {
  const std::string lead = tokenizer.strips_leading_space() ? "☺" : "";
  std::vector<TokenId> tokens = encode_code(tokenizer, lead + suffix);
  const std::vector<TokenId> dropped = encode_code(tokenizer, lead);
  tokens.erase(tokens.begin(), std::ranges::mismatch(tokens, dropped).in1);
  return tokens;
}

std::vector<TokenId> marked(const Tokenizer& tokenizer, std::string_view marker, std::vector<TokenId> tokens) {
  tokens.insert(tokens.begin(), tokenizer.find(marker).value());
  return tokens;
}

void append(std::vector<TokenId>& tokens, const std::vector<TokenId>& more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

// As Qwen2.5-Coder was trained on a repository. A model without those tokens reads the files one after another.
std::vector<TokenId> encode_files(const Tokenizer& tokenizer, const std::vector<Surroundings::File>& files,
                                  int context) {
  constexpr std::string_view kSeparator = "<|file_sep|>";
  constexpr std::string_view kRepository = "<|repo_name|>";
  const bool has_marks = !files.empty() && tokenizer.find(kSeparator) && tokenizer.find(kRepository);
  std::vector<TokenId> tokens;
  if (has_marks) tokens = marked(tokenizer, kRepository, encode_code(tokenizer, "project\n"));
  for (const auto& [name, text] : files) {
    check_text_size(tokenizer, name + text, context - std::min(context, static_cast<int>(tokens.size())),
                    "input_extra");
    append(tokens, has_marks ? marked(tokenizer, kSeparator, encode_code(tokenizer, fmt::format("{}\n{}", name, text)))
                             : encode_code(tokenizer, text + "\n\n"));
  }
  if (has_marks) append(tokens, marked(tokenizer, kSeparator, encode_code(tokenizer, "filename\n")));
  return tokens;
}

}  // namespace

bool can_fill_in_the_middle(const Tokenizer& tokenizer) { return marking_of(tokenizer) != nullptr; }

void fill_in_the_middle(const ServedModel& model, const std::string& suffix, GenerationRequest& request,
                        const Surroundings& surroundings) {
  const Tokenizer& tokenizer = *model.text().tokenizer("suffix");
  if (!can_fill_in_the_middle(tokenizer)) {
    reject("suffix", "is not supported: this model has no fill-in-the-middle tokens, such as <|fim_prefix|>");
  }
  const Marking& marking = *marking_of(tokenizer);
  if (request.truncate_prompt_tokens) reject("suffix", "cannot be combined with `truncate_prompt_tokens`");

  const int context = model.info().max_model_len;
  check_text_size(tokenizer, suffix, context, "suffix");
  const std::vector<TokenId> after = marked(tokenizer, marking.suffix, encode_suffix(tokenizer, suffix));
  if (const size_t total = after.size() * request.prompts.size(); total > kMaxRequestTokens) {
    reject("suffix", "times the number of prompts comes to {} tokens; the limit is {}", total, kMaxRequestTokens);
  }
  check_text_size(tokenizer, surroundings.start_of_middle, context, "prompt");
  for (Prompt& prompt : request.prompts) {
    const auto* text = std::get_if<std::string>(&prompt);
    if (text == nullptr) reject("suffix", "needs a `prompt` of text, not of token ids");
    check_text_size(tokenizer, *text, context, "prompt");
    const std::vector<TokenId> before = marked(tokenizer, marking.prefix, encode_code(tokenizer, *text));
    std::vector<TokenId> tokens = tokenizer.encode("", request.add_special_tokens);
    append(tokens, encode_files(tokenizer, surroundings.other_files, context));
    for (const auto* part : marking.middle.empty() ? std::array{&after, &before} : std::array{&before, &after}) {
      append(tokens, *part);
    }
    if (!marking.middle.empty()) tokens.push_back(tokenizer.find(marking.middle).value());
    append(tokens, encode_suffix(tokenizer, surroundings.start_of_middle));
    prompt = std::move(tokens);
  }

  if (request.ignore_eos) return;
  const auto stop_at = [&](std::string_view spelling) {
    const std::optional<TokenId> token = spelling.empty() ? std::nullopt : tokenizer.find(spelling);
    if (token && *token < model.info().vocabulary && std::ranges::count(model.defaults().end_tokens, *token) == 0) {
      request.sampling.stop_tokens.push_back(*token);
    }
  };
  std::ranges::for_each(kEnds, stop_at);
  std::ranges::for_each(std::array{marking.prefix, marking.suffix, marking.middle}, stop_at);
}

}  // namespace quire::api
