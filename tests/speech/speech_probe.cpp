// Reads an audio file and writes fp32 numbers to standard output:
//
//   speech_probe samples FILE                 the samples at 16 kHz
//   speech_probe mel FILE BANDS               the features of its first 30 s
//   speech_probe logits FILE MODEL FLAGS...   the logits that follow each token id of standard input

#include <cstdio>
#include <iostream>
#include <iterator>

#include "base/files.h"
#include "base/log.h"
#include "media/audio/log_mel.h"
#include "media/audio/recording.h"
#include "models/families/encoders/whisper.h"
#include "serving/flags/engine_flags.h"
#include "serving/flags/syntax/flag_parser.h"
#include "verify/run_requests.h"

namespace quire {
namespace {

void write(const std::vector<float>& numbers) { std::fwrite(numbers.data(), sizeof(float), numbers.size(), stdout); }

void write_logits(const std::vector<float>& samples, const std::vector<std::string>& arguments) {
  CheckpointOptions files;
  EngineOptions options;
  Flags flags;
  add_checkpoint_flags(flags, files);
  add_engine_flags(flags, options);
  if (!parse_flags("speech_probe", "", "", flags, arguments)) return;
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(files);
  Engine engine(*checkpoint, options);
  const int bands = checkpoint->config().size("num_mel_bins");
  Request request{.prompt = {std::istream_iterator<TokenId>(std::cin), {}},
                  .sampling = {.temperature = 0, .max_tokens = 1, .prompt_logprobs = 0, .return_logits = true}};
  request.source = whisper_source(log_mel(samples, 2 * engine.info().source_rows, bands), bands);
  const Update reply = run_request(engine, std::move(request));
  if (reply.error) throw Error(*reply.error);
  for (const ScoredToken& score : reply.prompt_scores) write(score.logits);
  write(reply.tokens.front().logits);
}

}  // namespace
}  // namespace quire

int main(int argc, char** argv) try {
  using namespace quire;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::unique_ptr<Recording> recording = open_recording(read_file(arguments.at(1)), kSpeechSampleRate);
  std::vector<float> samples;
  for (size_t size = SIZE_MAX; size != samples.size();) {
    size = samples.size();
    recording->read(12345, samples);
  }
  if (arguments[0] == "samples") write(samples);
  if (arguments[0] == "mel") write(log_mel(samples, 3000, std::stoi(arguments.at(2))));
  if (arguments[0] == "logits") write_logits(samples, {arguments.begin() + 2, arguments.end()});
  return 0;
} catch (const std::exception& error) {
  quire::log_line(quire::LogLevel::error, error.what());
  return 1;
}
