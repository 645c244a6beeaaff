#include "backend/cuda/runner.h"

#include <algorithm>
#include <tuple>

#include "backend/cuda/attention/operands.h"
#include "backend/cuda/attention/schedule.h"
#include "backend/cuda/sampling/passes.h"
#include "base/checked.h"
#include "program/source.h"
#include "runtime/steps/batch_sender.h"
#include "runtime/steps/sample_sender.h"

namespace quire::cuda {
namespace {

// A larger batch runs for longer than the host takes to launch the next.
constexpr int kMaxGraphSize = 256;

int vocabulary_of(const Program& program) {
  return program.logits == kNoValue ? 0 : program.value(program.logits).width;
}

// Each row's histogram and leaders; see SampleArguments.
size_t sampling_bytes(const Program& program) {
  if (program.logits == kNoValue) return 0;
  const int words = kHistogramBins + ceil_div(vocabulary_of(program), kSliceTokens) * kMaxTopLogprobs;
  return sizeof(Wide) * static_cast<size_t>(words) * static_cast<size_t>(program.max_outputs);
}

size_t item_bytes(size_t decode_items, size_t prefill_items) {
  return sizeof(DecodeItem) * decode_items + sizeof(PrefillItem) * prefill_items;
}

size_t decode_items(const AttentionSchedule& schedule, int graph_size) {
  return graph_size > 0 ? static_cast<size_t>(schedule.decode_bound(graph_size)) : schedule.decode().size();
}

AttentionWork append_work(const AttentionSchedule& schedule, int graph_size, Staging& staging) {
  const size_t decoding = decode_items(schedule, graph_size);
  return {.decode_items = staging.append(schedule.decode(), decoding),
          .prefill_items = staging.append(schedule.prefill()),
          .decode_count = static_cast<int>(decoding),
          .prefill_count = static_cast<int>(schedule.prefill().size()),
          .shares_long_text = schedule.shares_long_text()};
}

size_t batch_bytes(const Program& program, const CompileOptions& options, const Capabilities& card, int state_pages) {
  const int decoding = AttentionSchedule(program, options, card).decode_bound(program.max_tokens);
  const auto tokens = static_cast<size_t>(program.max_tokens);
  const size_t items = item_bytes(static_cast<size_t>(decoding), tokens);
  return BatchSender::most_bytes(program, options, kPageTokens, state_pages) + items +
         (source_rows(program) > 0 ? items + sizeof(BatchSequence) * tokens : 0);
}

std::vector<size_t> stripes_of(const Program& program, size_t page_bytes) {
  std::vector<size_t> widths;
  if (!has_striped_pages(program)) return widths;
  for (const CacheInfo& cache : program.caches) page_bytes -= widths.emplace_back(shape_of(cache).page_bytes());
  if (page_bytes > 0) widths.push_back(page_bytes);
  return widths;
}

int longest_of(const Batch& batch) {
  int longest = 1;
  for (const BatchSequence& run : batch.sequences) longest = std::max(longest, run.first_position + run.token_count);
  return longest;
}

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

Graph capture(const LoadedEntry& entry, const ForwardPass& pass) {
  Owned<cudaGraph_t, cudaGraphDestroy> recording;
  const auto end_capture = [&] {
    cudaGraph_t recorded = nullptr;
    const cudaError_t status = cudaStreamEndCapture(pass.queue.stream, &recorded);
    recording.reset(recorded);
    return status;
  };
  check(cudaStreamBeginCapture(pass.queue.stream, cudaStreamCaptureModeThreadLocal), "capturing a CUDA graph");
  try {
    entry.launch(pass);
  } catch (...) {
    end_capture();
    throw;
  }
  check(end_capture(), "capturing a CUDA graph");
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, recording.get(), 0), "instantiating a CUDA graph");
  return Graph(graph);
}

class CudaRunner final : public Runner {
 public:
  CudaRunner(CudaDevice& device, const Program& program, const CompileOptions& options, int state_pages)
      : queue_(device.kernel_queue()),
        max_outputs_(static_cast<size_t>(program.max_outputs)),
        max_graph_size_(options.use_graphs ? std::min({kMaxGraphSize, program.max_tokens, program.max_outputs}) : 0),
        batch_bytes_(batch_bytes(program, options, device.capabilities(), state_pages)),
        source_rows_(source_rows(program)),
        schedule_(program, options, device.capabilities()),
        source_schedule_(schedule_),
        sampling_space_(device.allocate(sampling_bytes(program))) {
    if (sampling_space_->size() > 0) device.fill(*sampling_space_, 0, sampling_space_->size(), 0);
  }

