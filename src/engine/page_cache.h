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

// Names a page's content: the tokens up to its end, and which cache group's page, or which page of a state, it is.
struct PageKey {
  Digest prefix{};
  int part = 0;
  bool operator==(const PageKey&) const = default;
};

// Who holds each page of the KV cache, and which prefix it holds. It knows nothing of devices.
class PageCache {
 public:
  explicit PageCache(int pages);

  int used_pages() const { return static_cast<int>(pages_.size() - free_.size()); }

  std::optional<PageId> find(const PageKey& key) const;

  // Holds `shared`, which `find` gave, and `fresh` more pages, which it appends to `taken`; or does nothing and returns
  // false.
  bool reserve(std::span<const PageId> shared, int fresh, std::vector<PageId>& taken);

  // A page that nobody holds stays findable until it is reused, in the order of release.
  void release(PageId id);

  // Makes a held page findable. Where another page has the key already, that one stays.
  void publish(PageId id, const PageKey& key);

  void forget_prefixes();

 private:
  struct Page {
    int holders = 0;
    std::optional<PageKey> key;
    std::list<PageId>::iterator place;  // In `free_`, while there is no holder.
  };
  struct Hash {
    size_t operator()(const PageKey& key) const noexcept {
      size_t word = 0;
      std::memcpy(&word, key.prefix.data(), sizeof word);
      return word + static_cast<size_t>(key.part);
    }
  };

  Page& page(PageId id) { return pages_[static_cast<size_t>(id)]; }
  void hold(PageId id);

  std::vector<Page> pages_;
  std::list<PageId> free_;  // In order of reuse: pages with no key, then the least recently used.
  std::unordered_map<PageKey, PageId, Hash> index_;
};

}  // namespace quire
