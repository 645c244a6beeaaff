#include "engine/scheduler.h"

#include <algorithm>

#include "base/checked.h"

namespace quire {

Scheduler::Scheduler(const EngineInfo& info) : info_(info), cache_(info.pages) {}

void Scheduler::add(const SequencePtr& sequence) { waiting_.emplace(key_of(*sequence), sequence); }

void Scheduler::remove(Sequence& sequence) {
  release(sequence);
  const Queue::key_type key = key_of(sequence);
  running_.erase(key);
  waiting_.erase(key);
}

Step Scheduler::schedule() {
  Step step;
  const uint64_t earlier_preemptions = totals_.preemptions;
  // Victims come from the back, so none is already in this step, and the first sequence always makes progress.
  for (auto entry = running_.begin(); entry != running_.end() && has_room(step); ++entry) {
    const SequencePtr sequence = entry->second;
    if (sequence->enqueued == sequence->computable_end()) continue;
    while (!grow(*sequence)) {
      const bool is_last = std::next(entry) == running_.end();
      preempt_last();
      if (is_last) return step;
    }
    enqueue(sequence, step);
  }
  if (totals_.preemptions != earlier_preemptions) return step;

  while (!waiting_.empty() && std::ssize(running_) < info_.max_num_seqs && has_room(step)) {
    const SequencePtr sequence = waiting_.begin()->second;
    if (!admit(*sequence)) break;
    running_.insert(waiting_.extract(waiting_.begin()));
    enqueue(sequence, step);
  }
  return step;
}

bool Scheduler::has_room(const Step& step) const {
  return std::ssize(step.batch.tokens) < info_.max_num_batched_tokens && std::ssize(step.outputs) < info_.max_outputs;
}

bool Scheduler::grow(Sequence& sequence) {
  const int needed = ceil_div(sequence.computable_end(), info_.page_tokens);
  return cache_.reserve({}, needed - static_cast<int>(sequence.pages.size()), sequence.pages);
}

// Takes pages for the whole prompt at once, so that a prefill is not started only to be preempted.
bool Scheduler::admit(Sequence& sequence) {
  const bool is_scoring = sequence.scores_enqueued < sequence.scoring_end();
  const int first_needing_logits = is_scoring ? sequence.scores_enqueued : sequence.computable_end() - 1;
  std::vector<PageId> shared;
  if (shares_pages(sequence)) {
    const int usable = first_needing_logits / info_.page_tokens;
    hash_pages(sequence, usable);
    shared = cache_.find(std::span(sequence.prefixes).first(static_cast<size_t>(usable)));
  }
  const auto hits = static_cast<int>(shared.size());
  if (!cache_.reserve(shared, ceil_div(sequence.computable_end(), info_.page_tokens) - hits, sequence.pages)) {
    return false;
  }
  sequence.enqueued = hits * info_.page_tokens;
  sequence.published_pages = hits;

  if (sequence.stats.preemptions == 0) {
    sequence.stats.first_scheduled = Clock::now();
    sequence.stats.cached_tokens = sequence.enqueued;
    totals_.prompt_tokens += sequence.request.prompt.size();
    if (info_.prefix_caching) {
      totals_.cache_queried_tokens += sequence.request.prompt.size();
      totals_.cache_hit_tokens += static_cast<uint64_t>(sequence.enqueued);
    }
  }
  return true;
}

void Scheduler::preempt_last() {
  auto node = running_.extract(std::prev(running_.end()));
  release(*node.mapped());
  ++node.mapped()->stats.preemptions;
  ++totals_.preemptions;
  waiting_.insert(std::move(node));
}

void Scheduler::release(Sequence& sequence) {
  publish(sequence);
  cache_.release(sequence.pages);
  sequence.enqueued = 0;
  sequence.published_pages = 0;
}

void Scheduler::enqueue(const SequencePtr& sequence, Step& step) {
  Sequence& s = *sequence;
  Batch& batch = step.batch;
  const int first = s.enqueued;
  const auto first_token = static_cast<int32_t>(batch.tokens.size());
  const int end = s.computable_end();
  for (; s.enqueued < end && has_room(step); ++s.enqueued) {
    const int position = s.enqueued;
    batch.tokens.push_back(position < s.known() ? s.tokens[static_cast<size_t>(position)] : ~s.pick_row);
    if (position == s.scores_enqueued && position < s.scoring_end()) {
      ++s.scores_enqueued;
    } else if (position + 1 == s.known() + s.picks_in_flight) {
      ++s.picks_in_flight;
      s.pick_row = static_cast<int>(step.outputs.size());
    } else {
      continue;
    }
    batch.outputs.push_back(static_cast<int32_t>(batch.tokens.size() - 1));
    step.outputs.push_back({sequence, position});
  }
  batch.sequences.push_back({.first_token = first_token,
                             .token_count = s.enqueued - first,
                             .first_position = first,
                             .first_page = static_cast<int32_t>(batch.pages.size())});
  batch.pages.insert(batch.pages.end(), s.pages.begin(), s.pages.begin() + ceil_div(s.enqueued, info_.page_tokens));
  publish(s);
}

bool Scheduler::shares_pages(const Sequence& sequence) const {
  return info_.prefix_caching || sequence.request.sharing_group != 0;
}

void Scheduler::hash_pages(Sequence& sequence, int pages) const {
  const auto page_tokens = static_cast<size_t>(info_.page_tokens);
  while (std::ssize(sequence.prefixes) < pages) {
    Digest parent{};
    if (sequence.prefixes.empty()) {
      const uint64_t group = info_.prefix_caching ? 0 : sequence.request.sharing_group;
      parent = Sha256().update(fmt::format("{} {} {}", info_.fingerprint, group, sequence.request.cache_salt)).finish();
    } else {
      parent = sequence.prefixes.back();
    }
    const auto tokens = std::span(sequence.tokens).subspan(sequence.prefixes.size() * page_tokens, page_tokens);
    sequence.prefixes.push_back(
        Sha256().update(std::as_bytes(std::span(parent))).update(std::as_bytes(tokens)).finish());
  }
}

void Scheduler::publish(Sequence& sequence) {
  if (!shares_pages(sequence)) return;
  const int whole_pages = std::min(sequence.enqueued, sequence.known()) / info_.page_tokens;
  hash_pages(sequence, whole_pages);
  for (; sequence.published_pages < whole_pages; ++sequence.published_pages) {
    const auto index = static_cast<size_t>(sequence.published_pages);
    cache_.publish(sequence.pages[index], sequence.prefixes[index]);
  }
}

std::vector<SequencePtr> Scheduler::sequences() const {
  std::vector<SequencePtr> all;
  for (const Queue* queue : {&running_, &waiting_}) {
    for (const auto& [key, sequence] : *queue) all.push_back(sequence);
  }
  return all;
}

EngineStats Scheduler::stats() const {
  EngineStats stats = totals_;
  stats.running = static_cast<int>(running_.size());
  stats.waiting = static_cast<int>(waiting_.size());
  stats.used_pages = cache_.used_pages();
  return stats;
}

}  // namespace quire
