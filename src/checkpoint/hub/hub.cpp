#include "checkpoint/hub/hub.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/config/config.h"
#include "checkpoint/gguf/family.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf/projector/projector.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/hub_name.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/model_files.h"
#include "checkpoint/system.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCompanions[] = {"config.json",
                                            "params.json",
                                            "generation_config.json",
                                            "hf_quant_config.json",
                                            "quantize_config.json",
                                            "quant_config.json",
                                            "tokenizer_config.json",
                                            "special_tokens_map.json",
                                            "added_tokens.json",
                                            "chat_template.jinja",
                                            "chat_template.json",
                                            "preprocessor_config.json",
                                            "processor_config.json",
                                            "video_preprocessor_config.json",
                                            "modules.json",
                                            "sentence_bert_config.json",
                                            "config_sentence_transformers.json"};

// One revision of a repository, on the hub and in the cache:
//
//   CACHE/models--OWNER--REPO/blobs/HASH
//                             snapshots/COMMIT/NAME -> the blob
//                             refs/REVISION            holds the commit
class Repository {
 public:
  Repository(hub::Name name, std::string revision, const fs::path& cache)
      : name_(std::move(name)),
        revision_(std::move(revision)),
        folder_(cache / name_.folder()),
        locks_(cache / ".locks" / folder_.filename()) {
    if (!stays_inside(revision_)) fail("'{}' is not a revision's name", revision_);
    if (const std::string reason = hub::reason_to_stay_offline(); !reason.empty()) {
      use_cache(reason);
      return;
    }
    client_.emplace(hub::endpoint(), hub::token());
    if (const hub::Response response = list_remote(*client_); !response.ok()) {
      use_cache(
          fmt::format("the hub {} ({})", response.transient() ? "cannot be reached" : "refuses it", response.failure));
    }
  }

