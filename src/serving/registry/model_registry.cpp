#include "serving/registry/model_registry.h"

#include <malloc.h>

#include <algorithm>
#include <map>

#include "base/log.h"
#include "checkpoint/hub/hub_name.h"
#include "checkpoint/hub/settings.h"
#include "serving/model/adapter_registry.h"

namespace quire {
namespace {

// Where models are found rather than named, as in llama-server.
constexpr int kUsualModelsMax = 4;

template <typename Work>
auto unlocked(std::unique_lock<std::mutex>& lock, const Work& work) {
  const auto relock = [](std::unique_lock<std::mutex>* held) { held->lock(); };
  lock.unlock();
  const std::unique_ptr<std::unique_lock<std::mutex>, decltype(relock)> at_the_end(&lock, relock);
  return work();
}

// It is no fault of the request's, whatever its kind.
Error load_failure(const std::string& name, const std::exception& cause) {
  const auto* ours = dynamic_cast<const Error*>(&cause);
  return {ours != nullptr && ours->kind() == ErrorKind::exhausted ? ErrorKind::exhausted : ErrorKind::internal,
          fmt::format("{} could not be loaded: {}", name, cause.what())};
}

}  // namespace

struct ModelRegistry::Entry {
  explicit Entry(Offer offered) : offer(std::move(offered)) {}

  // Adapters that clients have loaded would be lost.
  bool may_unload() const { return model && !offer.options.allow_runtime_lora_updating; }

  Offer offer;
  std::unique_ptr<ServedModel> model;  // Set while it is loaded.
  MemoryNeeds needs;
  int holds = 0;
  bool is_closing = false;  // Another model needs its room, so new requests wait.
  Clock::time_point last_used;
};

ModelRegistry::Visit::~Visit() {
  if (!entry_) return;
  const Lock lock(registry_.mutex_);
  if (holds_) {
    entry_->last_used = Clock::now();
    if (--entry_->holds > 0) return;
  } else {
    registry_.waiting_.remove(this);
  }
  if (!registry_.waiting_.empty() || !holds_ || registry_.options_.idle_seconds) registry_.changed_.notify_one();
}

ServedModel* ModelRegistry::Visit::take(std::string& name) {
  const bool is_new = !entry_;
  if (is_new) entry_ = registry_.require(name_ = name);
  name = name_;
  const Lock lock(registry_.mutex_);
  if (is_new && entry_->model && !entry_->is_closing) {
    holds_ = true;
    ++entry_->holds;
  } else if (is_new) {
    registry_.waiting_.push_back(this);
    registry_.changed_.notify_one();
  }
  if (failure_) throw Error(*failure_);
  return holds_ ? entry_->model.get() : nullptr;
}

const std::string& ModelRegistry::Visit::model_name() const { return entry_->offer.name(); }

ModelRegistry::ModelRegistry(RegistryOptions options)
    : options_(std::move(options)), stores_(std::make_shared<CommonStores>(options_.common)) {
  for (Offer& offer : named_offers(options_)) entries_.push_back(std::make_shared<Entry>(std::move(offer)));
  load_named();
  look_for_models();
  loader_ = std::thread([this] { run(); });
}

ModelRegistry::~ModelRegistry() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  loader_.join();
}

// No weight is read until all are known to fit.
void ModelRegistry::load_named() {
  const int places = free_places();
  std::map<std::string, std::vector<Entry*>> by_device;
  for (int count = 0; const std::shared_ptr<Entry>& entry : entries_) {
    auto model = std::make_unique<ServedModel>(entry->offer.options, stores_);
    if (!options_.has_one_model()) entry->needs = model->plan(planner_);
    if (++count > places) continue;
    std::vector<Entry*>& beside = by_device[entry->needs.device];
    if (options_.models_max && !fit_together(needs_beside(*entry))) continue;
    entry->model = std::move(model);
    beside.push_back(entry.get());
  }
  for (const auto& [device, entries] : by_device) {
    std::vector<MemoryNeeds> needs;
    for (const Entry* entry : entries) needs.push_back(entry->needs);
    const std::vector<size_t> caches = share_caches(needs, options_.finds_models() ? free_places() : 0);
    for (size_t i = 0; i < entries.size(); ++i)
      entries[i]->needs.least_cache = entries[i]->needs.most_cache = caches[i];
  }
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (!entry->model) continue;
    if (!options_.has_one_model()) log_info("loading {}", entry->offer.name());
    entry->model->load(options_.has_one_model() ? std::nullopt : std::optional(entry->needs.most_cache));
    entry->last_used = Clock::now();
  }
}

