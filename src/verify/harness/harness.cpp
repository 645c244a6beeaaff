#include "verify/harness/harness.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "program/passes.h"
#include "runtime/sampling_math.h"
#include "verify/harness/cases/adapter_cases.h"

namespace quire::harness {
namespace {

constexpr uint8_t kNanByte = 0xFF;

// Where a row of a batch comes from.
struct Origin {
  int sequence = 0;
  int position = 0;
  size_t result_row = 0;
};

struct Pass {
  Batch batch;
  std::vector<Origin> tokens;
  std::vector<Origin> outputs;
  std::vector<std::vector<float>> fed;  // The batch points into these.

  const std::vector<Origin>& rows_of(const ValueInfo& value) const {
    return value.rows == Rows::tokens ? tokens : outputs;
  }
};

// Sequences take turns at the pages, from the last down. Page 0 stands in for those that have left a window, and is
// never written.
struct Paging {
  std::vector<Retention> groups = {Retention{}};
  int page_tokens = 0;
  int table_size = 0;
  int state_pages = 0;
  int sequences = 1;

  int pages() const { return 1 + sequences * (static_cast<int>(groups.size()) * table_size + 2 * state_pages); }

  // The state moves to other pages in every second pass.
  void list(int sequence, int pass, BatchSequence& run, std::vector<int32_t>& list) const {
    const auto page = [&](int index) { return pages() - 1 - (index * sequences + sequence); };
    run.first_page = static_cast<int32_t>(list.size());
    run.source_table = run.first_page;
    run.table_size = ceil_div(run.first_position + run.token_count, page_tokens);
    int first = 0;
    for (const Retention& group : groups) {
      for (int index = 0; index < run.table_size; ++index) {
        list.push_back(index < group.first_kept(run.first_position) / page_tokens ? 0 : page(first + index));
      }
      first += table_size;
    }
    run.old_state = static_cast<int32_t>(list.size());
    run.new_state = run.old_state + state_pages;
    for (const int side : {pass / 2 % 2, (pass + 1) / 2 % 2}) {
      for (int index = 0; index < state_pages; ++index) list.push_back(page(first + side * state_pages + index));
    }
  }
};

Pass make_pass(const std::vector<int>& lengths, int first_position, int chunk, const Paging& paging, int drafts = 0) {
  Pass pass;
  Batch& batch = pass.batch;
  for (int sequence = 0, first_row = 0; sequence < paging.sequences; first_row += lengths[sequence++]) {
    const int count = std::min(chunk + drafts, lengths[sequence] - first_position);
    if (count <= 0) continue;
    batch.sequences.push_back({.first_token = static_cast<int32_t>(batch.tokens.size()),
                               .token_count = count,
                               .first_position = first_position,
                               .second_segment = kSecondSegment,
                               .draft_tokens = std::max(count - chunk, 0),
                               .both_ways_from = kBothWaysFrom});
    paging.list(sequence, first_position / chunk, batch.sequences.back(), batch.pages);
    for (int position = first_position; position < first_position + count; ++position) {
      pass.tokens.push_back({sequence, position, static_cast<size_t>(first_row + position)});
      if (is_output(position)) {
        pass.outputs.push_back(pass.tokens.back());
        batch.outputs.push_back(static_cast<int32_t>(batch.tokens.size()));
      }
      batch.tokens.push_back(token_at(sequence, position));
    }
  }
  return pass;
}

void add_feeds(Pass& pass) {
  FedRows feed{.width = kFedWidth};
  for (const Origin& origin : pass.tokens) {
    const std::vector<float>& row = pass.fed.emplace_back(fed_row(origin.sequence, origin.position));
    feed.rows.push_back(row.empty() ? nullptr : row.data());
  }
  pass.batch.feeds.back() = std::move(feed);
}

size_t offset_of(const Program& program, const ArenaLayout& layout, ValueId id, size_t row) {
  return layout[id].offset + row * layout[id].stride * size_of(program.value(id).type);
}

std::vector<std::byte> arena_with_inputs(const Program& program, const ArenaLayout& layout, const EntryPoint& ends,
                                         const Pass& pass) {
  std::vector<std::byte> arena(layout.bytes, std::byte{kNanByte});
  for (const ValueId id : ends.inputs) {
    const ValueInfo& value = program.value(id);
    size_t row = 0;
    for (const Origin& origin : pass.rows_of(value)) {
      const std::vector<float> numbers = input_row(program, id, origin.sequence, origin.position);
      narrow(value.type, numbers.data(), numbers.size(), &arena[offset_of(program, layout, id, row++)]);
    }
  }
  return arena;
}

uint64_t digest_bytes(uint64_t hash, std::span<const std::byte> bytes) {
  for (const std::byte byte : bytes) hash = mix_bits(hash + kGoldenRatio + static_cast<uint64_t>(byte));
  return hash;
}

}  // namespace

bool runs_whole(const Program& program) {
  return is_bidirectional(program) || std::ranges::any_of(program.ops, [](const Op& op) {
           const auto* attention = std::get_if<Attention>(&op);
           return std::holds_alternative<MergeRows>(op) || std::holds_alternative<FrameConvolution>(op) ||
                  std::holds_alternative<NearAttention>(op) ||
                  (attention != nullptr && (attention->media_both_ways || attention->source_rows > 0));
         });
}

std::vector<float> fed_row(int sequence, int position) {
  return random_numbers(noise_key(kFedWidth, sequence, position), (sequence + position) % 3 == 1 ? 0 : kFedWidth);
}

Results<float> run(Backend& backend, const Case& test, int chunk, int drafts) {
  Device& device = *backend.device;
  const int longest = std::ranges::max(test.lengths);
  const int tokens = std::accumulate(test.lengths.begin(), test.lengths.end(), 0);
  const auto sequences = static_cast<int>(test.lengths.size());
  chunk = runs_whole(test.program) ? longest : std::min(chunk, longest);
  Program program = test.program;
  program.max_tokens = program.max_outputs = std::min(tokens, (chunk + drafts) * sequences);

  const CompileOptions options{.max_sequences = sequences, .max_length = longest, .separate_weights = true};
  const ProgramNeeds plan = backend.compiler->plan(program, options);
  const int page_tokens = device.info().page_tokens;
  const Paging paging{program.cache_groups, page_tokens, ceil_div(longest, page_tokens), plan.state_pages, sequences};
  const auto cache = device.allocate(paging.pages() * plan.page_bytes);
  device.fill(*cache, 0, cache->size(), kNanByte);
  const auto executable = backend.compiler->compile(program, options, *cache);

  const EntryPoint ends = entry_points(program).front();
  const std::vector<AdapterLoad> adapters = adapter_loads(program.adapters);
  Results<float> results;
  for (const ValueId id : ends.outputs) results[id].resize(static_cast<size_t>(tokens) * program.value(id).width);
  for (int position = 0; position < longest; position += chunk) {
    Pass pass = make_pass(test.lengths, position, chunk, paging, drafts);
    if (std::holds_alternative<Feed>(program.ops.front())) add_feeds(pass);
    pass.batch.adapter_loads = adapters;  // They lie in the arena, which is overwritten each time.
    for (BatchSequence& run : pass.batch.sequences) {
      if (!adapters.empty()) run.adapter = adapter_of(pass.tokens[run.first_token].sequence);
    }
    std::vector<std::byte> arena = arena_with_inputs(program, plan.arena, ends, pass);
    device.upload(executable->arena(), 0, arena);
    executable->forward(pass.batch);
    executable->sample({});
    SampleResult nothing;
    executable->collect(nothing);
    device.download(executable->arena(), 0, arena);
    for (auto& [id, numbers] : results) {
      const ValueInfo& value = program.value(id);
      size_t row = 0;
      for (const Origin& origin : pass.rows_of(value)) {
        widen(value.type, &arena[offset_of(program, plan.arena, id, row++)], value.width,
              &numbers[origin.result_row * value.width]);
      }
    }
  }
  return results;
}

SampleResult sample(Backend& backend, std::span<const float> logits, const SampleBatch& batch) {
  const auto rows = static_cast<int>(batch.rows.size());
  const int vocabulary = static_cast<int>(logits.size()) / rows;
  Program program;
  const ValueId in = program.add_value({.width = vocabulary});
  program.logits = program.add_value({.width = vocabulary, .rows = Rows::outputs});
  program.ops.emplace_back(SelectOutputs{in, program.logits});
  program.max_tokens = program.max_outputs = rows;
  const CompileOptions options{.max_sequences = 1, .max_length = rows};
  const ArenaLayout layout = backend.compiler->plan(program, options).arena;

  const auto cache = backend.device->allocate(0);
  const auto executable = backend.compiler->compile(program, options, *cache);
  Batch pass =
      make_pass({rows}, 0, rows, {.page_tokens = backend.device->info().page_tokens, .table_size = rows}).batch;
  pass.outputs.resize(rows);
  std::iota(pass.outputs.begin(), pass.outputs.end(), 0);
  for (size_t row = 0; row < batch.rows.size(); ++row) {
    backend.device->upload(executable->arena(), offset_of(program, layout, in, row),
                           std::as_bytes(logits.subspan(row * vocabulary, vocabulary)));
  }
  executable->forward(pass);
  executable->sample(batch);
  SampleResult result;
  executable->collect(result);
  return result;
}

// Rows differ in size, so that one row's scale cannot stand in for another's, and their mean is not zero.
std::vector<float> input_row(const Program& program, ValueId id, int sequence, int position) {
  const ValueInfo& value = program.value(id);
  const float size = 0.5F * static_cast<float>(2 + (sequence + position) % 5);
  std::vector<float> numbers = random_numbers(noise_key(id, sequence, position), value.width, size, 0.125F * size);
  std::vector<std::byte> stored(numbers.size() * size_of(value.type));
  narrow(value.type, numbers.data(), numbers.size(), stored.data());
  widen(value.type, stored.data(), numbers.size(), numbers.data());
  return numbers;
}

std::vector<float> random_numbers(uint64_t seed, int count, float spread, float centre) {
  std::vector<float> numbers(count);
  uint64_t state = mix_bits(seed);
  for (float& number : numbers) {
    number = centre + spread * (static_cast<float>(mix_bits(state += kGoldenRatio) >> 40) * 0x1p-23F - 1.0F);
  }
  return numbers;
}

double relative_error(const Results<float>& actual, const Results<double>& expected) {
  double worst = 0;
  for (const auto& [id, numbers] : expected) {
    double size = 0;
    for (const double number : numbers) size = std::max(size, std::abs(number));
    for (size_t i = 0; i < numbers.size(); ++i) {
      const double error = std::abs(actual.at(id).at(i) - numbers[i]) / size;
      if (std::isnan(error)) return INFINITY;
      worst = std::max(worst, error);
    }
  }
  return worst;
}

uint64_t digest(const Results<float>& results) {
  uint64_t hash = 0;
  for (const auto& [id, numbers] : results) hash = digest_bytes(hash, std::as_bytes(std::span(numbers)));
  return hash;
}

uint64_t digest(const SampleResult& result) { return digest_bytes(0, std::as_bytes(std::span(result.rows))); }

}  // namespace quire::harness