  // Runs `fetch_all`, and records the revision. A gated model is listed to anyone, so a refusal may come only now.
  template <typename FetchAll>
  fs::path fetch_or_use_cache(const FetchAll& fetch_all) {
    try {
      fs::path path = fetch_all();
      record_revision();
      return path;
    } catch (const hub::AccessDenied& refusal) {
      if (!is_cached()) throw;
      use_cache(fmt::format("the hub refuses a file ({})", refusal.what()));
      try {
        return fetch_all();
      } catch (const Error& error) {
        fail(error.kind(), "{}, and {}", error.what(), refusal.what());
      }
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

  fs::path fetch(const std::string& name, const hub::Preview& preview = {}) {
    fs::path link = snapshot() / name;
    if (fs::exists(link)) return link;
    const auto found = files_.find(name);
    if (found == files_.end() || !client_) fail(ErrorKind::not_found, "{} is missing from {}", name, origin_);
    const hub::RemoteFile& file = found->second;
    // The hub blanks out the hashes of a gated model's files.
    if (!is_hex(file.hash, 40) && !is_hex(file.hash, 64)) {
      throw hub::AccessDenied(fmt::format("the hub gives no hash for {} of {}", name, origin_));
    }
    const fs::path blob = folder_ / "blobs" / file.hash;
    std::string url_path = fmt::format("/{}/resolve/{}", name_.id(), commit_);
    for (const fs::path& part : fs::path(name)) url_path += "/" + client_->escape(part);
    hub::download(*client_, url_path, file, blob, locks_ / (file.hash + ".lock"), preview);

    fs::create_directories(link.parent_path());
    // Another process may be linking it too.
    if (fs::is_symlink(link) && !fs::exists(link)) fs::remove(link);
    std::error_code error;
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
    if (!fs::exists(link)) fail("cannot link {} to its blob: {}", link.string(), error.message());
    return link;
  }

 private:
  // This comes last, so that an interrupted update leaves the older snapshot in use offline.
  void record_revision() const {
    if (cached_commit() == commit_) return;
    try {
      replace_file(folder_ / "refs" / revision_, commit_);
    } catch (const fs::filesystem_error& error) {
      log_warning("cannot record the revision '{}' in {}: {}", revision_, folder_.string(), error.code().message());
    }
  }

  std::string cached_commit() const {
    if (is_hex(revision_, 40)) return revision_;
    const fs::path ref = folder_ / "refs" / revision_;
    return fs::is_regular_file(ref) ? trimmed(read_file(ref)) : "";
  }

  bool is_cached() const {
    const std::string commit = cached_commit();
    return is_hex(commit, 40) && fs::is_directory(folder_ / "snapshots" / commit);
  }

  // `quire inspect` leaves a snapshot with none.
  bool has_cached_weights() const {
    if (!is_cached()) return false;
    const fs::recursive_directory_iterator files(folder_ / "snapshots" / cached_commit());
    return std::any_of(fs::begin(files), fs::end(files), [](const fs::directory_entry& file) {
      return file.path().extension() == ".safetensors" || file.path().extension() == ".gguf";
    });
  }

  void use_cache(const std::string& reason) {
    client_.reset();
    commit_ = cached_commit();
    if (!is_cached()) {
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

  // Where the cache can stand in, it neither waits nor fails, unless the hub says that the revision is gone.
  hub::Response get_json(hub::HttpClient& client, const std::string& path, Json& json) const {
    constexpr size_t kLargestReply = size_t{64} << 20;
    constexpr int kMostTries = 6;
    std::string body;
    hub::Response response;
    for (int tries = 1;; ++tries) {
      body.clear();
      response = client.get("/api/models/" + name_.id() + path, {}, [&](std::string_view piece) {
        if (body.append(piece).size() > kLargestReply) fail("the hub's listing of {} is too large", name_.id());
      });
      const bool is_told_to_wait = response.transient() && (response.retry_after || response.status == 429);
      if (!is_told_to_wait || tries == kMostTries || has_cached_weights()) break;
      if (!hub::wait_to_retry(response, name_.id(), std::chrono::seconds(tries))) break;
    }
    if (response.transient()) return response;
    if (!response.ok()) {
      if (is_cached() && response.error_code != "RevisionNotFound") return response;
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

  // Returns the response that failed, if one did.
  hub::Response list_remote(hub::HttpClient& client) {
    constexpr int kMostPages = 1000;
    origin_ = name_.id();
    const std::string what = fmt::format("the hub's listing of {}", origin_);
    const auto json = std::make_shared<Json>();
    if (auto response = get_json(client, "/revision/" + client.escape(revision_), *json); !response.ok()) {
      return response;
    }
    commit_ = Config(json, what).text("sha");
    if (!is_hex(commit_, 40)) fail("{} gives '{:.80}' as the commit", what, commit_);
    std::string query = "?recursive=true";
    for (int page = 0; !query.empty(); ++page) {
      if (page == kMostPages) fail("{} has more than {} pages", what, kMostPages);
      hub::Response response = get_json(client, fmt::format("/tree/{}{}", commit_, query), *json);
      if (!response.ok()) return response;
      for (const Json& entry : *json) add_file({{json, &entry}, what});
      query = response.next_page;
    }
    return {};
  }

  hub::Name name_;
  std::string revision_;
  fs::path folder_;
  fs::path locks_;
  std::optional<hub::HttpClient> client_;  // Absent where only the cache is used.
  std::string origin_;
  std::string commit_;
  std::map<std::string, hub::RemoteFile> files_;
};

// Any fault but a refusal may be for want of the weights, and shows later if it is real.
template <typename Look>
void refuse_if_unsupported(const Look& look) {
  try {
    look();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unsupported) throw;
  }
}

void check_without_weights(const fs::path& path, CheckpointOptions options, const SupportCheck& check) {
  options.model = path;
  options.dummy_weights = true;
  options.quantization.clear();
  refuse_if_unsupported([&] { check(*open_checkpoint(options)); });
}

// Of several files, llama.cpp and Ollama take this one. Empty where there is no such choice.
std::string usual_tag(const std::vector<std::string>& names) {
  constexpr std::string_view kUsual = "q4_k_m";
  const std::vector<std::string> models = gguf_models(names);
  const auto is_usual = [&](const std::string& name) { return lower_case(gguf_stem(name)).ends_with(kUsual); };
  if (models.size() < 2 || std::ranges::count_if(models, is_usual) != 1) return {};
  log_info("taking Q4_K_M of {} GGUF models; OWNER/REPO:TAG names another", models.size());
  return *std::ranges::find_if(models, is_usual);
}

fs::path fetch_gguf(Repository& repository, const std::string& tag, const CheckpointOptions& options,
                    const SupportCheck& check) {
  const std::vector<std::string> shards =
      choose_gguf(repository.names(), tag.empty() ? usual_tag(repository.names()) : tag, repository.origin());
  if (options.dummy_weights) log_info("dummy weights still need {}, for its metadata", shards.front());
  for (const std::string& shard : shards) {
    const auto preview = [&](const fs::path& start) {
      try {
        if (shards.size() == 1) return check_without_weights(start, options, check);
        // One shard tells the types of its own tensors, and the first the architecture too.
        refuse_if_unsupported([&] { gguf::check_architecture({gguf::read_shard_header(start).metadata, shard}); });
      } catch (const Error& error) {
        fail(error.kind(), "{} of {} was not downloaded: {}", shard, repository.origin(), error.what());
      }
    };
    repository.fetch(shard, check ? hub::Preview(preview) : hub::Preview());
  }
  const std::vector<std::string> projectors = gguf::projector_files(repository.names());
  if (!projectors.empty() && !options.mmproj && !options.dummy_weights) repository.fetch(projectors.front());
  return repository.snapshot() / shards.front();
}

fs::path fetch_safetensors(Repository& repository, const CheckpointOptions& options, const SupportCheck& check) {
  const std::vector<std::string> names = repository.names();
  const auto fetch = [&repository](const std::string& name) { return repository.fetch(name); };
  const Formats formats = choose_formats(names, options);
  const std::string tokenizer = choose_tokenizer(names, formats.tokenizer);
  fetch(formats.mistral_config ? "params.json" : "config.json");
  for (const std::string& name : names) {
    const bool is_template = name.starts_with("additional_chat_templates/") && name.ends_with(".jinja");
    // sentence-transformers names each module's folder for its place and class: "1_Pooling".
    const bool is_module = name.ends_with("_Pooling/config.json") || name.ends_with("_Dense/config.json") ||
                           name.ends_with("_Dense/model.safetensors");
    if (is_template || is_module || name == tokenizer || std::ranges::count(kCompanions, name) != 0) fetch(name);
  }
  if (options.dummy_weights) return repository.snapshot();
  const SafetensorsFiles weights = choose_safetensors(names, formats.mistral_weights, repository.origin(), fetch);
  const auto is_missing = [&](const std::string& name) { return !fs::exists(repository.snapshot() / name); };
  if (check && std::ranges::any_of(weights.names, is_missing)) {
    check_without_weights(repository.snapshot(), options, check);
  }
  for (const std::string& name : weights.names) fetch(name);
  return repository.snapshot();
}

}  // namespace

fs::path fetch_adapter_from_hub(const std::string& name, const fs::path& download_dir) {
  Repository repository(hub::parse_name(name), "main", hub::cache_folder(download_dir));
  return repository.fetch_or_use_cache([&] {
    for (const char* file : {"adapter_config.json", "adapter_model.safetensors"}) repository.fetch(file);
    return repository.snapshot();
  });
}

fs::path fetch_from_hub(const CheckpointOptions& options, const SupportCheck& check) {
  const hub::Name name = hub::parse_name(options.model);
  std::string revision = options.revision.empty() ? "main" : options.revision;
  if (revision == "main" && !name.revision.empty()) revision = name.revision;
  Repository repository(name, revision, hub::cache_folder(options.download_dir));
  return repository.fetch_or_use_cache([&] {
    return !name.tag.empty() || holds_only_gguf(repository.names()) ? fetch_gguf(repository, name.tag, options, check)
                                                                    : fetch_safetensors(repository, options, check);
  });
}

}  // namespace quire