void ModelRegistry::look_for_models() {
  if (!options_.finds_models()) return;
  std::vector<Offer> offers = found_offers(options_);
  const Lock lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) {
    const bool is_gone = entry->offer.found && std::ranges::count(offers, entry->offer.name(), &Offer::name) == 0;
    return is_gone && !entry->model && entry.use_count() == 1;
  });
  for (Offer& offer : offers) {
    const auto known =
        std::ranges::find_if(entries_, [&](const auto& any) { return any->offer.answers_to(offer.name()); });
    if (known == entries_.end()) {
      entries_.push_back(std::make_shared<Entry>(std::move(offer)));
    } else if ((*known)->offer.found) {
      (*known)->offer.found = offer.found;
    }
  }
}

std::shared_ptr<ModelRegistry::Entry> ModelRegistry::find(std::string& name) const {
  if (name.empty()) return options_.has_one_model() ? entries_.front() : nullptr;
  // Ollama's clients add a tag, and name the hub.
  constexpr std::string_view kUsualTag = ":latest";
  const std::string untagged = name.ends_with(kUsualTag) ? name.substr(0, name.size() - kUsualTag.size()) : name;
  for (const std::string& spelling : {name, hub::plain_name(untagged)}) {
    for (const std::shared_ptr<Entry>& entry : entries_) {
      if (!entry->offer.answers_to(spelling) && !(entry->model && entry->model->adapters().find(spelling))) continue;
      name = spelling;
      return entry;
    }
  }
  return nullptr;
}

std::shared_ptr<ModelRegistry::Entry> ModelRegistry::require(std::string& name) {
  Lock lock(mutex_);
  if (std::shared_ptr<Entry> entry = find(name)) return entry;
  unlocked(lock, [&] { look_for_models(); });
  if (std::shared_ptr<Entry> entry = find(name)) return entry;
  std::vector<std::string> known;
  known.reserve(entries_.size());
  for (const std::shared_ptr<Entry>& entry : entries_) known.push_back(entry->offer.name());
  refuse_model(name, known);
}

std::vector<ModelCard> ModelRegistry::cards() {
  look_for_models();
  std::vector<ModelCard> all;
  const Lock lock(mutex_);
  for (const std::shared_ptr<Entry>& entry : entries_) {
    const Offer& offer = entry->offer;
    std::vector<ModelCard> cards;
    if (entry->model) {
      cards = cards_of(*entry->model);
    } else {
      for (const std::string& name : offer.options.served_model_names)
        cards.push_back({name, offer.options.checkpoint.model});
      for (const std::string& name : offer.adapters) cards.push_back({name, name, offer.name()});
    }
    if (const std::optional<StoredModel>& found = offer.found) {
      cards.front() = {found->name,     found->name,         {}, found->is_gguf(), found->bytes,
                       found->modified, cards.front().loaded};
    }
    all.insert(all.end(), cards.begin(), cards.end());
  }
  return all;
}

std::optional<Error> ModelRegistry::failure() const {
  const Lock lock(mutex_);
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (std::optional<Error> error = entry->model ? entry->model->engines().failure() : std::nullopt) return error;
  }
  return std::nullopt;
}

void ModelRegistry::for_each_loaded(const std::function<void(ServedModel&)>& work) {
  Lock lock(mutex_);
  for (const std::shared_ptr<Entry>& entry : std::vector(entries_)) {
    if (!entry->model) continue;
    const auto release = [this](Entry* held) {
      --held->holds;
      changed_.notify_one();
    };
    ++entry->holds;
    const std::unique_ptr<Entry, decltype(release)> hold(entry.get(), release);
    unlocked(lock, [&] { work(*entry->model); });
  }
}

void ModelRegistry::watch(Watcher* watcher) {
  const Lock lock(mutex_);
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (entry->model && watcher_ != nullptr) watcher_->unloading(*entry->model);
    if (entry->model && watcher != nullptr) watcher->loaded(*entry->model);
  }
  watcher_ = watcher;
}

void ModelRegistry::run() {
  hub::use_only_cache_on_this_thread("a request starts no download");
  const auto idle_time =
      std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(options_.idle_seconds.value_or(0)));
  for (Lock lock(mutex_); !stopping_;) {
    std::shared_ptr<Entry> idlest;
    for (const std::shared_ptr<Entry>& entry : entries_) {
      const bool is_idle = options_.idle_seconds && entry->may_unload() && entry->holds == 0;
      if (is_idle && (!idlest || entry->last_used < idlest->last_used)) idlest = entry;
    }
    if (idlest && Clock::now() >= idlest->last_used + idle_time) {
      unload(*idlest, lock);
    } else if (!waiting_.empty()) {
      const std::shared_ptr<Entry> entry = waiting_.front()->entry_;
      std::optional<Error> failure;
      try {
        load(*entry, lock);
      } catch (const std::exception& cause) {
        failure = load_failure(entry->offer.name(), cause);
      }
      answer_waiting(entry.get(), failure);
    } else if (idlest) {
      changed_.wait_until(lock, idlest->last_used + idle_time);
    } else {
      changed_.wait(lock);
    }
  }
}

