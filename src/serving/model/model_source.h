#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "serving/model/served_model.h"

namespace quire {

// One name that a request's `model` may give.
struct ModelCard {
  // What is known only of a model that is loaded.
  struct Loaded {
    std::string architecture;
    int context = 0;
    bool generates = false;
    bool transcribes = false;
    bool sees = false;
    bool hears = false;       // A chat may have audio.
    size_t memory_bytes = 0;  // Its weights and its cache.
    bool is_on_gpu = false;
  };

  std::string name;
  std::string root;    // What the server was told to load.
  std::string parent;  // Of an adapter: its base model's name.
  bool is_gguf = false;
  uint64_t bytes = 0;    // Of its weights; 0 where that is not known.
  int64_t modified = 0;  // In seconds since 1970; likewise.
  std::optional<Loaded> loaded;
};

// A card for each of its names, and then for each of its adapters.
std::vector<ModelCard> cards_of(const ServedModel& model);

// Rejects a request whose `model` is `name`, where the server has only `known`.
[[noreturn]] void refuse_model(const std::string& name, std::span<const std::string> known);

// Where one request finds its model.
class ModelSource {
 public:
  virtual ~ModelSource() = default;

  // The model that `name` means or holds an adapter of, which then stays loaded while this lives. `name` is given the
  // model's own spelling. Null: it is being loaded, so ask again later.
  virtual ServedModel* take(std::string& name) = 0;
  virtual std::vector<ModelCard> cards() = 0;
  virtual CommonStores& stores() = 0;
};

class OneModel final : public ModelSource {
 public:
  explicit OneModel(ServedModel& model) : model_(model) {}

  ServedModel* take(std::string& /*name*/) override { return &model_; }
  std::vector<ModelCard> cards() override { return cards_of(model_); }
  CommonStores& stores() override { return model_.stores(); }

 private:
  ServedModel& model_;
};

}  // namespace quire
