#pragma once

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace quire {

// A message, a call or the like, which the responses of one conversation share.
struct StoredItem {
  std::string id;
  std::string json;
  bool has_own_id = false;  // The server made it. A client's could be guessed, so nothing is looked up by one.
};
using StoredItems = std::vector<std::shared_ptr<const StoredItem>>;

struct StoredResponse {
  std::string id;
  std::string body;
  StoredItems items;  // All that it read, and then all that it wrote, so it outlives the responses before it.
  size_t inputs = 0;
};

// Finished responses, each visible only to its owner. Any thread may call it.
class ResponseStore {
 public:
  ResponseStore(size_t max_bytes, double seconds) : max_bytes_(max_bytes), lifetime_(seconds) {}

  size_t max_bytes() const { return max_bytes_; }
  double seconds() const { return lifetime_.count(); }

  // Makes room by forgetting the oldest responses of whoever holds the most. False where it would not fit even alone.
  bool keep(const std::string& owner, StoredResponse response);

  // Null, or false, where there is none.
  std::shared_ptr<const StoredResponse> find(const std::string& owner, std::string_view id);
  std::shared_ptr<const StoredItem> find_item(const std::string& owner, std::string_view id);
  bool erase(const std::string& owner, std::string_view id);

 private:
  struct Entry {
    std::shared_ptr<const StoredResponse> response;
    std::chrono::steady_clock::time_point kept;
  };

  // What one owner has. The keys of its maps point into their values.
  struct Shelf {
    std::list<Entry> entries;  // The oldest is first.
    std::unordered_map<std::string_view, std::list<Entry>::iterator> responses;
    std::unordered_map<std::string_view, std::shared_ptr<const StoredItem>> items;
    std::unordered_map<const StoredItem*, size_t> holders;
    size_t bytes = 0;

    void add(StoredResponse response);
    void remove(std::list<Entry>::iterator entry);
  };

  // It first forgets every response that has expired. The mutex must be held.
  Shelf& shelf_of(const std::string& owner);

  const size_t max_bytes_;
  const std::chrono::duration<double> lifetime_;
  std::mutex mutex_;
  std::map<std::string, Shelf> shelves_;
};

}  // namespace quire