  size_t reserved_batch_bytes() const override { return batch_bytes_; }
  size_t sample_state_bytes() const override { return sizeof(RowState); }

  void forward(const Batch& batch, BatchSender& sender, const LoadedEntry& entry) override {
    schedule_.plan(batch.sequences);
    const int graph_size = graph_size_for(batch);
    std::vector<BatchSequence> in_sources;
    size_t own_bytes = item_bytes(decode_items(schedule_, graph_size), schedule_.prefill().size());
    if (source_rows_ > 0) {
      for (const BatchSequence& sequence : batch.sequences) in_sources.push_back(sequence.in_source(source_rows_));
      source_schedule_.plan(in_sources);
      own_bytes += item_bytes(decode_items(source_schedule_, graph_size), source_schedule_.prefill().size()) +
                   sizeof(BatchSequence) * std::max(in_sources.size(), static_cast<size_t>(graph_size));
    }
    ForwardPass pass;
    Staging& staging = sender.begin(batch, graph_size, own_bytes, pass);
    const AttentionWork work = append_work(schedule_, graph_size, staging);
    const AttentionWork source_work =
        source_rows_ > 0 ? append_work(source_schedule_, graph_size, staging) : AttentionWork{};
    const BatchSequence* sources =
        source_rows_ > 0 ? staging.append(in_sources, static_cast<size_t>(graph_size)) : nullptr;
    sender.send(batch, pass);
    pass.queue = queue_;
    pass.attention = &work;
    if (graph_size == 0) pass.longest = longest_of(batch);
    ForwardPass in_source = pass;
    in_source.attention = &source_work;
    in_source.batch.sequences = sources;
    pass.in_source = &in_source;
    if (graph_size == 0) return entry.launch(pass);

    Graph& graph = graphs_[{batch.entry, graph_size, work.shares_long_text, pass.batch.positions}];
    if (!graph) graph = capture(entry, pass);
    check(cudaGraphLaunch(graph.get(), queue_.stream), "launching a CUDA graph");
  }

  void sample(const SampleView& view, std::span<const SampleRow> rows) override {
    auto* histograms = static_cast<Wide*>(sampling_space_->handle());
    SamplePasses passes;
    for (const SampleRow& row : rows) passes.include(row);
    launch_sampling(
        queue_,
        {view.logits, view.sampled_tokens, view.rows, view.edits, view.masks, reinterpret_cast<RowState*>(view.states),
         histograms, histograms + max_outputs_ * kHistogramBins, view.sampled, view.outputs},
        static_cast<int>(rows.size()), passes);
  }

 private:
  // The size of the graph that can run the batch just scheduled, or 0.
  int graph_size_for(const Batch& batch) const {
    const auto tokens = static_cast<int>(batch.tokens.size());
    if (!schedule_.prefill().empty() || batch.outputs.empty() || tokens > max_graph_size_) return 0;
    const bool is_fed = std::ranges::any_of(batch.feeds, [](const FedRows& feed) { return !feed.rows.empty(); });
    if (is_fed || batch.further_entries > 0) return 0;
    return std::min(tokens <= 4 ? tokens : round_up(tokens, tokens <= 64 ? 8 : 16), max_graph_size_);
  }

  Queue queue_;
  size_t max_outputs_;
  int max_graph_size_;
  size_t batch_bytes_;
  int source_rows_;
  AttentionSchedule schedule_;
  AttentionSchedule source_schedule_;
  std::unique_ptr<Buffer> sampling_space_;
  // By entry point, size, AttentionWork::shares_long_text and the batch's address. Each is captured when first needed,
  // which takes a few milliseconds.
  std::map<std::tuple<int, int, bool, const void*>, Graph> graphs_;
};

}  // namespace

size_t runner_bytes(const Program& program, const CompileOptions& options, const Capabilities& card, int state_pages) {
  return batch_bytes(program, options, card, state_pages) + sampling_bytes(program) +
         SampleSender::device_bytes(vocabulary_of(program), program.max_outputs, sizeof(RowState));
}

std::unique_ptr<Runner> CudaDevice::make_runner(const Program& program, const CompileOptions& options,
                                                const PageLayout& pages, Buffer& cache) {
  static_cast<CudaBuffer&>(cache).stripe(stripes_of(program, pages.page_bytes));
  return std::make_unique<CudaRunner>(*this, program, options, pages.state_pages);
}

}  // namespace quire::cuda
