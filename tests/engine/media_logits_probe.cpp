// Reads a prompt with media from standard input, as tests/support/media_models.py writes it, and writes the raw fp32
// logits that follow each of its tokens.

#include <cstdio>
#include <iostream>

#include "base/json.h"
#include "base/log.h"
#include "serving/flags/engine_flags.h"
#include "serving/flags/rank_flags.h"
#include "serving/flags/syntax/flag_parser.h"
#include "verify/run_requests.h"

namespace quire {
namespace {

// A line of JSON, and then each medium's rows.
Request read_request() {
  std::string line;
  std::getline(std::cin, line);
  const Json json = parse_json(line, "the probe's input");
  auto media = std::make_shared<PromptMedia>();
  json.at("positions").get_to(media->positions);
  for (const Json& item : json.at("media")) {
    auto medium = std::make_shared<Medium>();
    medium->modality = item.at("is_video") ? Modality::video : Modality::image;
    if (item.contains("missing")) medium->modality = Modality::audio;
    medium->grid = {item.at("grid").at(0), item.at("grid").at(1), item.at("grid").at(2), item.value("missing", 0)};
    medium->rows.resize(item.at("numbers").get<size_t>());
    std::cin.read(reinterpret_cast<char*>(medium->rows.data()),
                  std::ssize(medium->rows) * std::streamsize{sizeof(float)});
    medium->digest = Sha256().update(std::as_bytes(std::span(medium->rows))).finish();
    PlacedMedium& placed = media->items.emplace_back(PlacedMedium{medium});
    for (const Json& span : item.at("spans")) placed.spans.push_back({span.at(0), span.at(1)});
  }
  return {.prompt = json.at("prompt").get<std::vector<TokenId>>(),
          .sampling = {.temperature = 0, .max_tokens = 1, .prompt_logprobs = 0, .return_logits = true},
          .media = media};
}

}  // namespace
}  // namespace quire

int main(int argc, char** argv) try {
  using namespace quire;
  CheckpointOptions checkpoint;
  EngineOptions options;
  Flags flags;
  add_checkpoint_flags(flags, checkpoint);
  add_engine_flags(flags, options);
  if (!parse_flags("media_logits_probe", "", "media_logits_probe MODEL", flags, {argv + 1, argv + argc})) return 0;

  if (!lead_ranks(checkpoint, options)) return 0;
  Engine engine(*open_checkpoint(checkpoint), options);
  const Update reply = run_request(engine, read_request());
  if (reply.error) throw Error(*reply.error);
  for (const auto* scores : {&reply.prompt_scores, &reply.tokens}) {
    for (const ScoredToken& score : *scores)
      std::fwrite(score.logits.data(), sizeof(float), score.logits.size(), stdout);
  }
  return 0;
} catch (const std::exception& error) {
  quire::log_line(quire::LogLevel::error, error.what());
  return 1;
}
