#include "serving/requests/admission.h"

#include "serving/input/request_error.h"

namespace quire {

void Admission::admit(int engine, int choices, int64_t tokens) {
  const std::lock_guard lock(mutex_);
  if (const auto limit = options_.max_num_queued_reqs; limit && open_choices_ + choices > *limit) {
    if (choices > *limit) reject("n", "asks for {} choices, and --max-num-queued-reqs is {}", choices, *limit);
    engines_.observer(engine).turned_away("max_num_queued_reqs");
    fail(ErrorKind::exhausted, "the server is full: --max-num-queued-reqs is {}; try again later", *limit);
  }
  if (const auto limit = options_.max_num_queued_tokens; limit && queued_tokens_ >= *limit) {
    engines_.observer(engine).turned_away("max_num_queued_tokens");
    fail(ErrorKind::exhausted, "the server is full: --max-num-queued-tokens is {}; try again later", *limit);
  }
  open_choices_ += choices;
  queued_tokens_ += tokens;
}

void Admission::release(int choices, int64_t tokens) {
  const std::lock_guard lock(mutex_);
  open_choices_ -= choices;
  queued_tokens_ -= tokens;
}

}  // namespace quire
