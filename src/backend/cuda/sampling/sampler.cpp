#include "backend/cuda/sampling/sampler.h"

#include <algorithm>

#include "base/checked.h"

namespace quire::cuda {
namespace {

size_t leader_count(int vocabulary) {
  return static_cast<size_t>(ceil_div(vocabulary, kSliceTokens)) * kMaxTopLogprobs;
}

size_t mask_words(int vocabulary) { return static_cast<size_t>(ceil_div(vocabulary, 32)); }

size_t workspace_bytes(int vocabulary, size_t rows) {
  return rows * (sizeof(Wide) * (kHistogramBins + leader_count(vocabulary)) + sizeof(int32_t));
}

size_t usual_message_bytes(int vocabulary, size_t rows) {
  return rows * (sizeof(SampleRow) + sizeof(RowState) + sizeof(uint32_t) * mask_words(vocabulary));
}

}  // namespace

Sampler::Sampler(const Queue& queue, const Matrix& logits, int max_rows)
    : queue_(queue),
      max_rows_(static_cast<size_t>(std::max(max_rows, 1))),
      arguments_{.logits = logits},
      workspace_(allocate_device(workspace_bytes(logits.width, max_rows_))),
      outputs_(allocate_pinned(max_rows_ * sizeof(SampleOutput))) {
  check(cudaMemsetAsync(workspace_.get(), 0, workspace_bytes(logits.width, max_rows_), queue.stream),
        "clearing the sampler's memory");
  message_.reserve(usual_message_bytes(logits.width, max_rows_));
  arguments_.histograms = reinterpret_cast<Wide*>(workspace_.get());
  arguments_.leaders = arguments_.histograms + max_rows_ * kHistogramBins;
  arguments_.sampled = reinterpret_cast<int32_t*>(arguments_.leaders + max_rows_ * leader_count(logits.width));
  arguments_.outputs = reinterpret_cast<SampleOutput*>(outputs_.get());
}

size_t Sampler::device_bytes(int vocabulary, int max_rows) {
  const auto rows = static_cast<size_t>(max_rows);
  return workspace_bytes(vocabulary, rows) + 2 * usual_message_bytes(vocabulary, rows);
}

void Sampler::sample(const SampleBatch& batch) {
  validate(batch);
  rows_ = batch.rows.size();
  std::uninitialized_default_construct_n(arguments_.outputs, rows_);
  if (rows_ > 0) {
    send(batch);
    SamplePasses passes;
    for (const SampleRow& row : batch.rows) passes.include(row);
    launch_sampling(queue_, arguments_, static_cast<int>(rows_), passes);
  }
  fetch_logits(batch);
  check(cudaEventRecord(done_.get(), queue_.stream), "sampling");
}

void Sampler::collect(SampleResult& result) {
  check(cudaEventSynchronize(done_.get()), "running a step");
  result.rows.assign(arguments_.outputs, arguments_.outputs + rows_);
  const auto* logits = reinterpret_cast<const float*>(logits_.get());
  result.logits.assign(logits, logits + logit_count_);
}

// A stray index would end the whole CUDA context, and with it every request.
void Sampler::validate(const SampleBatch& batch) const {
  const int vocabulary = arguments_.logits.width;
  const auto fits = [&](const SampleRow& row) {
    return row.forced_token < vocabulary && int64_t{row.first_edit} + row.edit_count <= std::ssize(batch.edits) &&
           (row.mask < 0 || static_cast<size_t>(row.mask + 1) * mask_words(vocabulary) <= batch.masks.size());
  };
  const auto is_known = [&](const LogitEdit& edit) { return edit.token >= 0 && edit.token < vocabulary; };
  if (batch.rows.size() > max_rows_ || !std::ranges::all_of(batch.rows, fits) ||
      !std::ranges::all_of(batch.edits, is_known)) {
    fail(ErrorKind::internal, "a batch of {} rows to sample exceeds the program's {} rows of {} logits",
         batch.rows.size(), max_rows_, vocabulary);
  }
}

void Sampler::send(const SampleBatch& batch) {
  const size_t bytes = rows_ * (sizeof(SampleRow) + sizeof(RowState)) + std::span(batch.edits).size_bytes() +
                       std::span(batch.masks).size_bytes();
  staging_.begin(message_.reserve(bytes + Staging::kPaddingBytes), bytes);
  arguments_.sampled_tokens = batch.sampled_tokens;
  arguments_.rows = staging_.append(std::span(batch.rows));
  arguments_.states = staging_.append(rows_, RowState{}).device;
  arguments_.edits = staging_.append(std::span(batch.edits));
  arguments_.masks = staging_.append(std::span(batch.masks));
  staging_.send(queue_.stream);
}

void Sampler::fetch_logits(const SampleBatch& batch) {
  const auto width = static_cast<size_t>(arguments_.logits.width);
  logit_count_ = width * static_cast<size_t>(std::ranges::count_if(batch.rows, &SampleRow::return_logits));
  auto* to = reinterpret_cast<float*>(logits_.reserve(logit_count_ * sizeof(float)));
  const auto* from = static_cast<const float*>(arguments_.logits.data);
  for (const SampleRow& row : batch.rows) {
    if (row.return_logits) {
      check(cudaMemcpyAsync(to, from, width * sizeof(float), cudaMemcpyDeviceToHost, queue_.stream), "fetching logits");
      to += width;
    }
    from += arguments_.logits.stride;
  }
}

}  // namespace quire::cuda
