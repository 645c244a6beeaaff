#include "engine/page_cache.h"

#include <algorithm>

namespace quire {

PageCache::PageCache(int pages) : pages_(static_cast<size_t>(pages)) {
  for (PageId id = 0; id < pages; ++id) page(id).place = free_.insert(free_.end(), id);
}

std::vector<PageId> PageCache::find(std::span<const Digest> prefixes) const {
  std::vector<PageId> found;
  for (const Digest& prefix : prefixes) {
    const auto entry = index_.find(prefix);
    if (entry == index_.end()) break;
    found.push_back(entry->second);
  }
  return found;
}

void PageCache::hold(PageId id) {
  if (page(id).holders++ == 0) free_.erase(page(id).place);
}

bool PageCache::reserve(std::span<const PageId> shared, int fresh, std::vector<PageId>& held) {
  const auto revived = std::ranges::count_if(shared, [&](PageId id) { return page(id).holders == 0; });
  if (revived + fresh > std::ssize(free_)) return false;
  for (const PageId id : shared) {
    hold(id);
    held.push_back(id);
  }
  for (int i = 0; i < fresh; ++i) {
    const PageId id = free_.front();
    if (std::optional<Digest>& prefix = page(id).prefix) {
      index_.erase(*prefix);
      prefix.reset();
    }
    hold(id);
    held.push_back(id);
  }
  return true;
}

void PageCache::release(std::vector<PageId>& held) {
  for (; !held.empty(); held.pop_back()) {
    Page& released = page(held.back());
    if (--released.holders > 0) continue;
    released.place = free_.insert(released.prefix ? free_.end() : free_.begin(), held.back());
  }
}

void PageCache::publish(PageId id, const Digest& prefix) {
  if (!page(id).prefix && index_.try_emplace(prefix, id).second) page(id).prefix = prefix;
}

void PageCache::forget_prefixes() {
  for (const auto& [prefix, id] : index_) page(id).prefix.reset();
  index_.clear();
}

}  // namespace quire
