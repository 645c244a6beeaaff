#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "serving/generation/delta.h"
#include "serving/generation/generation_request.h"
#include "serving/model/model_options.h"

namespace quire {

struct ChatSettings {
  std::optional<double> temperature;
  std::optional<int> max_tokens;
};

// Whom `quire chat` talks to.
class Partner {
 public:
  virtual ~Partner() = default;

  // The model, and where it runs.
  virtual std::string description() const = 0;
  // Gives each piece to `add` as it comes, until `stops`. Returns the number of tokens where a limit cut the reply off.
  virtual std::optional<int64_t> reply(Conversation conversation, const std::function<void(Block)>& add,
                                       const std::function<bool()>& stops) = 0;
};

std::unique_ptr<Partner> load_partner(const ModelOptions& options, const ChatSettings& settings);

// Any server with OpenAI's chat API. An empty `model` means its first that may chat.
std::unique_ptr<Partner> reach_partner(const std::string& url, const std::string& key, const std::string& model,
                                       const ChatSettings& settings);

}  // namespace quire
