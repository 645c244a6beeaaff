// Answers each line of JSON with what the media layer makes of the files that it names. Arrays go to the file `out`.

#include <algorithm>
#include <fstream>
#include <iostream>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "checkpoint/config/model_config.h"
#include "media/fetch/addresses.h"
#include "media/fetch/data_url.h"
#include "media/image/resize.h"
#include "media/processors/media_prompt.h"

namespace quire {
namespace {

template <typename T>
void write_array(std::ofstream& out, const std::vector<T>& array) {
  out.write(reinterpret_cast<const char*>(array.data()), static_cast<std::streamsize>(array.size() * sizeof(T)));
}

Json decode(const Json& request, std::ofstream& out) {
  const std::string file = read_file(request.value("file", ""));
  const ImageSize stated = read_image_size(file);
  Image image = decode_image(file, request.value("background", kWhite));
  if (image.size != stated) fail(ErrorKind::internal, "the header gives another size");
  const ImageSize size{request.value("width", stated.width), request.value("height", stated.height)};
  write_array(out, resize(std::move(image), size, request.value("filter", ResizeFilter::bicubic)).rgb);
  return {size.height, size.width, 3};
}

// `media` has a modality and a file for each placeholder of `text`, in order.
Json process(const Json& request, std::ofstream& out) {
  const std::filesystem::path folder = request.value("folder", "");
  const auto tokenizer = load_tokenizer(folder);
  ProcessorSettings settings = read_processor_settings(read_config(folder / "config.json"), folder);
  if (request.contains("max_frame_tokens")) settings.max_frame_tokens = request.value("max_frame_tokens", 0);
  const std::vector<MediumProcessor> processors = make_processors(
      settings.changed({std::make_shared<Json>(request.value("changes", Json::object())), "the changes"}), *tokenizer);

  const std::string text = request.value("text", "");
  std::vector<MediumInText> media;
  Json reply;
  for (const Json& given : request.at("media")) {
    const MediumProcessor& processor = *std::ranges::find(
        processors, given.at(0).get<std::string>(), [](const MediumProcessor& own) { return name_of(own.modality); });
    const std::string file = read_file(given.at(1).get<std::string>());
    const MediumPlan plan = processor.plan(file);
    std::vector<float> rows(plan.numbers());
    plan.fill(rows.data());
    write_array(out, rows);
    reply["shapes"].push_back({plan.grid.frames, plan.grid.height, plan.grid.width, plan.row_width});
    reply["missing"].push_back(plan.grid.missing);
    media.push_back({&processor, text.find(processor.token, media.empty() ? 0 : media.back().offset + 1), plan.layout});
  }
  const MediaPrompt prompt = encode_with_media(*tokenizer, text, false, {}, media);
  reply["ids"] = prompt.tokens;
  reply["positions"] = prompt.media.positions;
  for (const PlacedMedium& placed : prompt.media.items) {
    for (const TokenSpan& span : placed.spans) reply["spans"].push_back({span.first, span.count});
  }
  return reply;
}

Json answer(const Json& request) {
  const std::string call = request.value("call", "");
  if (call == "is_public") return is_public_address(request.value("address", std::vector<uint8_t>()));
  if (call == "data_url") return to_data_url(decode_data_url(request.value("url", "")));
  std::ofstream out(request.value("out", ""), std::ios::binary);
  return call == "process" ? process(request, out) : decode(request, out);
}

}  // namespace
}  // namespace quire

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    quire::Json reply;
    try {
      reply["result"] = quire::answer(quire::parse_json(line, "the request"));
    } catch (const quire::Error& error) {
      reply["error"] = error.what();
    }
    std::cout << quire::dump_json(reply) << '\n' << std::flush;
  }
}
