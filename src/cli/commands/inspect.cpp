#include <fmt/format.h>

#include <set>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "engine/cache/sequence_cache.h"
#include "engine/load/model_setup.h"
#include "serving/flags/engine_flags.h"

namespace quire {
namespace {

std::set<std::string_view> encodings_of(const Program& program) {
  std::set<std::string_view> names;
  for (const Op& op : program.ops) {
    if (const auto* linear = std::get_if<Linear>(&op)) names.insert(linear->weights.front()->encoding().name);
    if (const auto* experts = std::get_if<Experts>(&op)) {
      names.insert({experts->experts.front().up->encoding().name, experts->experts.front().down->encoding().name});
    }
  }
  return names;
}

class InspectCommand final : public Command {
 public:
  Flags flags() override {
    Flags flags;
    add_checkpoint_flags(flags, checkpoint_);
    add_engine_flags(flags, engine_);
    return flags;
  }

  int run() override {
    require_model(checkpoint_);
    checkpoint_.dummy_weights = true;
    const auto checkpoint = open_checkpoint(checkpoint_);
    const Backend backend = open_backend(engine_.backend);
    ModelSetup setup = set_up_model(*checkpoint, engine_, backend);
    std::string verdict = "yes";
    try {
      fit_memory(setup, engine_, *backend.device);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::exhausted) throw;
      verdict = fmt::format("no: {}", error.what());
    }

    const EngineInfo& info = setup.info;
    constexpr std::string_view kTasks[] = {"generate", "embed", "classify"};
    fmt::print("{}\ntask: {}\n", fmt::join(describe(setup), "\n"), kTasks[static_cast<size_t>(info.task)]);
    fmt::print("format: {}, {}\n", checkpoint->gguf_metadata() != nullptr ? "GGUF" : "safetensors",
               fmt::join(encodings_of(setup.recorded.program), " and "));
    fmt::print("one whole context: {} of KV cache\nfits: {}\n",
               format_bytes(static_cast<size_t>(pages_needed(info, info.max_model_len)) * info.page_bytes), verdict);
    return 0;
  }

 private:
  CheckpointOptions checkpoint_;
  EngineOptions engine_;
};

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace quire
