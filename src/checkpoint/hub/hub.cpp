#include "checkpoint/hub/hub.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/model_files.h"
#include "checkpoint/system.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCompanions[] = {
    "config.json",         "generation_config.json", "hf_quant_config.json",  "quantize_config.json",
    "quant_config.json",   "tokenizer.json",         "tokenizer_config.json", "special_tokens_map.json",
    "chat_template.jinja", "chat_template.json",     "modules.json",          "sentence_bert_config.json"};

struct HubName {
  std::string owner;
  std::string repo;
  std::string tag;

  std::string id() const { return owner + "/" + repo; }
};

bool is_name_part(const std::string& part) {
  return !part.empty() && part.front() != '.' && part.find("--") == std::string::npos &&
         lower_case(part).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos;
}

HubName parse_name(const std::string& model) {
  const size_t colon = model.find(':');
  const std::string id = model.substr(0, colon);
  const size_t slash = id.find('/');
  HubName name{id.substr(0, slash), slash == std::string::npos ? "" : id.substr(slash + 1),
               colon == std::string::npos ? "" : model.substr(colon + 1)};
  if (model.ends_with(".gguf") && name.tag.empty()) fail(ErrorKind::not_found, "the file {} does not exist", model);
  if (!is_name_part(name.owner) || !is_name_part(name.repo)) {
    fail(ErrorKind::not_found, "'{}' is no existing file or folder, nor a hub name of the form OWNER/REPO", model);
  }
  return name;
}

fs::path hf_home() { return environment_path("HF_HOME", user_cache_folder() / "huggingface"); }

fs::path cache_of(const fs::path& download_dir) {
  return download_dir.empty() ? environment_path("HF_HUB_CACHE", hf_home() / "hub") : download_dir;
}

bool is_offline() {
  const std::string value = lower_case(environment("HF_HUB_OFFLINE"));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string hub_endpoint() {
  std::string endpoint = trimmed(environment("HF_ENDPOINT"));
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint.empty() ? "https://huggingface.co" : endpoint;
}

std::string hub_token() {
  std::string token = trimmed(environment("HF_TOKEN"));
  const fs::path saved = environment_path("HF_TOKEN_PATH", hf_home() / "token");
  if (token.empty() && fs::exists(saved)) token = trimmed(read_file(saved));
  if (std::any_of(token.begin(), token.end(), [](char letter) { return letter <= ' ' || letter > '~'; })) {
    fail("the hub token, from HF_TOKEN or {}, holds a blank or a character outside ASCII", saved.string());
  }
  return token;
}

// One revision of a repository, on the hub and in the cache:
//
//   CACHE/models--OWNER--REPO/blobs/HASH
//                             snapshots/COMMIT/NAME -> the blob
//                             refs/REVISION            holds the commit
class Repository {
 public:
  Repository(HubName name, std::string revision, const fs::path& cache)
      : name_(std::move(name)),
        revision_(std::move(revision)),
        folder_(cache / fmt::format("models--{}--{}", name_.owner, name_.repo)),
        locks_(cache / ".locks" / folder_.filename()) {
    if (!stays_inside(revision_)) fail("'{}' is not a revision's name", revision_);
    if (is_offline()) {
      use_cache("HF_HUB_OFFLINE is set");
      return;
    }
    client_.emplace(hub_endpoint(), hub_token());
    if (const std::string failure = list_remote(*client_); !failure.empty()) {
      client_.reset();
      use_cache(fmt::format("the hub cannot be reached ({})", failure));
    }
  }

  const std::string& origin() const { return origin_; }
  fs::path snapshot() const { return folder_ / "snapshots" / commit_; }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(files_.size());
    for (const auto& [name, file] : files_) names.push_back(name);
    return names;
  }

  fs::path fetch(const std::string& name) {
    fs::path link = snapshot() / name;
    if (fs::exists(link)) return link;
    const auto found = files_.find(name);
    if (found == files_.end() || !client_) fail(ErrorKind::not_found, "{} is missing from {}", name, origin_);
    const hub::RemoteFile& file = found->second;
    // The hub blanks out the hashes of a gated model's files.
    if (!is_hex(file.hash, 40) && !is_hex(file.hash, 64)) {
      fail("the hub gives no hash for {} of {}{}", name, origin_, hub::access_hint(403));
    }
    const fs::path blob = folder_ / "blobs" / file.hash;
    std::string url_path = fmt::format("/{}/resolve/{}", name_.id(), commit_);
    for (const fs::path& part : fs::path(name)) url_path += "/" + client_->escape(part);
    hub::download(*client_, url_path, file, blob, locks_ / (file.hash + ".lock"));

    fs::create_directories(link.parent_path());
    // Another process may be linking it too.
    if (fs::is_symlink(link) && !fs::exists(link)) fs::remove(link);
    std::error_code error;
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
    if (!fs::exists(link)) fail("cannot link {} to its blob: {}", link.string(), error.message());
    return link;
  }

  // Call this last, so that an interrupted update leaves the older snapshot in use offline.
  void record_revision() const {
    if (cached_commit() == commit_) return;
    try {
      replace_file(folder_ / "refs" / revision_, commit_);
    } catch (const fs::filesystem_error& error) {
      log_warning("cannot record the revision '{}' in {}: {}", revision_, folder_.string(), error.code().message());
    }
  }

 private:
  std::string cached_commit() const {
    if (is_hex(revision_, 40)) return revision_;
    const fs::path ref = folder_ / "refs" / revision_;
    return fs::is_regular_file(ref) ? trimmed(read_file(ref)) : "";
  }

  void use_cache(const std::string& reason) {
    commit_ = cached_commit();
    if (!is_hex(commit_, 40) || !fs::is_directory(snapshot())) {
      fail(ErrorKind::not_found, "{} is no local path, {}, and {} does not hold its revision '{}'", name_.id(), reason,
           folder_.parent_path().string(), revision_);
    }
    log_info("using the cached snapshot {} of {}, since {}", commit_, name_.id(), reason);
    origin_ = fmt::format("the cached snapshot of {}", name_.id());
    files_.clear();
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot())) {
      if (entry.is_regular_file()) files_[entry.path().lexically_relative(snapshot())] = {};
    }
  }

  // Fails on the hub's refusal. The response tells of any other failure.
  hub::Response get_json(hub::HttpClient& client, const std::string& path, Json& json) const {
    constexpr size_t kLargestReply = size_t{64} << 20;
    std::string body;
    hub::Response response = client.get("/api/models/" + name_.id() + path, 0, [&](std::string_view piece) {
      if (body.append(piece).size() > kLargestReply) fail("the hub's listing of {} is too large", name_.id());
    });
    if (response.transient()) return response;
    if (!response.ok()) {
      fail(ErrorKind::not_found, "{} is no local path, and the hub refuses its revision '{}': {}{}", name_.id(),
           revision_, response.failure, hub::access_hint(response.status));
    }
    try {
      json = parse_json(body, "its reply");
    } catch (const Error& error) {
      response.failure = error.what();  // A captive portal, say.
    }
    return response;
  }

  void add_file(const Config& entry) {
    if (entry.text("type") != "file") return;
    const std::string name = entry.text("path");
    const std::vector<int64_t> size = entry.integers("size");
    if (!stays_inside(name)) fail("{} names '{}', which is outside the repository", entry.origin(), name);
    if (size.size() != 1 || size[0] < 0) fail("{} gives no size for {}", entry.origin(), name);
    files_[name] = {name, static_cast<uint64_t>(size[0]), (entry.has("lfs") ? entry.child("lfs") : entry).text("oid")};
  }

  // Returns why the hub could not be asked, or nothing.
  std::string list_remote(hub::HttpClient& client) {
    constexpr int kMostPages = 1000;
    origin_ = name_.id();
    const std::string what = fmt::format("the hub's listing of {}", origin_);
    const auto json = std::make_shared<Json>();
    if (auto response = get_json(client, "/revision/" + client.escape(revision_), *json); !response.ok()) {
      return response.failure;
    }
    commit_ = Config(json, what).text("sha");
    if (!is_hex(commit_, 40)) fail("{} gives '{:.80}' as the commit", what, commit_);
    std::string query = "?recursive=true";
    for (int page = 0; !query.empty(); ++page) {
      if (page == kMostPages) fail("{} has more than {} pages", what, kMostPages);
      const hub::Response response = get_json(client, fmt::format("/tree/{}{}", commit_, query), *json);
      if (!response.ok()) return response.failure;
      for (const Json& entry : *json) add_file({{json, &entry}, what});
      query = response.next_page;
    }
    return {};
  }

  HubName name_;
  std::string revision_;
  fs::path folder_;
  fs::path locks_;
  std::optional<hub::HttpClient> client_;  // Absent where only the cache is used.
  std::string origin_;
  std::string commit_;
  std::map<std::string, hub::RemoteFile> files_;
};

