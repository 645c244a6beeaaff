#include "backend/cuda/batch_sender.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/attention/cache.h"
#include "base/checked.h"

namespace quire::cuda {
namespace {

// A larger batch runs for longer than the host takes to launch the next.
constexpr int kMaxGraphSize = 256;

size_t message_bytes(size_t tokens, size_t outputs, size_t decode_items, size_t pages) {
  return (3 * sizeof(int32_t) + sizeof(BatchSequence) + sizeof(PrefillItem)) * tokens +
         sizeof(DecodeItem) * decode_items + sizeof(int32_t) * (outputs + pages);
}

}  // namespace

BatchSender::BatchSender(const CudaDevice& device, const Program& program, const CompileOptions& options, Pages pages,
                         const int32_t* sampled, Buffer& arena)
    : queue_(device.queue()),
      max_tokens_(program.max_tokens),
      max_outputs_(program.max_outputs),
      max_graph_size_(options.use_graphs ? std::min({kMaxGraphSize, max_tokens_, max_outputs_}) : 0),
      pages_(pages),
      groups_(program.caches.empty() ? std::vector<Retention>{} : program.cache_groups),
      sampled_(sampled),
      capacity_(device_bytes(program, options, device.capabilities(), pages.in_state)),
      message_(allocate_device(capacity_ + Staging::kPaddingBytes)),
      schedule_(program, options, device.capabilities()),
      adapters_(program.adapters, static_cast<std::byte*>(arena.handle())) {}

size_t BatchSender::device_bytes(const Program& program, const CompileOptions& options, const Capabilities& device,
                                 int state_pages) {
  const size_t own_pages = program.cache_groups.size() * static_cast<size_t>(options.max_length / kPageTokens + 1) +
                           2 * static_cast<size_t>(state_pages);
  const int items = AttentionSchedule(program, options, device).decode_bound(program.max_tokens);
  return message_bytes(static_cast<size_t>(program.max_tokens), static_cast<size_t>(program.max_outputs),
                       static_cast<size_t>(items), static_cast<size_t>(options.max_sequences) * own_pages) +
         AdapterSender::message_bytes(program.adapters.slots, static_cast<size_t>(program.max_tokens),
                                      static_cast<size_t>(program.max_outputs));
}

// A stray index would end the whole CUDA context, and with it every request.
void BatchSender::validate(const Batch& batch) const {
  if (std::ssize(batch.tokens) > max_tokens_ || std::ssize(batch.outputs) > max_outputs_ ||
      batch.sequences.size() > batch.tokens.size()) {
    fail(ErrorKind::internal, "a batch of {} tokens and {} outputs exceeds the program's {} and {}",
         batch.tokens.size(), batch.outputs.size(), max_tokens_, max_outputs_);
  }
  const auto has_pages = [&](int first, int end) {
    return first >= end || (first >= 0 && end <= std::ssize(batch.pages) &&
                            std::all_of(batch.pages.begin() + first, batch.pages.begin() + end,
                                        [&](int32_t page) { return page >= 0 && page < pages_.in_cache; }));
  };
  for (const BatchSequence& sequence : batch.sequences) {
    bool fits = sequence.first_token + sequence.token_count <= std::ssize(batch.tokens) &&
                has_pages(sequence.new_state, sequence.new_state + pages_.in_state) &&
                (sequence.first_position == 0 || has_pages(sequence.old_state, sequence.old_state + pages_.in_state));
    for (size_t group = 0; group < groups_.size(); ++group) {
      const int table = sequence.page_table(static_cast<int>(group));
      fits = fits && has_pages(table + groups_[group].first_kept(sequence.first_position) / kPageTokens,
                               table + ceil_div(sequence.first_position + sequence.token_count, kPageTokens));
    }
    if (!fits) {
      fail(ErrorKind::internal, "the sequence at token {} lies outside its batch or a cache of {} pages",
           sequence.first_token, pages_.in_cache);
    }
  }
}

int BatchSender::graph_size(const Batch& batch) const {
  const auto tokens = static_cast<int>(batch.tokens.size());
  if (!schedule_.prefill().empty() || batch.outputs.empty() || tokens > max_graph_size_) return 0;
  return std::min(tokens <= 4 ? tokens : round_up(tokens, tokens <= 64 ? 8 : 16), max_graph_size_);
}

BatchSender::Sent BatchSender::send(const Batch& batch) {
  validate(batch);
  schedule_.plan(batch.sequences);
  const int graph = graph_size(batch);
  const auto padded = static_cast<size_t>(graph);
  const size_t tokens = std::max(padded, batch.tokens.size());
  const size_t outputs = std::max(padded, batch.outputs.size());
  const size_t sequences = std::max(padded, batch.sequences.size());
  const size_t decode_items =
      graph > 0 ? static_cast<size_t>(schedule_.decode_bound(graph)) : schedule_.decode().size();
  const size_t bytes =
      message_bytes(tokens, outputs, decode_items, batch.pages.size()) + adapters_.message_bytes(tokens, outputs);
  if (bytes > capacity_) {
    fail(ErrorKind::internal, "a batch lists {} pages, more than its sequences can have", batch.pages.size());
  }

  // Under a graph every array but the last is padded, so that their addresses depend on its size alone.
  staging_.begin(message_.get(), bytes);
  const auto pad = [&]<typename T>(const std::vector<T>& values, size_t count) {
    const auto array = staging_.append(count, T{});
    std::ranges::copy(values, array.host.begin());
    return array.device;
  };
  const auto positions = staging_.append<int32_t>(tokens, 0);
  const auto sequence_of = staging_.append<int32_t>(tokens, -1);
  for (int32_t index = 0; const BatchSequence& sequence : batch.sequences) {
    const auto run = positions.host.begin() + sequence.first_token;
    std::iota(run, run + sequence.token_count, sequence.first_position);
    std::fill_n(sequence_of.host.begin() + sequence.first_token, sequence.token_count, index++);
  }
  work_ = {.decode_items = pad(schedule_.decode(), decode_items),
           .prefill_items = staging_.append<PrefillItem>(schedule_.prefill()),
           .decode_count = static_cast<int>(decode_items),
           .prefill_count = static_cast<int>(schedule_.prefill().size())};
  const int32_t* output_rows = pad(batch.outputs, outputs);
  adapters_.load(batch, queue_.stream);
  const AdapterWork* adapters = adapters_.append(batch, tokens, outputs, staging_);
  const BatchTokens sent{.ids = pad(batch.tokens, tokens),
                         .sampled = sampled_,
                         .positions = positions.device,
                         .sequence_of = sequence_of.device,
                         .sequences = pad(batch.sequences, sequences),
                         .pages = staging_.append<int32_t>(batch.pages)};
  staging_.send(queue_.stream);

  return {{.queue = queue_,
           .tokens = static_cast<int>(tokens),
           .outputs = static_cast<int>(outputs),
           .sequences = static_cast<int>(sequences),
           .batch = sent,
           .output_rows = output_rows,
           .attention = &work_,
           .stage = batch.stage,
           .adapters = adapters},
          graph > 0};
}

}  // namespace quire::cuda
