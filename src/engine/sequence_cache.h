#pragma once

#include "backend/batch.h"
#include "engine/info.h"
#include "engine/page_cache.h"
#include "engine/sequence.h"

namespace quire {

// The most pages that a sequence of `length` tokens needs at once.
int64_t pages_needed(const EngineInfo& info, int length);

// Gives sequences their pages in every cache group and their recurrent state, from one pool and one index. Each
// reservation succeeds for all of them or for none.
class SequenceCache {
 public:
  explicit SequenceCache(const EngineInfo& info);

  int used_pages() const { return pages_.used_pages(); }
  void forget_prefixes() { pages_.forget_prefixes(); }

  // The greatest position up to `limit` from which every group, and the state, can resume.
  int longest_hit(Sequence& sequence, int limit) const;

  // Where a step that starts at `position` must end for the state to be kept.
  int next_snapshot(const Sequence& sequence, int position) const;

  // Each readies a sequence for a step that ends at `end`, or returns false. Groups that keep everything take pages for
  // the whole prompt at once, so that a prefill is not started only to be preempted.
  bool admit(Sequence& sequence, int hit, int end);
  bool grow(Sequence& sequence, int end);

  // Lists the sequence's pages for the step that has just been enqueued, and publishes the whole ones.
  void describe(Sequence& sequence, BatchSequence& run, std::vector<int32_t>& pages);

  void release(Sequence& sequence);

 private:
  bool shares_pages(const Sequence& sequence) const;
  void hash_pages(Sequence& sequence, int pages) const;
  PageKey state_key(const Holding& holding, int position, int page) const;
  bool has_snapshot(const Holding& holding, int position) const;

  int pages_wanted(const Sequence& sequence, size_t group, int end) const;
  void publish(Sequence& sequence);
  void take_snapshot(Sequence& sequence);
  void release_all(std::vector<PageId>& pages);

  EngineInfo info_;
  PageCache pages_;
};

}  // namespace quire
