#include "serving/requests/response_store.h"

#include <iterator>
#include <utility>

namespace quire {
namespace {

constexpr size_t kBookkeepingBytes = 256;  // Of an item or a response: its allocations, and its entries in the maps.

size_t bytes_of(const StoredItem& item) { return kBookkeepingBytes + item.id.capacity() + item.json.capacity(); }

size_t bytes_beside_items(const StoredResponse& response) {
  return kBookkeepingBytes + response.id.capacity() + response.body.capacity() +
         response.items.capacity() * sizeof(StoredItems::value_type);
}

}  // namespace

void ResponseStore::Shelf::add(StoredResponse response) {
  const auto kept = std::make_shared<const StoredResponse>(std::move(response));
  entries.push_back({kept, std::chrono::steady_clock::now()});
  responses.emplace(kept->id, std::prev(entries.end()));
  bytes += bytes_beside_items(*kept);
  for (const auto& item : kept->items) {
    if (holders[item.get()]++ > 0) continue;
    bytes += bytes_of(*item);
    if (item->has_own_id) items.emplace(item->id, item);
  }
}

void ResponseStore::Shelf::remove(std::list<Entry>::iterator entry) {
  const StoredResponse& response = *entry->response;
  for (const auto& item : response.items) {
    if (--holders[item.get()] > 0) continue;
    holders.erase(item.get());
    bytes -= bytes_of(*item);
    if (item->has_own_id) items.erase(item->id);
  }
  bytes -= bytes_beside_items(response);
  responses.erase(response.id);
  entries.erase(entry);
}

ResponseStore::Shelf& ResponseStore::shelf_of(const std::string& owner) {
  const auto now = std::chrono::steady_clock::now();
  for (auto& [name, shelf] : shelves_) {
    while (!shelf.entries.empty() && now - shelf.entries.front().kept >= lifetime_) shelf.remove(shelf.entries.begin());
  }
  return shelves_[owner];
}

bool ResponseStore::keep(const std::string& owner, StoredResponse response) {
  response.body.shrink_to_fit();
  response.items.shrink_to_fit();
  size_t alone = bytes_beside_items(response);
  for (const auto& item : response.items) alone += bytes_of(*item);
  if (alone > max_bytes_) return false;

  const std::scoped_lock lock(mutex_);
  Shelf& own = shelf_of(owner);
  own.add(std::move(response));
  while (true) {
    size_t total = 0;
    Shelf* fullest = nullptr;
    for (auto& [name, shelf] : shelves_) {
      total += shelf.bytes;
      const bool can_give = shelf.entries.size() > (&shelf == &own ? 1U : 0U);
      if (can_give && (fullest == nullptr || shelf.bytes > fullest->bytes)) fullest = &shelf;
    }
    if (total <= max_bytes_ || fullest == nullptr) return true;
    fullest->remove(fullest->entries.begin());
  }
}

std::shared_ptr<const StoredResponse> ResponseStore::find(const std::string& owner, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  const Shelf& shelf = shelf_of(owner);
  const auto found = shelf.responses.find(id);
  return found == shelf.responses.end() ? nullptr : found->second->response;
}

std::shared_ptr<const StoredItem> ResponseStore::find_item(const std::string& owner, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  const Shelf& shelf = shelf_of(owner);
  const auto found = shelf.items.find(id);
  return found == shelf.items.end() ? nullptr : found->second;
}

bool ResponseStore::erase(const std::string& owner, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelf_of(owner);
  const auto found = shelf.responses.find(id);
  if (found == shelf.responses.end()) return false;
  shelf.remove(found->second);
  return true;
}

}  // namespace quire
