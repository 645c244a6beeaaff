// `quire list` and `quire rm`.

#include "checkpoint/hub/stored_models.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "base/log.h"
#include "base/terminal/printable.h"
#include "cli/commands.h"

namespace quire {
namespace {

Flag cache_flag(std::string& folder) {
  return {"--download-dir", "PATH", "Where downloads went (the Hugging Face cache)", Flag::Kind::value, into(folder)};
}

class ListCommand final : public Command {
 public:
  Flags flags() override {
    return {cache_flag(cache_),
            {"--models-dir", "PATH", "List this folder's models instead", Flag::Kind::value, into(folder_)}};
  }

  int run() override {
    if (!folder_.empty() && !std::filesystem::is_directory(folder_))
      fail("--models-dir is {}, which is not a folder", folder_);
    const std::vector<StoredModel> models = folder_.empty() ? cached_models(cache_) : models_in(folder_);
    size_t width = 4;
    for (const StoredModel& model : models) width = std::max(width, model.name.size());
    fmt::print("{:<{}}  {:>10}  MODIFIED\n", "NAME", width, "SIZE");
    for (const StoredModel& model : models) {
      fmt::print("{:<{}}  {:>10}  {:%F %R}\n", printable(model.name), width, format_bytes(model.bytes),
                 fmt::localtime(model.modified));
    }
    return 0;
  }

 private:
  std::string cache_;
  std::string folder_;
};

class RemoveCommand final : public Command {
 public:
  Flags flags() override {
    return {{"MODEL", "", "owner/repo for all of its files, or owner/repo:Q4_K_M for one GGUF model",
             Flag::Kind::positionals, into(models_)},
            cache_flag(cache_)};
  }

  int run() override {
    if (models_.empty()) fail("no MODEL is given; `quire list` shows what has been downloaded");
    for (const std::string& model : models_) {
      const uint64_t freed = remove_cached_model(model, cache_);
      fmt::print("removed {}, which freed {}\n", printable(model), format_bytes(freed));
    }
    return 0;
  }

 private:
  std::vector<std::string> models_;
  std::string cache_;
};

}  // namespace

std::unique_ptr<Command> make_list_command() { return std::make_unique<ListCommand>(); }
std::unique_ptr<Command> make_remove_command() { return std::make_unique<RemoveCommand>(); }

}  // namespace quire
