#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "program/retention.h"
#include "program/task.h"

namespace quire {

// What was resolved at load.
struct EngineInfo {
  std::string fingerprint;  // For one fingerprint, a token's logits depend on the tokens before it and nothing else.
  std::string device;
  DType dtype = DType::f32;
  DType cache_dtype = DType::f32;
  int vocabulary = 0;      // A valid token id is below it.
  int sampled_tokens = 0;  // Ids from here on only pad the vocabulary.
  int max_model_len = 0;
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  int max_outputs = 0;  // Rows of logits in one step, which bounds the memory that scoring a prompt takes.
  int page_tokens = 0;
  int pages = 0;
  size_t page_bytes = 0;
  size_t weight_bytes = 0;
  bool prefix_caching = false;

  std::vector<Retention> cache_groups = {Retention{}};  // A sequence has a table of pages for each.
  int state_pages = 0;                                  // Of one sequence's recurrent state.
  int snapshot_tokens = 4096;  // That state is kept for the prefix cache at multiples of this, in whole pages.

  Task task = Task::generate;
  Pooling pooling = Pooling::last;  // The model's own, where it does not generate.
  int output_width = 0;             // Of a row of logits, or of a row that is pooled.
  bool bidirectional = false;       // A prompt then runs whole in one step, and shares no page.
};

struct EngineStats {
  int running = 0;
  int waiting = 0;
  int used_pages = 0;  // Held by requests. Cached pages that nobody holds are free.

  // Totals since the start.
  uint64_t steps = 0;
  uint64_t prompt_tokens = 0;  // Cached ones included.
  uint64_t generated_tokens = 0;
  uint64_t cache_queried_tokens = 0;
  uint64_t cache_hit_tokens = 0;
  uint64_t preemptions = 0;
};

}  // namespace quire