// A model whose files are at fault fails before any other has made room for it.
void ModelRegistry::load(Entry& entry, Lock& lock) {
  log_info("loading {}", entry.offer.name());
  auto model = unlocked(lock, [&] { return std::make_unique<ServedModel>(entry.offer.options, stores_); });
  std::optional<size_t> cache;
  if (!options_.has_one_model()) {
    entry.needs = unlocked(lock, [&] { return model->plan(planner_); });
    if (!make_room(entry, lock)) return;
    answer_waiting(nullptr, {});
    const auto unloaded =
        static_cast<int>(std::ranges::count_if(entries_, [](const auto& any) { return !any->model; }));
    cache = share_caches(needs_beside(entry), std::min(free_places(), unloaded) - 1).back();
    entry.needs.least_cache = entry.needs.most_cache = *cache;
  }
  unlocked(lock, [&] { model->load(cache); });
  if (watcher_ != nullptr) watcher_->loaded(*model);
  entry.model = std::move(model);
  entry.last_used = Clock::now();
}

// False where nobody wants the model any longer.
bool ModelRegistry::make_room(const Entry& entry, Lock& lock) {
  const auto wants_it = [&](const Visit* visit) { return visit->entry_.get() == &entry; };
  while (!stopping_ && std::ranges::any_of(waiting_, wants_it)) {
    const std::vector<Entry*> others = in_the_way(entry);
    if (others.empty()) {
      if (free_places() > 0 && fit_together(needs_beside(entry))) return true;
      fail(ErrorKind::exhausted, "the models in its way have --allow-runtime-lora-updating, and so stay loaded");
    }
    if (const auto idle = std::ranges::find(others, 0, &Entry::holds); idle != others.end()) {
      unload(**idle, lock);
      continue;
    }
    // Otherwise a steady stream of requests would keep the newcomer out for ever.
    if (std::ranges::none_of(others, &Entry::is_closing)) others.front()->is_closing = true;
    changed_.wait(lock);
  }
  return false;
}

// The models whose unloading would bring this one nearer to fitting, the least recently used first.
std::vector<ModelRegistry::Entry*> ModelRegistry::in_the_way(const Entry& entry) const {
  const bool lacks_memory = !fit_together(needs_beside(entry));
  std::vector<Entry*> others;
  for (const std::shared_ptr<Entry>& other : entries_) {
    const bool helps = lacks_memory ? other->needs.device == entry.needs.device : free_places() <= 0;
    if (helps && other->may_unload()) others.push_back(other.get());
  }
  std::ranges::sort(others, {}, &Entry::last_used);
  return others;
}

// Of the models that are loaded on its device, and last its own.
std::vector<MemoryNeeds> ModelRegistry::needs_beside(const Entry& entry) const {
  std::vector<MemoryNeeds> needs;
  for (const std::shared_ptr<Entry>& other : entries_) {
    if (other->model && other->needs.device == entry.needs.device) needs.push_back(other->needs);
  }
  needs.push_back(entry.needs);
  return needs;
}

int ModelRegistry::free_places() const {
  const int usual = static_cast<int>(options_.named.size()) + (options_.finds_models() ? kUsualModelsMax : 0);
  const auto loaded = std::ranges::count_if(entries_, [](const auto& entry) { return entry->model != nullptr; });
  return options_.models_max.value_or(usual) - static_cast<int>(loaded);
}

void ModelRegistry::unload(Entry& entry, Lock& lock) {
  if (watcher_ != nullptr) watcher_->unloading(*entry.model);
  // The series goes on, so that requests get no seed twice.
  if (entry.offer.options.seed) entry.offer.options.seed = entry.model->seeds().draw();
  entry.is_closing = false;
  std::unique_ptr<ServedModel> model = std::move(entry.model);
  unlocked(lock, [&] {
    const std::string name = model->name();
    model.reset();
    malloc_trim(0);  // The C library would keep the tokenizer's memory.
    log_info("unloaded {}", name);
  });
}

// Lets in the requests of every loaded model, and fails those of `failed` where there is a failure.
void ModelRegistry::answer_waiting(const Entry* failed, const std::optional<Error>& failure) {
  for (const std::shared_ptr<Entry>& entry : entries_) entry->is_closing = false;
  waiting_.remove_if([&](Visit* visit) {
    Entry& entry = *visit->entry_;
    if (&entry == failed) visit->failure_ = failure;
    visit->holds_ = entry.model != nullptr;
    if (visit->holds_) ++entry.holds;
    if (!visit->holds_ && !visit->failure_) return false;
    visit->wake_();
    return true;
  });
}

}  // namespace quire
