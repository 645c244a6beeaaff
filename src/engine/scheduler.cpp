#include "engine/scheduler.h"

#include <algorithm>

namespace quire {

Scheduler::Scheduler(const EngineInfo& info) : info_(info), cache_(info) {}

void Scheduler::add(const SequencePtr& sequence) { waiting_.emplace(key_of(*sequence), sequence); }

void Scheduler::remove(Sequence& sequence) {
  cache_.release(sequence);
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
    while (!cache_.grow(*sequence, step_end(*sequence, sequence->enqueued, step))) {
      const bool is_last = std::next(entry) == running_.end();
      preempt_last();
      if (is_last) return step;
    }
    enqueue(sequence, step);
  }
  if (totals_.preemptions != earlier_preemptions) return step;

  while (!waiting_.empty() && std::ssize(running_) < info_.max_num_seqs && has_room(step)) {
    const SequencePtr sequence = waiting_.begin()->second;
    if (!admit(*sequence, step)) break;
    running_.insert(waiting_.extract(waiting_.begin()));
    enqueue(sequence, step);
  }
  return step;
}

int Scheduler::token_room(const Step& step) const {
  return info_.max_num_batched_tokens - static_cast<int>(step.batch.tokens.size());
}

bool Scheduler::has_room(const Step& step) const {
  return token_room(step) > 0 && std::ssize(step.outputs) < info_.max_outputs;
}

int Scheduler::step_end(const Sequence& sequence, int first, const Step& step) const {
  return std::min({sequence.computable_end(), first + token_room(step), cache_.next_snapshot(sequence, first)});
}

// A recurrent state is published a step after it is computed, so a request's later choices wait for the first one's.
bool Scheduler::awaits_sibling(const Sequence& sequence) const {
  const uint64_t group = sequence.request.sharing_group;
  return info_.state_pages > 0 && group != 0 && std::ranges::any_of(running_, [&](const Queue::value_type& entry) {
           const Sequence& other = *entry.second;
           return other.request.sharing_group == group &&
                  other.enqueued < std::min(other.prompt_size(), other.computable_end());
         });
}

bool Scheduler::admit(Sequence& sequence, const Step& step) {
  if (info_.bidirectional && sequence.prompt_size() > token_room(step)) return false;
  if (awaits_sibling(sequence)) return false;
  const bool is_scoring = sequence.scores_enqueued < sequence.scoring_end();
  const int first_needing_logits = is_scoring ? sequence.scores_enqueued : sequence.computable_end() - 1;
  const int hit = cache_.longest_hit(sequence, first_needing_logits);
  if (!cache_.admit(sequence, hit, step_end(sequence, hit, step))) return false;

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
  cache_.release(*node.mapped());
  ++node.mapped()->stats.preemptions;
  ++totals_.preemptions;
  waiting_.insert(std::move(node));
}

void Scheduler::enqueue(const SequencePtr& sequence, Step& step) {
  Sequence& s = *sequence;
  Batch& batch = step.batch;
  const int first = s.enqueued;
  const auto first_token = static_cast<int32_t>(batch.tokens.size());
  const int end = step_end(s, first, step);
  for (; s.enqueued < end && has_room(step); ++s.enqueued) {
    const int position = s.enqueued;
    batch.tokens.push_back(position < s.known() ? s.tokens[static_cast<size_t>(position)] : ~s.pick_row);
    if (position == s.scores_enqueued && position < s.scoring_end()) {
      ++s.scores_enqueued;
    } else if (s.picks_at(position) && position + 1 == s.known() + s.picks_in_flight) {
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
                             .second_segment = s.request.second_segment});
  cache_.describe(s, batch.sequences.back(), batch.pages);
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
