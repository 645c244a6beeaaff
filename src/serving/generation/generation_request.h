#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/request.h"
#include "serving/input/field.h"
#include "text/grammar/grammar.h"

namespace quire {

enum class ToolUse { automatic, none, required };

// `messages` and `tools` are as OpenAI's chat API spells them.
struct Conversation {
  Field messages;
  Field tools;
  // Those that the prompt lists at its start, if not `tools`. A list that never changes keeps that start cached.
  Field listed_tools;
  Field documents;
  Field template_kwargs;
  Field processor_kwargs;
  std::string chat_template;  // Empty: the server's.
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  std::optional<bool> thinking;
  std::string reasoning_effort;

  ToolUse tool_use = ToolUse::automatic;
  std::string required_tool;  // Empty: any.
  bool parallel_tool_calls = true;
  bool forbid_other_calls = false;  // Keep the model from calling what is not among `tools`.
};

// A text with a placeholder for each of `media`, which is vLLM's `multi_modal_data` with URLs.
struct TextWithMedia {
  std::string text;
  Field media;
  Field processor_kwargs;
};

using Prompt = std::variant<std::string, std::vector<TokenId>, Conversation, TextWithMedia>;

// What every protocol's request becomes.
struct GenerationRequest {
  std::string id;
  std::vector<Prompt> prompts;
  std::string prompt_field = "prompt";        // Its name in errors.
  bool add_special_tokens = false;            // To text and conversations; token ids are never touched.
  std::optional<int> truncate_prompt_tokens;  // -1: to what fits.
  bool truncate_right = false;

  int n = 1;
  bool beam_search = false;
  double length_penalty = 1;

  // Start from the model's defaults. Its seed, choice, max_tokens and banned_phrases are set from the fields below, and
  // the model's end tokens are added to its stop tokens.
  SamplingParams sampling;
  std::optional<int64_t> seed;
  std::optional<int> max_tokens;  // Unset: to the end of the context.
  bool fit_max_tokens = false;    // Lower `max_tokens` to what the context has room for, and do not refuse.
  bool ignore_eos = false;
  std::vector<std::string> stop;
  std::vector<std::string> bad_words;
  std::optional<GrammarSpec> grammar;
  GrammarSpec grammar_options;  // The whitespace and property rules that `grammar` starts from.
  std::optional<int> thinking_token_budget;
  Field rule_arguments;  // For the plugins' logits rules.

  std::optional<int> engine;  // Unset: the dispatcher's choice.
  int64_t priority = 0;
  std::string cache_salt;
  std::shared_ptr<const Adapter> adapter;

  bool stream = false;
  int stream_interval = 1;
  bool skip_special_tokens = true;
  bool include_stop_in_output = false;
  bool include_reasoning = true;
  bool parse_reply = true;  // False leaves a conversation's reasoning and calls in its text.
};

}  // namespace quire
