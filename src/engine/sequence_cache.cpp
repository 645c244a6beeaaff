#include "engine/sequence_cache.h"

#include <algorithm>

#include "base/checked.h"

namespace quire {

int64_t pages_needed(const EngineInfo& info, int length) {
  int64_t pages = int64_t{2} * info.state_pages;  // A step may read one state and write another.
  for (const Retention& group : info.cache_groups) {
    const int64_t span = int64_t{group.window} + group.chunk + Retention::kTile + info.max_num_batched_tokens;
    pages += ceil_div<int64_t>(group.keeps_all() ? length : std::min<int64_t>(length, span), info.page_tokens);
  }
  return pages;
}

SequenceCache::SequenceCache(const EngineInfo& info) : info_(info), pages_(info.pages) {}

bool SequenceCache::shares_pages(const Sequence& sequence) const {
  return !info_.bidirectional && (info_.prefix_caching || sequence.request.sharing_group != 0);
}

void SequenceCache::hash_pages(Sequence& sequence, int pages) const {
  const auto page_tokens = static_cast<size_t>(info_.page_tokens);
  std::vector<Digest>& prefixes = sequence.holding.prefixes;
  while (std::ssize(prefixes) < pages) {
    Digest parent{};
    if (prefixes.empty()) {
      const uint64_t group = info_.prefix_caching ? 0 : sequence.request.sharing_group;
      parent = Sha256().update(fmt::format("{} {} {}", info_.fingerprint, group, sequence.request.cache_salt)).finish();
    } else {
      parent = prefixes.back();
    }
    const auto tokens = std::span(sequence.tokens).subspan(prefixes.size() * page_tokens, page_tokens);
    prefixes.push_back(Sha256().update(std::as_bytes(std::span(parent))).update(std::as_bytes(tokens)).finish());
  }
}

PageKey SequenceCache::state_key(const Holding& holding, int position, int page) const {
  return {holding.prefixes[position / info_.page_tokens - 1], static_cast<int>(info_.cache_groups.size()) + page};
}

bool SequenceCache::has_snapshot(const Holding& holding, int position) const {
  for (int page = 0; page < info_.state_pages; ++page) {
    if (!pages_.find(state_key(holding, position, page))) return false;
  }
  return true;
}

int SequenceCache::longest_hit(Sequence& sequence, int limit) const {
  if (!shares_pages(sequence)) return 0;
  hash_pages(sequence, limit / info_.page_tokens);
  std::vector<int> unbroken_from(info_.cache_groups.size());
  int longest = 0;
  for (int page = 0; page < limit / info_.page_tokens; ++page) {
    const int position = (page + 1) * info_.page_tokens;
    bool can_resume = true;
    for (int group = 0; group < std::ssize(unbroken_from); ++group) {
      const Retention& retention = info_.cache_groups[group];
      if (!pages_.find({sequence.holding.prefixes[page], group})) {
        if (retention.keeps_all()) return longest;
        unbroken_from[group] = position;
      }
      can_resume = can_resume && unbroken_from[group] <= retention.first_kept(position);
    }
    if (can_resume && has_snapshot(sequence.holding, position)) longest = position;
  }
  return longest;
}

// A later turn of a chat resumes from this prompt's last page boundary, and a prompt that shares less from an interval.
int SequenceCache::next_snapshot(const Sequence& sequence, int position) const {
  if (info_.state_pages == 0 || !shares_pages(sequence)) return INT32_MAX;
  const int last_boundary = (sequence.prompt_size() - 1) / info_.page_tokens * info_.page_tokens;
  const int interval = round_up(position + 1, info_.snapshot_tokens);
  return position < last_boundary ? std::min(last_boundary, interval) : interval;
}

int SequenceCache::pages_wanted(const Sequence& sequence, size_t group, int end) const {
  return ceil_div(info_.cache_groups[group].keeps_all() ? sequence.computable_end() : end, info_.page_tokens);
}

bool SequenceCache::admit(Sequence& sequence, int hit, int end) {
  Holding& holding = sequence.holding;
  const int hit_pages = hit / info_.page_tokens;
  std::vector<Holding::Table> tables(info_.cache_groups.size());
  std::vector<PageId> shared;
  int fresh = info_.state_pages;
  for (size_t group = 0; group < tables.size(); ++group) {
    Holding::Table& table = tables[group];
    table.first = info_.cache_groups[group].first_kept(hit) / info_.page_tokens;
    while (table.end() < hit_pages) {
      table.pages.push_back(pages_.find({holding.prefixes[table.end()], static_cast<int>(group)}).value());
    }
    shared.insert(shared.end(), table.pages.begin(), table.pages.end());
    fresh += pages_wanted(sequence, group, end) - hit_pages;
  }
  std::vector<PageId> snapshot;
  for (int page = 0; hit > 0 && page < info_.state_pages; ++page) {
    shared.push_back(snapshot.emplace_back(pages_.find(state_key(holding, hit, page)).value()));
  }

  std::vector<PageId> taken;
  if (!pages_.reserve(shared, fresh, taken)) return false;
  auto next = taken.begin();
  for (size_t group = 0; group < tables.size(); ++group) {
    while (tables[group].end() < pages_wanted(sequence, group, end)) tables[group].pages.push_back(*next++);
  }
  holding.tables = std::move(tables);
  holding.state.assign(next, taken.end());
  holding.snapshot = std::move(snapshot);
  holding.published_pages = hit_pages;
  sequence.enqueued = hit;
  return true;
}

bool SequenceCache::grow(Sequence& sequence, int end) {
  Holding& holding = sequence.holding;
  publish(sequence);
  release_all(holding.snapshot);
  int fresh = 0;
  for (size_t group = 0; group < holding.tables.size(); ++group) {
    Holding::Table& table = holding.tables[group];
    for (; table.first < info_.cache_groups[group].first_kept(sequence.enqueued) / info_.page_tokens; ++table.first) {
      pages_.release(table.pages.front());
      table.pages.pop_front();
    }
    fresh += std::max(0, pages_wanted(sequence, group, end) - table.end());
  }

  std::vector<PageId> taken;
  if (!pages_.reserve({}, fresh, taken)) return false;
  auto next = taken.begin();
  for (size_t group = 0; group < holding.tables.size(); ++group) {
    Holding::Table& table = holding.tables[group];
    while (table.end() < pages_wanted(sequence, group, end)) table.pages.push_back(*next++);
  }
  if (next_snapshot(sequence, sequence.enqueued - 1) == sequence.enqueued) take_snapshot(sequence);
  return true;
}

// Nothing is copied: the state's pages are published as they are, and the next step writes new ones. That is done a
// step after they were written, since a state, unlike a key, cannot be read by the step that writes it. Where there is
// no room, the sequence goes on without a snapshot.
void SequenceCache::take_snapshot(Sequence& sequence) {
  Holding& holding = sequence.holding;
  std::vector<PageId> fresh;
  if (!pages_.reserve({}, info_.state_pages, fresh)) return;
  holding.snapshot = std::exchange(holding.state, std::move(fresh));
  for (int page = 0; page < info_.state_pages; ++page) {
    pages_.publish(holding.snapshot[page], state_key(holding, sequence.enqueued, page));
  }
}

void SequenceCache::describe(Sequence& sequence, BatchSequence& run, std::vector<int32_t>& pages) {
  const Holding& holding = sequence.holding;
  run.first_page = static_cast<int32_t>(pages.size());
  run.table_size = ceil_div(sequence.enqueued, info_.page_tokens);
  for (const Holding::Table& table : holding.tables) {
    pages.insert(pages.end(), table.first, table.pages.front());
    pages.insert(pages.end(), table.pages.begin(), table.pages.begin() + (run.table_size - table.first));
  }
  run.old_state = run.new_state = static_cast<int32_t>(pages.size());
  pages.insert(pages.end(), holding.state.begin(), holding.state.end());
  if (!holding.snapshot.empty()) run.old_state = static_cast<int32_t>(pages.size());
  pages.insert(pages.end(), holding.snapshot.begin(), holding.snapshot.end());
  publish(sequence);
}

void SequenceCache::publish(Sequence& sequence) {
  if (!shares_pages(sequence)) return;
  Holding& holding = sequence.holding;
  const int whole_pages = std::min(sequence.enqueued, sequence.known()) / info_.page_tokens;
  hash_pages(sequence, whole_pages);
  for (int& page = holding.published_pages; page < whole_pages; ++page) {
    for (int group = 0; group < std::ssize(holding.tables); ++group) {
      const Holding::Table& table = holding.tables[group];
      pages_.publish(table.pages[page - table.first], {holding.prefixes[page], group});
    }
  }
}

// Later positions go first, in every group, so that what is evicted last is a prefix that can still be used.
void SequenceCache::release(Sequence& sequence) {
  Holding& holding = sequence.holding;
  publish(sequence);
  release_all(holding.state);
  release_all(holding.snapshot);
  while (!holding.tables.empty()) {
    const auto longest = std::ranges::max_element(holding.tables, {}, &Holding::Table::end);
    if (longest->pages.empty()) {
      holding.tables.erase(longest);
    } else {
      pages_.release(longest->pages.back());
      longest->pages.pop_back();
    }
  }
  holding.published_pages = 0;
  sequence.enqueued = 0;
}

void SequenceCache::release_all(std::vector<PageId>& pages) {
  for (const PageId id : std::exchange(pages, {})) pages_.release(id);
}

}  // namespace quire
