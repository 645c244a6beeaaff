#include <editline/readline.h>
#include <poll.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "api/fields/conversation_fields.h"
#include "base/files.h"
#include "base/log.h"
#include "base/terminal/printable.h"
#include "checkpoint/system.h"
#include "cli/chat/partner.h"
#include "cli/commands.h"
#include "cli/text_lines.h"
#include "media/fetch/data_url.h"
#include "media/image/decode.h"
#include "serving/flags/engine_flags.h"
#include "serving/flags/model_flags.h"
#include "serving/flags/rank_flags.h"

namespace quire {
namespace {

using enum Flag::Kind;

constexpr std::string_view kQuotes = R"(""")";
constexpr std::string_view kHelp = R"(/clear       Start again
/image FILE  Add a picture, or its address, to your next message; /video and /audio do likewise
/exit        Leave; so does Ctrl-D
"""          Begin and end a message of several lines. Pasted lines need none
Ctrl-C stops a reply.
)";

volatile std::sig_atomic_t interrupted = 0;

// While it lives, Ctrl-C only sets `interrupted`.
class InterruptTrap {
 public:
  InterruptTrap() {
    interrupted = 0;
    before_ = std::signal(SIGINT, [](int /*number*/) { interrupted = 1; });
  }
  ~InterruptTrap() { std::signal(SIGINT, before_); }
  InterruptTrap(const InterruptTrap&) = delete;
  InterruptTrap& operator=(const InterruptTrap&) = delete;

 private:
  void (*before_)(int);
};

// The answer goes to standard output and the reasoning, dimmed, to standard error.
void show(const Block& block) {
  std::FILE* stream = block.kind == Block::Kind::reasoning ? stderr : stdout;
  const bool dim = stream == stderr && isatty(STDERR_FILENO) != 0;
  fmt::print(stream, "{}{}{}", dim ? "\x1b[2m" : "", printable(block.text, "\n\t"), dim ? "\x1b[0m" : "");
  std::fflush(stream);
}

std::optional<std::string> read_line(bool interactive, const char* prompt) {
  char* line = nullptr;
  size_t capacity = 0;
  ssize_t size = -1;
  if (!interactive) {
    size = getline(&line, &capacity, stdin);
  } else if ((line = readline(prompt)) != nullptr) {
    size = static_cast<ssize_t>(std::string_view(line).size());
    if (size > 0) add_history(line);
  }
  const std::unique_ptr<char, void (*)(void*)> owner(line, std::free);
  if (size < 0) return std::nullopt;
  return std::string(clean_line({line, static_cast<size_t>(size)}));
}

// Nobody types the next line this soon.
bool is_pasting() {
  constexpr int kMilliseconds = 30;
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, kMilliseconds) > 0;
}

// From a file or a pipe, each line is a turn.
std::optional<std::string> read_turn(bool interactive) {
  std::optional<std::string> turn = read_line(interactive, "> ");
  if (!turn || !interactive || turn->starts_with("/image ") || *turn == "/clear" || *turn == "/exit") return turn;
  const bool is_quoted = turn->starts_with(kQuotes) && !is_pasting();
  if (is_quoted) turn->erase(0, kQuotes.size());
  while (is_quoted ? !turn->ends_with(kQuotes) : is_pasting()) {
    const std::optional<std::string> line = read_line(true, ". ");
    if (!line) return turn;
    *turn += (turn->empty() ? "" : "\n") + *line;
  }
  return is_quoted ? trimmed(turn->substr(0, turn->size() - kQuotes.size())) : turn;
}

// A terminal quotes a file that is dropped on it, or escapes its spaces.
std::filesystem::path path_as_typed(std::string typed) {
  if (typed.size() > 1 && (typed[0] == '\'' || typed[0] == '"') && typed.back() == typed[0]) {
    return typed.substr(1, typed.size() - 2);
  }
  std::erase(typed, '\\');
  return typed.starts_with("~/") ? environment("HOME") + typed.substr(1) : typed;
}

struct MediumKind {
  Modality modality;
  std::string_view part_type;
};

// Null unless the line is "/image FILE" or the like.
const MediumKind* medium_command(const std::string& line) {
  static constexpr MediumKind kKinds[] = {
      {Modality::image, "image_url"}, {Modality::video, "video_url"}, {Modality::audio, "audio_url"}};
  for (const MediumKind& kind : kKinds) {
    if (line.starts_with(fmt::format("/{} ", name_of(kind.modality)))) return &kind;
  }
  return nullptr;
}

api::ContentPart read_medium(const MediumKind& kind, const std::string& typed) {
  if (typed.starts_with("http://") || typed.starts_with("https://")) return {typed, kind.part_type};
  const std::string bytes = read_file(path_as_typed(typed));
  if (kind.modality == Modality::image) read_image_size(bytes);
  return {to_data_url(bytes), kind.part_type};
}

class ChatCommand : public Command {
 public:
  Flags flags() override {
    options_.engine.max_num_seqs = 1;
    Flags flags;
    add_model_flags(flags, options_);
    flags.insert(
        flags.end(),
        {{"--url", "URL", "Talk to the server there, such as http://localhost:8000, and load no model", value,
          into(url_)},
         {"--api-key", "KEY", "That server's key (OPENAI_API_KEY)", value, into(api_key_)},
         {"--system-prompt", "TEXT", "The conversation's first message", value, into(system_prompt_)},
         {"--temperature", "T", "0 always picks the likeliest token (the model's)", value, into(settings_.temperature)},
         {"--max-tokens", "N", "The longest reply (what the context has room for)", value,
          into(settings_.max_tokens)}});
    return flags;
  }

  int run() override {
    if (url_.empty()) {
      require_model(options_.checkpoint);
      if (!lead_ranks(options_.checkpoint, options_.engine)) return 0;
      partner_ = load_partner(options_, settings_);
    } else {
      partner_ =
          reach_partner(url_, api_key_.value_or(environment("OPENAI_API_KEY")), options_.checkpoint.model, settings_);
    }
    const bool interactive = isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0;
    if (interactive) {
      std::setlocale(LC_CTYPE, "");
      fmt::print("{}. Ctrl-C stops a reply, /help lists the commands, and /exit or Ctrl-D leaves.\n",
                 printable(partner_->description()));
    }
    start_conversation();
    for (std::optional<std::string> line; (line = read_turn(interactive)) && *line != "/exit";) {
      if (*line == "/clear") {
        start_conversation();
      } else if (*line == "/help") {
        fmt::print("{}", kHelp);
      } else if (const auto* kind = medium_command(*line)) {
        reporting(interactive, [&] { media_.push_back(read_medium(*kind, trimmed(line->substr(line->find(' '))))); });
      } else if (!line->empty() && !take_turn(*line, interactive) && !interactive) {
        return 128 + SIGINT;
      }
    }
    return 0;
  }

 private:
  void start_conversation() {
    transcript_ = {};
    media_.clear();
    if (!system_prompt_.empty()) transcript_.add_message("system", {system_prompt_});
  }

  // At a terminal, what fails is forgotten and the chat goes on.
  template <typename Work>
  static void reporting(bool interactive, const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      if (!interactive) throw;
      log_error("{}", error.what());
    }
  }

  // False where the user stopped the reply.
  bool take_turn(const std::string& line, bool interactive) {
    api::Transcript transcript = transcript_;
    api::ContentParts parts = std::exchange(media_, {});
    parts.emplace_back(line);
    transcript.add_message("user", parts);
    reporting(interactive, [&] {
      const std::vector<Block> blocks = stream_reply(transcript.finish());
      transcript.add_reasoning(joined_text(blocks, Block::Kind::reasoning));
      transcript.add_message("assistant", {joined_text(blocks, Block::Kind::content)});
      transcript_ = std::move(transcript);
    });
    return interrupted == 0;
  }

  std::vector<Block> stream_reply(Conversation conversation) const {
    const InterruptTrap trap;
    std::vector<Block> blocks;
    const auto add = [&](Block block) {
      if (!blocks.empty() && !block.continues(blocks.back())) show({blocks.back().kind, "\n"});
      show(block);
      append_block(blocks, std::move(block));
    };
    const std::optional<int64_t> cut_at =
        partner_->reply(std::move(conversation), add, [] { return interrupted != 0; });
    show({.text = "\n"});
    if (cut_at) log_warning("the reply was cut off after {} tokens", *cut_at);
    return blocks;
  }

  ModelOptions options_;
  std::string url_;
  std::optional<std::string> api_key_;
  std::string system_prompt_;
  ChatSettings settings_;
  std::unique_ptr<Partner> partner_;
  api::Transcript transcript_;
  api::ContentParts media_;  // For the next message.
};

}  // namespace

std::unique_ptr<Command> make_chat_command() { return std::make_unique<ChatCommand>(); }

}  // namespace quire
