#pragma once

#include <string>
#include <string_view>

namespace quire::hub {

// "owner/repo", or "owner/repo:TAG" for one GGUF model.
struct Name {
  std::string owner;
  std::string repo;
  std::string tag;
  std::string revision;  // Only an address has one.

  std::string id() const { return owner + "/" + repo; }
  std::string text() const { return tag.empty() ? id() : id() + ":" + tag; }
  // Its folder in the cache.
  std::string folder() const { return std::string(kFolderPrefix) + owner + "--" + repo; }

  static constexpr std::string_view kFolderPrefix = "models--";
};

// Also takes the address of a repository, or of a GGUF file in one, as a browser shows it. Fails on anything else.
Name parse_name(const std::string& model);

// The name that such an address stands for, if it is of the branch `main`. Any other text comes back as it is.
std::string plain_name(const std::string& model);

}  // namespace quire::hub
