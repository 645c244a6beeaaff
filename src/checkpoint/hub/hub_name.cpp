#include "checkpoint/hub/hub_name.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "checkpoint/system.h"

namespace quire::hub {
namespace {

bool is_name_part(const std::string& part) {
  return !part.empty() && part.front() != '.' && part.find("--") == std::string::npos &&
         lower_case(part).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos;
}

// Takes what precedes the first `separator` off `text`, and that too.
std::string take_part(std::string& text, char separator) {
  const size_t end = std::min(text.find(separator), text.size());
  std::string part = text.substr(0, end);
  text.erase(0, end + 1);
  return part;
}

// Unset where `model` is not an address on the hub.
std::optional<Name> read_address(std::string model) {
  for (const std::string_view start : {"https://", "http://", "www."}) {
    if (model.starts_with(start)) model.erase(0, start.size());
  }
  if (const std::string host = take_part(model, '/'); host != "huggingface.co" && host != "hf.co") return std::nullopt;
  model = model.substr(0, model.find_first_of("?#"));
  Name name{.owner = take_part(model, '/'), .tag = take_part(model, '/')};
  name.repo = take_part(name.tag, ':');
  if (const std::string page = take_part(model, '/'); page == "tree" || page == "blob" || page == "resolve") {
    name.revision = take_part(model, '/');
    if (model.ends_with(".gguf")) name.tag = model;
  }
  return name.repo.empty() ? std::nullopt : std::optional(std::move(name));
}

Name read_plain(const std::string& model) {
  Name name{.tag = model};
  name.repo = take_part(name.tag, ':');
  name.owner = take_part(name.repo, '/');
  if (model.ends_with(".gguf") && name.tag.empty()) fail(ErrorKind::not_found, "the file {} does not exist", model);
  return name;
}

}  // namespace

Name parse_name(const std::string& model) {
  const std::optional<Name> address = read_address(model);
  Name name = address ? *address : read_plain(model);
  if (!is_name_part(name.owner) || !is_name_part(name.repo)) {
    fail(ErrorKind::not_found, "'{}' is no existing file or folder, nor a hub name of the form OWNER/REPO", model);
  }
  return name;
}

std::string plain_name(const std::string& model) {
  const std::optional<Name> name = read_address(model);
  return name && (name->revision.empty() || name->revision == "main") ? name->text() : model;
}

}  // namespace quire::hub
