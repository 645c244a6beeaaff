#include "backend/cpu/executable.h"

#include <utility>

namespace quire::cpu {

CpuExecutable::CpuExecutable(CpuDevice& device, const Setup& setup, std::vector<std::unique_ptr<Kernel>> kernels,
                             Buffer& cache)
    : queue_(device.queue()),
      max_tokens_(static_cast<size_t>(setup.program.max_tokens)),
      max_outputs_(static_cast<size_t>(setup.program.max_outputs)),
      kernels_(std::move(kernels)),
      stages_(stages_of(setup.program)),
      arena_(setup.program.arena_bytes),
      adapters_(setup.program.adapters),
      scratch_(setup.scratch_bytes),
      cache_(bytes_of(cache)),
      page_bytes_(page_plan(setup.program).page_bytes),
      logits_(setup.program.logits == kNoValue ? ValueInfo{} : setup.program.value(setup.program.logits)),
      samplers_(static_cast<size_t>(setup.threads), Sampler(row_kernels(setup.tier))) {}

CpuExecutable::~CpuExecutable() { queue_.drain(); }

void CpuExecutable::forward(const Batch& batch) {
  if (batch.tokens.size() > max_tokens_ || batch.outputs.size() > max_outputs_) {
    fail(ErrorKind::internal, "a batch of {} tokens and {} outputs exceeds the program's {} and {}",
         batch.tokens.size(), batch.outputs.size(), max_tokens_, max_outputs_);
  }
  for (const int32_t page : batch.pages) {
    if (page_bytes_ > 0 && static_cast<size_t>(page) >= cache_.size() / page_bytes_) {
      fail(ErrorKind::internal, "page {} lies outside a cache of {} pages", page, cache_.size() / page_bytes_);
    }
  }
  queue_.enqueue([this, copy = batch](ThreadPool& pool) mutable { run_forward(copy, pool); });
}

void CpuExecutable::sample(const SampleBatch& batch) {
  sampled_ = queue_.enqueue([this, batch](ThreadPool& pool) { run_sample(batch, pool); });
}

void CpuExecutable::collect(SampleResult& result) {
  queue_.wait(sampled_);
  std::swap(result, result_);
}

void CpuExecutable::run_forward(Batch& batch, ThreadPool& pool) {
  for (TokenId& token : batch.tokens) {
    if (token < 0) token = picked_.at(~token);
  }
  adapters_.load(batch, bytes_of(arena_).data());
  positions_.clear();
  sequences_.clear();
  for (const BatchSequence& sequence : batch.sequences) {
    for (int position = sequence.first_position; position < sequence.first_position + sequence.token_count;
         ++position) {
      positions_.push_back(position);
      sequences_.push_back(&sequence);
    }
  }
  const Step step{batch, positions_, bytes_of(arena_).data(), cache_, scratch_.data(), pool, sequences_};
  const Stage stage = stages_.at(static_cast<size_t>(batch.stage));
  for (size_t op = stage.first_op; op < stage.end_op; ++op) kernels_[op]->run(step);
}

void CpuExecutable::run_sample(const SampleBatch& batch, ThreadPool& pool) {
  const auto* first_row = reinterpret_cast<const float*>(bytes_of(arena_).data() + logits_.offset);
  const auto logits_of = [&](size_t row) {
    return std::span(first_row + row * static_cast<size_t>(logits_.stride), static_cast<size_t>(logits_.width));
  };
  result_.rows.resize(batch.rows.size());
  pool.for_each(static_cast<int>(batch.rows.size()), [&](int item, int thread) {
    const auto row = static_cast<size_t>(item);
    result_.rows[row] = samplers_[static_cast<size_t>(thread)].sample(batch, batch.rows[row], logits_of(row));
  });
  picked_.clear();
  result_.logits.clear();
  for (size_t row = 0; row < batch.rows.size(); ++row) {
    picked_.push_back(result_.rows[row].token);
    const std::span<const float> logits = logits_of(row);
    if (batch.rows[row].return_logits) result_.logits.insert(result_.logits.end(), logits.begin(), logits.end());
  }
}

}  // namespace quire::cpu
