#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "base/suggestion.h"
#include "checkpoint/system.h"
#include "cli/commands.h"
#include "serving/flags/syntax/flag_parser.h"
#include "serving/flags/vllm/vllm_flags.h"

namespace quire {
namespace {

struct CommandEntry {
  std::string_view name;
  std::string_view summary;
  std::string_view example;
  std::unique_ptr<Command> (*make)();
  bool takes_vllms_flags = false;
  std::string_view log_level = "info";
};

constexpr std::array kCommands = {
    CommandEntry{"serve", "Serve models over OpenAI's, Anthropic's and Ollama's APIs",
                 "quire serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000", make_serve_command, true},
    CommandEntry{"chat", "Talk to a model in the terminal", "quire chat HuggingFaceTB/SmolLM2-135M-Instruct",
                 make_chat_command, false, "warning"},
    CommandEntry{"run-batch", "Answer a file of requests in OpenAI's batch format",
                 "quire run-batch HuggingFaceTB/SmolLM2-135M-Instruct -i requests.jsonl -o results.jsonl",
                 make_run_batch_command, true},
    CommandEntry{"transcribe", "Write out the speech in a file, as text or subtitles",
                 "quire transcribe openai/whisper-base talk.mp3", make_transcribe_command, false, "warning"},
    CommandEntry{"pull", "Download a model, and print where it is", "quire pull HuggingFaceTB/SmolLM2-135M-Instruct",
                 make_pull_command},
    CommandEntry{"list", "List the models that have been downloaded", "quire list", make_list_command},
    CommandEntry{"rm", "Delete a model that has been downloaded", "quire rm HuggingFaceTB/SmolLM2-135M-Instruct",
                 make_remove_command},
    CommandEntry{"bench", "Measure prefill and decode rates", "quire bench model.gguf --threads 4", make_bench_command},
    CommandEntry{"bench serve", "Put load on any OpenAI-compatible server, and measure latency and throughput",
                 "quire bench serve --port 8000 --num-prompts 200 --max-concurrency 16", make_bench_serve_command},
    CommandEntry{"inspect", "Print a model's family, format and memory plan, without reading its weights",
                 "quire inspect Qwen/Qwen3-30B-A3B --kv-cache-dtype fp8", make_inspect_command},
    CommandEntry{"doctor", "List each device, and the kernel that it runs for each op", "quire doctor --json",
                 make_doctor_command},
    CommandEntry{"verify", "Check this device's kernels, and a model's same bits on it",
                 "quire verify HuggingFaceTB/SmolLM2-135M-Instruct", make_verify_command},
    CommandEntry{"replay", "Run saved requests again, and name the first token that differs",
                 "quire replay saved.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct", make_replay_command, true},
};

void print_usage(std::FILE* stream) {
  fmt::print(stream, "Quire serves language models, with the same bits every time.\n\nUsage: quire COMMAND ...\n\n");
  for (const CommandEntry& entry : kCommands) fmt::print(stream, "  {:<13}{}\n", entry.name, entry.summary);
  fmt::print(stream,
             "\n`quire help COMMAND` lists a command's flags, and `quire help vllm` the rest of vLLM's.\n"
             "`quire version` gives the version.\n");
}

// With Python's names too, as vLLM takes them.
void use_log_level(const std::string& text) {
  using enum LogLevel;
  constexpr std::pair<std::string_view, LogLevel> kLevels[] = {
      {"debug", debug},  {"notset", debug}, {"info", info},     {"warning", warning},
      {"warn", warning}, {"error", error},  {"critical", error}};
  for (const auto& [name, level] : kLevels) {
    if (lower_case(text) == name) return set_log_level(level);
  }
  fail("'{}' is not one of debug, info, warning and error", text);
}

int run_command(const CommandEntry& entry, std::vector<std::string> arguments) {
  const std::unique_ptr<Command> command = entry.make();
  Flags flags = command->flags();
  use_log_level(std::string(entry.log_level));
  flags.push_back({"--log-level", "NAME", fmt::format("debug, info, warning or error ({})", entry.log_level),
                   Flag::Kind::value, use_log_level});
  if (entry.takes_vllms_flags) {
    add_vllm_variables(flags);
    add_vllm_flags(flags);
  }
  const bool parsed = parse_flags(fmt::format("quire {}", entry.name), std::string(entry.summary),
                                  std::string(entry.example), flags, std::move(arguments));
  return parsed ? command->run() : 0;
}

// Otherwise the next file or socket to be opened would take a closed one's number, and get the log. Writing to a
// closed standard output still fails, so that no result is dropped in silence.
void fill_closed_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) >= 0) continue;
    if (open("/dev/null", descriptor == STDERR_FILENO ? O_WRONLY : O_RDONLY) < 0) fail("cannot open /dev/null");
  }
}

int run(std::vector<std::string> arguments) {
  if (arguments.empty()) {
    print_usage(stderr);
    return 1;
  }
  if (arguments.size() > 1 && arguments[0] == "help") {
    if (arguments[1] == "vllm") {
      fmt::print("{}", describe_vllm_table(make_serve_command()->flags()));
      return 0;
    }
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  const bool has_two_words = arguments.size() > 1 && arguments[0] == "bench" && arguments[1] == "serve";
  const std::string name = has_two_words ? "bench serve" : arguments.front();
  if (name == "help" || name == "--help" || name == "-h") {
    print_usage(stdout);
    return 0;
  }
  if (name == "version" || name == "--version" || name == "-v") {
    fmt::print("quire {}\n", QUIRE_VERSION);
    return 0;
  }
  std::vector<std::string> names = {"help", "version"};
  for (const CommandEntry& entry : kCommands) {
    if (entry.name == name) return run_command(entry, {arguments.begin() + (has_two_words ? 2 : 1), arguments.end()});
    names.emplace_back(entry.name);
  }
  const std::string suggestion = did_you_mean(name, names);
  // A flag that comes too early may hold a secret.
  fail("there is no command '{}'{}", name.substr(0, name.find_first_of("= ")),
       suggestion.empty() ? "; see `quire help`" : suggestion);
}

}  // namespace
}  // namespace quire

int main(int argc, char** argv) {
  try {
    quire::fill_closed_standard_descriptors();
    return quire::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    quire::log_line(quire::LogLevel::error, error.what());
    return 1;
  }
}