fs::path fetch_gguf(Repository& repository, const std::string& tag, bool dummy_weights) {
  const std::vector<std::string> shards = choose_gguf(repository.names(), tag, repository.origin());
  if (dummy_weights) log_info("dummy weights still need {}, for its metadata", shards.front());
  for (const std::string& shard : shards) repository.fetch(shard);
  return repository.snapshot() / shards.front();
}

fs::path fetch_safetensors(Repository& repository, bool dummy_weights) {
  const std::vector<std::string> names = repository.names();
  const auto fetch = [&repository](const std::string& name) { return repository.fetch(name); };
  fetch("config.json");
  for (const std::string& name : names) {
    const bool is_template = name.starts_with("additional_chat_templates/") && name.ends_with(".jinja");
    // sentence-transformers names each module's folder for its place and class: "1_Pooling".
    const bool is_pooling = name.ends_with("_Pooling/config.json");
    if (is_template || is_pooling || std::count(std::begin(kCompanions), std::end(kCompanions), name) != 0) fetch(name);
  }
  if (!dummy_weights) {
    const SafetensorsFiles weights = choose_safetensors(names, repository.origin(), fetch);
    for (const std::string& name : weights.names) fetch(name);
  }
  return repository.snapshot();
}

}  // namespace

fs::path fetch_adapter_from_hub(const std::string& name, const fs::path& download_dir) {
  Repository repository(parse_name(name), "main", cache_of(download_dir));
  for (const char* file : {"adapter_config.json", "adapter_model.safetensors"}) repository.fetch(file);
  repository.record_revision();
  return repository.snapshot();
}

fs::path fetch_from_hub(const CheckpointOptions& options) {
  const HubName name = parse_name(options.model);
  Repository repository(name, options.revision.empty() ? "main" : options.revision, cache_of(options.download_dir));
  fs::path path = !name.tag.empty() || holds_only_gguf(repository.names())
                      ? fetch_gguf(repository, name.tag, options.dummy_weights)
                      : fetch_safetensors(repository, options.dummy_weights);
  repository.record_revision();
  return path;
}

}  // namespace quire
