#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <iostream>
#include <iterator>

#include "api/speech/transcript_text.h"
#include "base/files.h"
#include "base/log.h"
#include "base/terminal/printable.h"
#include "base/terminal/progress_bar.h"
#include "cli/commands.h"
#include "serving/flags/engine_flags.h"
#include "serving/flags/model_flags.h"
#include "serving/flags/rank_flags.h"
#include "serving/speech/transcription.h"

namespace quire {
namespace {

using namespace std::chrono_literals;
using enum Flag::Kind;

std::string minutes_and_seconds(uint64_t seconds) { return fmt::format("{}:{:02}", seconds / 60, seconds % 60); }

class TranscribeCommand : public Command {
 public:
  Flags flags() override {
    Flags flags;
    add_model_flags(flags, options_);
    flags.insert(
        flags.end(),
        {{"FILE", "", "The audio or video, or - for standard input", positional, into(path_)},
         {"--response-format", "FORMAT", "text, srt or vtt (text)", value, one_of({"text", "srt", "vtt"}, format_)},
         {"--language", "CODE", "What is spoken, such as en (detected)", value, into(request_.language)},
         {"--translate", "", "Write English, whatever is spoken", toggle, into(request_.translate)},
         {"--prompt", "TEXT", "Text whose spelling and style to follow", value, into(request_.prompt)}});
    return flags;
  }

  int run() override {
    require_model(options_.checkpoint);
    if (path_.empty()) fail("name the audio after the model: quire transcribe MODEL FILE");
    if (!lead_ranks(options_.checkpoint, options_.engine)) return 0;
    std::string file = path_ == "-" ? std::string(std::istreambuf_iterator<char>(std::cin), {}) : read_file(path_);
    ServedModel model(options_);
    api::TranscriptText writer(format_);
    request_.timestamps = writer.is_subtitles();

    Doorbell doorbell;
    Transcription transcription(model, std::move(file), request_, [&] { doorbell.ring(); });
    // At a terminal the text waits for the bar to go, since the two would write over each other.
    const bool shares_terminal = isatty(STDOUT_FILENO) != 0 && isatty(STDERR_FILENO) != 0;
    std::string text;
    for (ProgressBar bar("transcribing", std::llround(transcription.seconds()), minutes_and_seconds);;) {
      text += writer.add(transcription.poll());
      bar.update(std::llround(transcription.seconds_done()));
      if (transcription.finished()) break;
      if (!shares_terminal) print(std::exchange(text, {}));
      doorbell.wait(1s);
    }
    print(writer.is_subtitles() ? text : text + "\n");
    if (transcription.was_cut_short()) log_warning("the model kept repeating itself in a part, which was cut short");
    return 0;
  }

 private:
  static void print(const std::string& text) {
    fmt::print("{}", printable(text, "\n\t"));
    if (std::fflush(stdout) != 0) fail("cannot write the transcript to standard output");
  }

  ModelOptions options_;
  std::string path_;
  std::string format_ = "text";
  TranscriptionRequest request_;
};

}  // namespace

std::unique_ptr<Command> make_transcribe_command() { return std::make_unique<TranscribeCommand>(); }

}  // namespace quire
