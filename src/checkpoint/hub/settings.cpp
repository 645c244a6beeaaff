#include "checkpoint/hub/settings.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/system.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

fs::path hf_home() { return environment_path("HF_HOME", user_cache_folder() / "huggingface"); }

// A variable's older name counts where its newer one is not set.
const char* name_in_force(const char* newer, const char* older) { return environment(newer).empty() ? older : newer; }

std::mutex token_mutex;
std::string given_token;
thread_local std::string own_reason;

}  // namespace

fs::path cache_folder(const fs::path& download_dir) {
  if (!download_dir.empty()) return download_dir;
  return environment_path(name_in_force("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), hf_home() / "hub");
}

void use_only_cache_on_this_thread(std::string reason) { own_reason = std::move(reason); }

std::string reason_to_stay_offline() {
  const char* name = name_in_force("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
  const std::string value = lower_case(environment(name));
  return value == "1" || value == "on" || value == "yes" || value == "true" ? std::string(name) + " is set"
                                                                            : own_reason;
}

std::string endpoint() {
  std::string endpoint = trimmed(environment("HF_ENDPOINT"));
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint.empty() ? "https://huggingface.co" : endpoint;
}

void use_token(const std::string& given) {
  const std::lock_guard lock(token_mutex);
  given_token = trimmed(given);
}

std::string token() {
  const std::lock_guard lock(token_mutex);
  std::string origin = given_token.empty() ? name_in_force("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN") : "--hf-token";
  std::string token = given_token.empty() ? trimmed(environment(origin.c_str())) : given_token;
  if (const fs::path saved = environment_path("HF_TOKEN_PATH", hf_home() / "token");
      token.empty() && fs::exists(saved)) {
    origin = saved.string();
    token = trimmed(read_file(saved));
  }
  if (std::ranges::any_of(token, [](char letter) { return letter <= ' ' || letter > '~'; })) {
    fail("the hub token, from {}, holds a blank or a character outside ASCII", origin);
  }
  return token;
}

}  // namespace quire::hub
