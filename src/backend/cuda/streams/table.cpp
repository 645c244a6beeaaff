#include <algorithm>

#include "backend/cuda/kernel.h"
#include "backend/cuda/streams/streams.h"
#include "base/checked.h"
#include "base/log.h"
#include "runtime/stream_math.h"

namespace quire::cuda {
namespace {

// The ops at the start of a span that launch_streams() runs together.
struct StreamRun {
  explicit StreamRun(std::span<const Op> ops) {
    const auto take = [&]<typename TypedOp>(const TypedOp*& op, const auto& follows) {
      const auto* next = count < ops.size() ? std::get_if<TypedOp>(&ops[count]) : nullptr;
      if (next == nullptr || (count > 0 && !follows(*next))) return;
      op = next;
      ++count;
    };
    take(write, [](const WriteStreams& /*next*/) { return false; });
    take(weigh, [&](const WeighStreams& next) { return next.in == write->out; });
    take(read, [&](const ReadStreams& next) {
      return weigh != nullptr && next.in == weigh->in && next.weights == weigh->out;
    });
  }

  ValueId current() const {
    if (write != nullptr) return write->out;
    return weigh != nullptr ? weigh->in : read->in;
  }

  int stream_width(const Program& program) const {
    if (weigh != nullptr) return program.value(weigh->in).width / weigh->streams;
    return program.value(write != nullptr ? write->added : read->out).width;
  }

