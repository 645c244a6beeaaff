#include "base/base64.h"
#include "base/checked.h"
#include "base/json.h"
#include "checkpoint/config/config.h"
#include "text/tokenizer/files/companions.h"
#include "text/tokenizer/files/readers.h"
#include "text/tokenizer/files/tokenizer_file.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/steps/bert_steps.h"
#include "text/tokenizer/steps/character_map.h"

namespace quire {
namespace {

using steps::Delimiter;
using steps::Where;

std::vector<Config> children(const Config& parent, std::string_view key) {
  std::vector<Config> result;
  const Json* list = find_member(parent.json(), key);
  if (list == nullptr) return result;
  if (!list->is_array()) fail("{} is not a list", key);
  for (const Json& item : *list)
    result.push_back({std::make_shared<const Json>(item), fmt::format("{}[{}]", key, result.size())});
  return result;
}

// The steps of one stage, with each "Sequence" opened.
void flatten(const Config& step, std::string_view list_key, std::vector<Config>& result) {
  if (step.text("type") != "Sequence") return result.push_back(step);
  for (const Config& child : children(step, list_key)) flatten(child, list_key, result);
}

std::vector<Config> steps_of(const Config& file, std::string_view stage, std::string_view list_key) {
  std::vector<Config> result;
  if (file.has(stage)) flatten(file.child(stage), list_key, result);
  return result;
}

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  fail(ErrorKind::unsupported, "the {} \"{}\" is not supported", what, name);
}

Pattern pattern_of(const Config& step) {
  const Config pattern = step.child("pattern");
  return pattern.has("String") ? Pattern::literal(pattern.text("String")) : Pattern::regex(pattern.text("Regex"));
}

void add_normalizer(const Config& step, std::vector<steps::Normalizer>& list) {
  const std::string type = step.text("type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    list.push_back(steps::unicode_form(type.ends_with('C'), type[2] == 'K'));
  } else if (type == "Lowercase") {
    list.push_back(steps::lowercase());
  } else if (type == "Prepend") {
    list.push_back(steps::prepend(step.text("prepend")));
  } else if (type == "Replace") {
    list.push_back(steps::replace(pattern_of(step), step.text("content")));
  } else if (type == "StripAccents") {
    list.push_back(steps::replace(Pattern::regex(R"(\p{M})"), ""));
  } else if (type == "Strip") {
    if (step.flag("strip_left")) list.push_back(steps::replace(Pattern::regex(R"(\A\s+)"), ""));
    if (step.flag("strip_right")) list.push_back(steps::replace(Pattern::regex(R"((?<!\s)\s++\z)"), ""));
  } else if (type == "Precompiled") {
    const std::string map = step.text("precompiled_charsmap", "");
    if (!map.empty()) list.push_back(steps::character_map(from_base64(map, "precompiled_charsmap")));
  } else if (type == "BertNormalizer") {
    const bool lowercase = step.flag("lowercase", true);
    steps::add_bert_normalizers({.clean_text = step.flag("clean_text", true),
                                 .isolate_ideographs = step.flag("handle_chinese_chars", true),
                                 .strip_accents = step.flag("strip_accents", lowercase),
                                 .lowercase = lowercase},
                                list);
  } else {
    refuse("normalizer", type);
  }
}

Delimiter delimiter_of(const Config& step) {
  const std::string behavior = step.text("behavior", "Isolated");
  if (behavior == "Isolated") return Delimiter::isolated;
  if (behavior == "Removed") return Delimiter::removed;
  if (behavior == "Contiguous") return Delimiter::contiguous;
  if (behavior == "MergedWithPrevious") return Delimiter::merged_with_previous;
  if (behavior == "MergedWithNext") return Delimiter::merged_with_next;
  refuse("split behavior", behavior);
}

Where metaspace_prefix(const Config& step) {
  const std::string scheme = step.text("prepend_scheme", step.flag("add_prefix_space", true) ? "always" : "never");
  if (scheme == "always") return Where::always;
  if (scheme == "first") return Where::first;
  if (scheme == "never") return Where::never;
  refuse("prepend_scheme", scheme);
}

void add_pre_tokenizer(const Config& step, std::vector<steps::PreTokenizer>& list) {
  const std::string type = step.text("type");
  if (type == "Split") {
    list.push_back(steps::split(pattern_of(step), delimiter_of(step), step.flag("invert", false)));
  } else if (type == "ByteLevel") {
    if (step.flag("add_prefix_space", true)) list.push_back(steps::mark_spaces(" ", Where::always));
    if (step.flag("use_regex", true)) list.push_back(steps::split(Pattern::regex(steps::kGpt2Words)));
    list.push_back(steps::byte_level());
  } else if (type == "Metaspace") {
    const std::string mark = step.text("replacement");
    list.push_back(steps::mark_spaces(mark, metaspace_prefix(step)));
    if (step.flag("split", true)) list.push_back(steps::split(Pattern::literal(mark), Delimiter::merged_with_next));
  } else if (type == "BertPreTokenizer") {
    steps::add_bert_pre_tokenizers(list);
  } else if (type == "WhitespaceSplit") {
    list.push_back(steps::split(Pattern::regex(R"(\s+)"), Delimiter::removed));
  } else if (type == "Digits") {
    list.push_back(steps::split(Pattern::regex(step.flag("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)")));
  } else if (type == "Punctuation") {
    list.push_back(steps::split(Pattern::regex(steps::kPunctuation), delimiter_of(step)));
  } else {
    refuse("pre-tokenizer", type);
  }
}

std::vector<PairPart> template_of(const Config& step, std::string_view key) {
  std::vector<PairPart> result;
  for (const Config& piece : children(step, key)) {
    const bool is_text = piece.has("Sequence");
    const Config entry = piece.child(is_text ? "Sequence" : "SpecialToken");
    PairPart& part = result.emplace_back(PairPart{.in_second_segment = entry.number("type_id", 0) != 0});
    if (is_text) {
      part.kind = entry.text("id") == "A" ? PairPart::Kind::first_text : PairPart::Kind::second_text;
      continue;
    }
    for (const int64_t id : step.child("special_tokens").child(entry.text("id")).integers("ids")) {
      part.tokens.push_back(checked_cast<TokenId>(id, "a token id"));
    }
  }
  return result;
}

void add_post_processor(const Config& step, TokenizerParts& parts) {
  const std::string type = step.text("type");
  if (type == "ByteLevel") return;  // It only moves offsets.
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    const auto token = [&](std::string_view key) {
      const Json* entry = find_member(step.json(), key);
      return token_id_of(entry != nullptr && entry->is_array() && entry->size() == 2 ? &entry->back() : nullptr, key);
    };
    const bool is_bert = type == "BertProcessing";
    parts.prefix = {token("cls")};
    parts.suffix = {token("sep")};
    return parts.set_pair(std::vector<TokenId>(is_bert ? 1 : 2, token("sep")), is_bert);
  }
  if (type != "TemplateProcessing") refuse("post-processor", type);
  std::vector<TokenId> before;
  std::vector<TokenId>* side = &before;
  for (const PairPart& part : template_of(step, "single")) {
    if (part.kind != PairPart::Kind::tokens) side = &parts.suffix;
    side->insert(side->end(), part.tokens.begin(), part.tokens.end());
  }
  parts.prefix.insert(parts.prefix.begin(), before.begin(), before.end());
  if (std::vector<PairPart> pair = template_of(step, "pair"); !pair.empty()) parts.pair = std::move(pair);
}

// Only decoders that give each token bytes of its own are taken, since grammars and streaming depend on that.
void read_decoders(const Config& file, TokenizerParts& parts) {
  if (!file.has("decoder")) fail(ErrorKind::unsupported, "it has no decoder");
  bool fused = false;
  for (const Config& step : steps_of(file, "decoder", "decoders")) {
    const std::string type = step.text("type");
    if (type == "ByteLevel") {
      parts.decoders.push_back(steps::from_byte_level());
    } else if (type == "ByteFallback") {
      parts.decoders.push_back(steps::from_byte_fallback());
    } else if (type == "Replace") {
      parts.decoders.push_back(steps::replace_in_token(step.child("pattern").text("String"), step.text("content")));
    } else if (type == "Metaspace") {
      parts.decoders.push_back(steps::replace_in_token(step.text("replacement"), " "));
      parts.strips_leading_space = metaspace_prefix(step) != Where::never;
    } else if (type == "WordPiece") {
      parts.decoders.push_back(steps::from_word_piece(step.text("prefix", "##"), step.flag("cleanup", true)));
      parts.strips_leading_space = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused && step.text("content") == " " && step.number("start") <= 1 &&
               step.number("stop") == 0) {
      parts.strips_leading_space = step.number("start") == 1;
    } else {
      refuse("decoder", type);
    }
  }
}

void read_unigram(const Config& model, TokenizerParts& parts) {
  UnigramOptions& options = parts.unigram.emplace();
  options.unknown = token_id_of(find_member(model.json(), "unk_id"), "model.unk_id");
  options.byte_fallback = model.flag("byte_fallback", false);
  const Json* pieces = find_member(model.json(), "vocab");
  if (pieces == nullptr || !pieces->is_array()) fail("model.vocab is not a list");
  TokenStrings spellings;
  for (const Json& piece : *pieces) {
    if (!piece.is_array() || piece.size() != 2 || !piece[0].is_string() || !piece[1].is_number()) {
      fail("model.vocab has an entry that is not a piece and its score");
    }
    spellings.set(std::ssize(options.scores), piece[0].get_ref<const std::string&>());
    options.scores.push_back(piece[1].get<double>());
  }
  parts.vocabulary = Vocabulary(std::move(spellings));
}

void read_word_piece(const Config& model, TokenizerParts& parts) {
  const std::optional<TokenId> unknown = parts.vocabulary.find(model.text("unk_token"));
  if (!unknown) fail("model.unk_token is not in the vocabulary");
  parts.word_piece = {.unknown = *unknown,
                      .continuation = model.text("continuing_subword_prefix", "##"),
                      .max_characters = static_cast<size_t>(model.size("max_input_chars_per_word", 100))};
}

void read_model(const Config& model, TokenizerFile& file, TokenizerParts& parts) {
  // Old files name no type.
  const std::string_view guess = model.has("merges")                     ? "BPE"
                                 : model.has("max_input_chars_per_word") ? "WordPiece"
                                                                         : "Unigram";
  const std::string type = model.text("type", guess);
  if (type == "Unigram") return read_unigram(model, parts);
  if (type != "BPE" && type != "WordPiece") refuse("model", type);
  parts.vocabulary = Vocabulary(std::move(file.spellings));
  if (parts.vocabulary.size() == 0) fail("model.vocab is empty");
  if (type == "WordPiece") return read_word_piece(model, parts);

  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.text(key, "").empty()) refuse("BPE option", key);
  }
  if (model.number("dropout", 0) != 0) refuse("BPE option", "dropout");
  const TokenStrings merges = std::move(file.merges);
  parts.merges.reserve(merges.size() / 2);
  for (int i = 0; i < merges.size(); i += 2) {
    parts.merges.push_back(resolve_merge(parts.vocabulary, merges[i], merges[i + 1], parts.merges.size()));
  }
  parts.bpe = {.byte_fallback = model.flag("byte_fallback", false),
               .unknown = parts.vocabulary.find(model.text("unk_token", "")),
               .fuse_unknown = model.flag("fuse_unk", false),
               .whole_words = model.flag("ignore_merges", false)};
}

}  // namespace

TokenizerParts read_tokenizer_json(const std::filesystem::path& path) {
  TokenizerFile file = parse_tokenizer_file(path);
  const Config settings(file.settings, path.filename().string());
  TokenizerParts parts;
  for (const char* key : {"normalizer", "pre_tokenizer", "model", "post_processor", "decoder"}) {
    parts.rules += dump_json(settings.child(key).json());
  }
  read_model(settings.child("model"), file, parts);
  for (const Config& entry : children(settings, "added_tokens")) {
    parts.added_tokens.push_back(
        added_token_of(entry, token_id_of(find_member(entry.json(), "id"), entry.origin() + ".id")));
  }
  for (const Config& step : steps_of(settings, "normalizer", "normalizers")) add_normalizer(step, parts.normalizers);
  for (const Config& step : steps_of(settings, "pre_tokenizer", "pretokenizers"))
    add_pre_tokenizer(step, parts.pre_tokenizers);
  for (const Config& step : steps_of(settings, "post_processor", "processors")) add_post_processor(step, parts);
  read_decoders(settings, parts);
  read_companions(path.parent_path(), true, parts);
  return parts;
}

}  // namespace quire
