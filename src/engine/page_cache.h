#pragma once

#include <cstdint>
#include <cstring>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/sha256.h"

namespace quire {

using PageId = int32_t;

// Who holds each page of the KV cache, and which prefix it holds. It knows nothing of devices.
class PageCache {
 public:
  explicit PageCache(int pages);

  int used_pages() const { return static_cast<int>(pages_.size() - free_.size()); }

  // The pages of the longest run of `prefixes`, from the first, that is cached.
  std::vector<PageId> find(std::span<const Digest> prefixes) const;

  // Appends `shared`, which `find` gave, and `fresh` more pages to `held`; or does nothing and returns false.
  bool reserve(std::span<const PageId> shared, int fresh, std::vector<PageId>& held);

  // Empties `held`. Its pages stay findable until they are reused, a prefix's last page first.
  void release(std::vector<PageId>& held);

  // Makes a held page findable. Where another page has the prefix already, that one stays.
  void publish(PageId id, const Digest& prefix);

  void forget_prefixes();

 private:
  struct Page {
    int holders = 0;
    std::optional<Digest> prefix;
    std::list<PageId>::iterator place;  // In `free_`, while there is no holder.
  };
  struct FirstWord {
    size_t operator()(const Digest& digest) const noexcept {
      size_t word = 0;
      std::memcpy(&word, digest.data(), sizeof word);
      return word;
    }
  };

  Page& page(PageId id) { return pages_[static_cast<size_t>(id)]; }
  void hold(PageId id);

  std::vector<Page> pages_;
  std::list<PageId> free_;  // In order of reuse: pages with no prefix, then the least recently used.
  std::unordered_map<Digest, PageId, FirstWord> index_;
};

}  // namespace quire