  const WriteStreams* write = nullptr;
  const WeighStreams* weigh = nullptr;
  const ReadStreams* read = nullptr;
  size_t count = 0;
};

size_t match_stream_run(std::span<const Op> ops, const Program& program, const Capabilities& /*card*/) {
  const StreamRun run(ops);
  const WriteStreams write = run.write != nullptr ? *run.write : WriteStreams{};
  const ValueId read = run.read != nullptr ? run.read->out : kNoValue;
  const bool fits = have_one_type(program, {run.current(), write.in, write.added, write.gates, read}) &&
                    run.stream_width(program) <= kMaxStreamWidth;
  return fits ? run.count : 0;
}

std::vector<float> padded_projection(const WeighStreams& op, const StreamArguments& arguments) {
  const ptrdiff_t pitch = ptrdiff_t{arguments.slices()} * kSliceColumns;
  std::vector<float> padded(static_cast<size_t>(pitch * kMaxStreamWeights * kMaxStreams));
  for (ptrdiff_t run = 0; run < std::ssize(op.projection) / arguments.size; ++run) {
    std::copy_n(op.projection.begin() + run * arguments.size, arguments.size,
                padded.begin() + (run / op.streams * kMaxStreams + run % op.streams) * pitch);
  }
  return padded;
}

auto build_stream_run(std::span<const Op> ops, KernelBuilder& builder) {
  const StreamRun run(ops);
  StreamArguments arguments{.size = run.stream_width(builder.program), .current = builder.matrix(run.current())};
  arguments.streams = arguments.current.width / arguments.size;
  if (const WriteStreams* write = run.write) {
    arguments.earlier = builder.matrix(write->in);
    arguments.added = builder.matrix(write->added);
    arguments.earlier_weights = builder.matrix(write->weights);
    arguments.gates = builder.matrix(write->gates);
  }
  if (const WeighStreams* weigh = run.weigh) {
    arguments.projection = builder.constant(padded_projection(*weigh, arguments), weigh->projection.name);
    arguments.scales = builder.constant(weigh->scales);
    arguments.biases = builder.constant(weigh->biases);
    arguments.norm_epsilon = weigh->norm_epsilon;
    arguments.epsilon = weigh->epsilon;
    arguments.iterations = weigh->iterations;
    const auto rows = static_cast<size_t>(builder.program.max_rows(weigh->out));
    arguments.sums = reinterpret_cast<float*>(builder.scratch(rows * arguments.slices() * kSliceSums * sizeof(float)));
    arguments.weights = builder.matrix(weigh->out);
  }
  if (const ReadStreams* read = run.read) {
    arguments.weights = builder.matrix(read->weights);
    arguments.norm = builder.constant(read->norm);
    arguments.read_epsilon = read->epsilon;
    arguments.read = builder.matrix(read->out);
  }
  return [arguments](const ForwardPass& pass) { launch_streams(pass, arguments); };
}

bool accepts_gate_streams(const GateStreams& op, const Program& program, const Capabilities& /*card*/) {
  return have_one_type(program, {op.out, op.in, op.gates});
}

auto build_gate_streams(const GateStreams& op, KernelBuilder& builder) {
  return [in = builder.matrix(op.in), gates = builder.matrix(op.gates),
          out = builder.matrix(op.out)](const ForwardPass& pass) { launch_gate_streams(pass, in, gates, out); };
}

bool accepts_match_streams(const MatchStreams& op, const Program& program, const Capabilities& /*card*/) {
  return have_one_type(program, {op.out, op.keys, op.queries, op.value}) &&
         program.value(op.value).width <= kMaxStreamWidth;
}

auto build_match_streams(const MatchStreams& op, KernelBuilder& builder) {
  return [keys = builder.matrix(op.keys), queries = builder.matrix(op.queries), value = builder.matrix(op.value),
          out = builder.matrix(op.out)](const ForwardPass& pass) {
    launch_match_streams(pass, keys, queries, value, out);
  };
}

bool accepts_residuals(const AttendResiduals& op, const Program& program, const Capabilities& /*card*/) {
  return std::ranges::all_of(op.sources, [&](ValueId id) { return have_one_type(program, {op.out, id}); }) &&
         program.value(op.out).width <= kMaxStreamWidth;
}

auto build_residuals(const AttendResiduals& op, KernelBuilder& builder) {
  ResidualArguments arguments{.epsilon = op.epsilon,
                              .query = builder.constant(op.query),
                              .norm = builder.constant(op.norm),
                              .out = builder.matrix(op.out)};
  for (const ValueId id : op.sources) arguments.sources[arguments.count++] = builder.matrix(id);
  return [arguments](const ForwardPass& pass) { launch_attend_residuals(pass, arguments); };
}

bool accepts_ngrams(const EmbedNgrams& op, const Program& program, const Capabilities& /*card*/) {
  return have_one_type(program, {op.out});
}

// Has the store's threads decode `table` into `to`, each time that the weights are loaded.
void add_table_tasks(KernelBuilder& builder, const TensorPtr& table, DType type, const std::shared_ptr<std::byte>& to) {
  const auto columns = static_cast<size_t>(table->columns());
  const auto step = static_cast<int64_t>(ceil_div(8 * UploadLane::kPieceBytes, columns * sizeof(float)));
  for (int64_t first = 0; first < table->rows(); first += step) {
    builder.weights.add_task([=](UploadLane& lane) {
      const int64_t rows = std::min(step, table->rows() - first);
      std::vector<float> numbers(static_cast<size_t>(rows) * columns);
      table->read(first, rows, lane.strip());
      decode(table->encoding(), lane.strip(), numbers.data());
      narrow(type, numbers.data(), numbers.size(), to.get() + static_cast<size_t>(first) * columns * size_of(type));
      table->release(first, rows);
    });
  }
}

auto build_ngrams(const EmbedNgrams& op, KernelBuilder& builder) {
  NgramArguments arguments{.state = load_state(builder, op.state),
                           .separator = op.separator,
                           .longest = static_cast<int>(op.multipliers.size()),
                           .table_count = static_cast<int>(op.tables.size()),
                           .out = builder.matrix(op.out)};
  std::ranges::copy(op.multipliers, arguments.multipliers);
  std::vector<std::shared_ptr<std::byte>> memory;
  std::vector<NgramTable> tables;
  size_t total = 0;
  for (size_t i = 0; i < op.tables.size(); ++i) {
    const Tensor& table = *op.tables[i];
    const size_t bytes = static_cast<size_t>(table.rows() * table.columns()) * size_of(arguments.out.type);
    memory.emplace_back(builder.has_device() ? allocate_pinned(bytes) : nullptr);
    tables.push_back({memory.back().get(), table.rows(), op.lengths[i]});
    total += bytes;
  }
  builder.add_note(fmt::format("it pins {} of host memory", format_bytes(total)));
  arguments.tables = builder.constant(tables);
  for (size_t i = 0; i < op.tables.size() && builder.has_device(); ++i) {
    add_table_tasks(builder, op.tables[i], arguments.out.type, memory[i]);
  }
  return [arguments, memory](const ForwardPass& pass) { launch_embed_ngrams(pass, arguments); };
}

}  // namespace

void add_stream_kernels(KernelTable& table) {
  constexpr std::string_view kRunNote = "any card; writes, weighs and reads streams of up to 8192 in two launches";
  table.add_span<WriteStreams>({"write_streams", 0, kRunNote}, match_stream_run, build_stream_run);
  table.add_span<WeighStreams>({"weigh_streams", 0, kRunNote}, match_stream_run, build_stream_run);
  table.add_span<ReadStreams>({"read_streams", 0, kRunNote}, match_stream_run, build_stream_run);
  table.add<GateStreams>({"gate_streams", 0, "any card"}, accepts_gate_streams, build_gate_streams);
  table.add<MatchStreams>({"match_streams", 0, "any card; streams of up to 8192"}, accepts_match_streams,
                          build_match_streams);
  table.add<AttendResiduals>({"attend_residuals", 0, "any card; residuals of up to 8192"}, accepts_residuals,
                             build_residuals);
  table.add<EmbedNgrams>({"embed_ngrams", 0, "any card; reads rows across the bus"}, accepts_ngrams, build_ngrams);
}

}  // namespace quire::cuda
