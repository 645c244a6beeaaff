#include "serving/media/prompt_media.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/base64.h"
#include "base/json.h"
#include "base/log.h"
#include "media/limits.h"
#include "serving/input/request_error.h"

namespace quire {
namespace {

// OpenAI's clients put the URL in an object, and others give it alone.
MediumSource source_in_part(const ChatMedium& medium) {
  const auto& type = medium.part->at("type").get_ref<const std::string&>();
  const bool is_url = type != "input_audio";
  const char* inner = is_url ? "url" : "data";
  const std::string key = type == "input_image" ? "image_url" : type;
  const Json* location = find_member(*medium.part, key);
  if (location != nullptr && location->is_object()) location = find_member(*location, inner);
  if (location == nullptr || !location->is_string()) {
    reject("messages", "has a part of the type '{}' with no string as its {}.{}", type, key, inner);
  }
  return {*modality_named(medium.placeholder->kind), location->get_ref<const std::string&>(), is_url, medium.offset};
}

struct CountedMedia {
  PromptMedia media;
  MemoryLease held;
};

}  // namespace

std::vector<MediumSource> sources_in_chat(std::span<const ChatMedium> media) {
  std::vector<MediumSource> sources;
  for (const ChatMedium& medium : media) sources.push_back(source_in_part(medium));
  return sources;
}

std::vector<MediumSource> sources_in_text(const ModelMedia& media, std::string_view text, const Field& data) {
  std::vector<MediumSource> sources;
  for (const auto& [kind, given] : data.members()) {
    if (!given.is_set()) continue;
    const auto placeholder = std::ranges::find(media.placeholders(), kind, &MediumPlaceholder::kind);
    if (placeholder == media.placeholders().end()) reject(given.path(), "is not something that this model takes");
    std::vector<size_t> offsets;
    for (size_t at = 0; (at = text.find(placeholder->token, at)) != text.npos; ++at) offsets.push_back(at);
    const std::vector<Field> urls = given.is_text() ? std::vector{given} : given.items();
    if (urls.size() != offsets.size()) {
      reject(given.path(), "has {}, but the prompt has {} {} times; write {} once for each", urls.size(),
             placeholder->token, offsets.size(), placeholder->spelling);
    }
    for (size_t i = 0; i < urls.size(); ++i) {
      if (!urls[i].is_text()) urls[i].mismatch("a URL");
      sources.push_back({*modality_named(kind), urls[i].json()->get_ref<const std::string&>(), true, offsets[i]});
    }
  }
  std::ranges::sort(sources, {}, &MediumSource::offset);
  return sources;
}

template <typename Work>
void PromptMediaLoader::work_on(const File& file, Work work) const {
  if (Clock::now() > started_ + kPreparingTime) {
    reject(field_, "has media that take more than {} seconds to prepare; send fewer", kPreparingTime.count());
  }
  try {
    work();
  } catch (const Error& error) {
    throw RequestError(error.kind(), fmt::format("{}: {}", file.name, error.what()), field_, {},
                       fmt::format("{} cannot be fetched or decoded", file.name));
  }
}

PromptMediaLoader::PromptMediaLoader(const ModelMedia& media, std::span<const MediumSource> sources,
                                     const Field& processor_kwargs, std::string field, std::string_view cache_salt)
    : media_(media), processors_(media.processors(processor_kwargs)), field_(std::move(field)), files_(sources.size()) {
  processors_.identity += fmt::format(" {:?}", cache_salt);
  std::array<int, 3> counts{};
  for (size_t i = 0; i < sources.size(); ++i) {
    const Modality modality = sources[i].modality;
    const int number = ++counts.at(static_cast<size_t>(modality));
    if (number > media.limit_of(modality)) {
      reject(field_, "may have at most {} of the kind '{}', as --limit-mm-per-prompt says", number - 1,
             name_of(modality));
    }
    files_[i].name = fmt::format("{} {}", name_of(modality), number);
  }
  int64_t tokens = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    work_on(files_[i], [&] { open(sources[i], files_[i]); });
    tokens += placed_.back().layout.tokens();
    if (std::cmp_greater(tokens, kMaxRequestTokens)) {
      reject(field_, "has media of more than the limit of {} tokens", kMaxRequestTokens);
    }
  }
}

void PromptMediaLoader::open(const MediumSource& source, File& file) {
  file.held = MemoryLease(media_.memory());
  file.bytes = source.is_url ? media_.fetcher().fetch(source.location, started_ + kFetchTime,
                                                      [&](size_t bytes) { file.held.admit(bytes); })
                             : from_base64(source.location, "its data");
  file.digest = Sha256()
                    .update(fmt::format("{} {:?} ", name_of(source.modality), processors_.identity))
                    .update(file.bytes)
                    .finish();
  MediumInText& placed = placed_.emplace_back(MediumInText{&processors_.of(source.modality), source.offset});
  if (std::optional<MediumCache::Entry> cached = media_.cache().find(file.digest)) {
    std::string().swap(file.bytes);
    row_bytes_ += cached->bytes();
    placed.layout = std::move(cached->layout);
    placed.medium = std::move(cached->medium);
  } else {
    file.plan = placed.processor->plan(file.bytes);
    row_bytes_ += file.plan.numbers() * sizeof(float);
    placed.layout = file.plan.layout;
  }
  file.held.resize(file.bytes.capacity());
}

MediaPrompt PromptMediaLoader::encode(const Tokenizer& tokenizer, std::string_view text, bool add_special_tokens,
                                      std::span<const ByteRange> plain) const {
  return encode_with_media(tokenizer, text, add_special_tokens, plain, placed_);
}

std::shared_ptr<const PromptMedia> PromptMediaLoader::decode(PromptMedia placed) {
  const auto counted = std::make_shared<CountedMedia>(CountedMedia{std::move(placed), MemoryLease(media_.memory())});
  const size_t kept = row_bytes_ + counted->media.positions.capacity() * sizeof(counted->media.positions[0]);
  size_t working = 0;
  for (const File& file : files_) working = std::max(working, file.plan.working_bytes);
  if (const size_t most = media_.memory().most_for_one(); kept + working > most) {
    reject(field_,
           "has media that need {} of memory, and one request may hold {}, three quarters of "
           "--max-request-memory; send fewer or smaller ones",
           format_bytes(kept + working), format_bytes(most));
  }
  counted->held.admit(kept + working);
  for (size_t i = 0; i < files_.size(); ++i) {
    std::shared_ptr<const Medium>& medium = counted->media.items[i].medium;
    if (!medium) work_on(files_[i], [&] { medium = decode(files_[i], placed_[i].processor->modality); });
  }
  counted->held.shrink(kept);
  return {counted, &counted->media};
}

std::shared_ptr<const Medium> PromptMediaLoader::decode(const File& file, Modality modality) const {
  // The prompt may have it twice, or another request may have decoded it by now.
  if (const std::optional<MediumCache::Entry> cached = media_.cache().find(file.digest)) return cached->medium;
  auto medium = std::make_shared<Medium>(Medium{modality, file.digest, file.plan.grid});
  medium->rows.resize(file.plan.numbers());
  file.plan.fill(medium->rows.data());
  media_.cache().add({file.plan.layout, medium});
  return medium;
}

}  // namespace quire
