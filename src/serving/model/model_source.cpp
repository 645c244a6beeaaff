#include "serving/model/model_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "serving/input/request_error.h"
#include "serving/media/model_media.h"
#include "serving/model/adapter_registry.h"

namespace quire {

std::vector<ModelCard> cards_of(const ServedModel& model) {
  const EngineInfo& info = model.info();
  ModelCard card{.root = model.options().checkpoint.model, .is_gguf = model.is_gguf(), .bytes = info.weight_bytes};
  card.loaded = {.architecture = model.architecture(),
                 .context = info.max_model_len,
                 .generates = info.task == Task::generate && info.source_rows == 0,
                 .transcribes = model.transcribes(),
                 .sees = model.media().takes(Modality::image) || model.media().takes(Modality::video),
                 .hears = model.media().takes(Modality::audio),
                 .memory_bytes = info.weight_bytes + static_cast<size_t>(info.pages) * info.page_bytes,
                 .is_on_gpu = !info.device.starts_with("cpu")};
  std::vector<ModelCard> cards;
  for (const std::string& name : model.options().served_model_names) {
    card.name = name;
    cards.push_back(card);
  }
  card.parent = model.name();
  for (const auto& adapter : model.adapters().all()) {
    card.name = adapter->name;
    card.root = adapter->path;
    cards.push_back(card);
  }
  return cards;
}

void refuse_model(const std::string& name, std::span<const std::string> known) {
  constexpr size_t kMostListed = 20;
  const std::string listed =
      known.empty() ? "none"
                    : fmt::format("`{}`{}", fmt::join(known.first(std::min(known.size(), kMostListed)), "`, `"),
                                  known.size() > kMostListed ? ", and more that /v1/models lists" : "");
  if (name.empty()) reject("model", "must name one of this server's models: {}", listed);
  throw RequestError(ErrorKind::not_found,
                     fmt::format("The model `{}` does not exist; this server has {}.", name, listed), "model",
                     "model_not_found");
}

}  // namespace quire
