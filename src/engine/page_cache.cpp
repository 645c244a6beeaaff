#include "engine/page_cache.h"

#include <algorithm>

namespace quire {

PageCache::PageCache(int pages) : pages_(static_cast<size_t>(pages)) {
  for (PageId id = 0; id < pages; ++id) page(id).place = free_.insert(free_.end(), id);
}

std::optional<PageId> PageCache::find(const PageKey& key) const {
  const auto entry = index_.find(key);
  return entry == index_.end() ? std::nullopt : std::optional(entry->second);
}

void PageCache::hold(PageId id) {
  if (page(id).holders++ == 0) free_.erase(page(id).place);
}

bool PageCache::reserve(std::span<const PageId> shared, int fresh, std::vector<PageId>& taken) {
  const auto revived = std::ranges::count_if(shared, [&](PageId id) { return page(id).holders == 0; });
  if (revived + fresh > std::ssize(free_)) return false;
  for (const PageId id : shared) hold(id);
  for (int i = 0; i < fresh; ++i) {
    const PageId id = free_.front();
    if (std::optional<PageKey>& key = page(id).key) {
      index_.erase(*key);
      key.reset();
    }
    hold(id);
    taken.push_back(id);
  }
  return true;
}

void PageCache::release(PageId id) {
  Page& released = page(id);
  if (--released.holders == 0) released.place = free_.insert(released.key ? free_.end() : free_.begin(), id);
}

void PageCache::publish(PageId id, const PageKey& key) {
  if (!page(id).key && index_.try_emplace(key, id).second) page(id).key = key;
}

void PageCache::forget_prefixes() {
  for (const auto& [key, id] : index_) page(id).key.reset();
  index_.clear();
}

}  // namespace quire
