#include "cli/chat/partner.h"
#include "serving/generation/generation.h"

namespace quire {
namespace {

class LoadedPartner final : public Partner {
 public:
  LoadedPartner(const ModelOptions& options, const ChatSettings& settings) : model_(options), settings_(settings) {
    if (model_.text().chat_format({}).chat_template.empty()) {
      fail("{} has no chat template; give it one with --chat-template", model_.name());
    }
  }

  std::string description() const override { return fmt::format("{} on {}", model_.name(), model_.info().device); }

  std::optional<int64_t> reply(Conversation conversation, const std::function<void(Block)>& add,
                               const std::function<bool()>& stops) override {
    GenerationRequest request{.prompts = {std::move(conversation)},
                              .sampling = model_.defaults().sampling,
                              .max_tokens = settings_.max_tokens,
                              .fit_max_tokens = true,
                              .stream = true};
    request.sampling.temperature = static_cast<float>(settings_.temperature.value_or(request.sampling.temperature));
    Doorbell doorbell;
    Generation generation(model_, std::move(request), [&] { doorbell.ring(); });
    generation.start();
    bool cut_off = false;
    while (!generation.finished() && !stops()) {
      doorbell.wait(std::chrono::milliseconds(100));
      for (Delta& delta : generation.poll()) {
        for (Block& block : delta.blocks) add(std::move(block));
        cut_off = delta.ending && delta.ending->reason == Ending::Reason::length;
      }
    }
    return cut_off ? std::optional(generation.usage().completion_tokens) : std::nullopt;
  }

 private:
  ServedModel model_;
  ChatSettings settings_;
};

}  // namespace

std::unique_ptr<Partner> load_partner(const ModelOptions& options, const ChatSettings& settings) {
  return std::make_unique<LoadedPartner>(options, settings);
}

}  // namespace quire
