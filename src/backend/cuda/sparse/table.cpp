#include <algorithm>

#include "backend/cuda/attention/operands.h"
#include "backend/cuda/sparse/attend.h"
#include "backend/cuda/sparse/choice.h"
#include "base/checked.h"
#include "runtime/kernels/sparse_rules.h"

namespace quire::cuda {
namespace {

static_assert(kPageTokens == CacheInfo::kStrideTokens);
static_assert(2 * ChooseKeys::kMostChosen <= 1024 * ChoiceArguments::kThreadCandidates, "a round must drop candidates");

// Neither op takes more scratch space than this, unless one token does.
constexpr size_t kSparseScratchBytes = size_t{256} << 20;
constexpr size_t kMostScoredTokens = 1024;

bool has_readable_entries(const CacheInfo& cache) {
  return cache.stride > 0 && cache.type != DType::f8_e5m2 && cache.type != DType::f8_e8m0;
}

bool suits_tensor_cores(const Program& program, ValueId query, const CacheInfo& cache, const Capabilities& device) {
  const DType type = program.value(query).type;
  return device.has_tensor_cores() && size_of(type) == 2 && rows_start_on(program, query, 16) &&
         (cache.type == type || size_of(cache.type) == 1);
}

bool accepts_plain_choice(const ChooseKeys& op, const Program& program, const Capabilities& /*device*/) {
  const auto is_readable = [&](ValueId id) { return id == kNoValue || have_one_type(program, {id}); };
  return has_readable_entries(program.cache(op.cache)) && program.value(op.out).type == DType::f32 &&
         is_readable(op.query) && is_readable(op.weights) && is_readable(op.key);
}

bool accepts_tensor_choice(const ChooseKeys& op, const Program& program, const Capabilities& device) {
  const CacheInfo& cache = program.cache(op.cache);
  return accepts_plain_choice(op, program, device) && suits_tensor_cores(program, op.query, cache, device) &&
         cache.head_size % kScoreStep == 0 && cache.head_size <= kMaxScoredSize && op.heads <= kMaxScoredHeads &&
         op.block % kScoreStep == 0;
}

// The pitches for sequences of up to `length`. Each row is a multiple of 8 bytes.
ChoicePart part_for(const ChoiceArguments& op, int length) {
  const int survivors = op.survivors_of(op.candidates.at(length - 1));
  return {.last_position = length - 1,
          .score_pitch = static_cast<size_t>(round_up(op.pieces_at(length - 1) + 1, kScoreStep)),
          .survivor_pitches = {static_cast<size_t>(survivors), static_cast<size_t>(op.survivors_of(survivors))}};
}

size_t bytes_of_token(const ChoiceArguments& op, const ChoicePart& part) {
  return static_cast<size_t>(op.choices()) *
         (sizeof(float) * part.score_pitch + sizeof(Survivor) * (part.survivor_pitches[0] + part.survivor_pitches[1]));
}

template <bool kTensorCores>
Launcher build_choice(const ChooseKeys& op, KernelBuilder& builder) {
  const int max_length = builder.options.max_length;
  const ChoiceArguments arguments{.cache = cache_layout(builder, op.cache),
                                  .candidates = candidates_of(op, builder.program, max_length),
                                  .heads = op.heads,
                                  .by_head = op.block > 0,
                                  .piece = kTensorCores && op.block > 0 ? kScoreStep : 1,
                                  .query = builder.matrix(op.query),
                                  .weights = builder.matrix(op.weights),
                                  .key = builder.matrix(op.key),
                                  .out = builder.matrix(op.out),
                                  .multiprocessors = capabilities_of(builder).multiprocessors};
  const size_t most = bytes_of_token(arguments, part_for(arguments, max_length));
  const size_t tokens = std::min(kMostScoredTokens, static_cast<size_t>(builder.program.max_tokens));
  const size_t bytes = std::max(most, std::min(most * tokens, kSparseScratchBytes));
  return [arguments, max_length, bytes, space = builder.scratch(bytes)](const ForwardPass& pass) {
    if (arguments.key.data != nullptr) launch_store_keys(pass, arguments);
    ChoicePart part = part_for(arguments, std::min(pass.longest, max_length));
    const size_t most_tokens = std::min(bytes / bytes_of_token(arguments, part), kMostScoredTokens);
    const size_t rows = most_tokens * static_cast<size_t>(arguments.choices());
    part.scores = reinterpret_cast<float*>(space);
    part.survivors[0] = reinterpret_cast<Survivor*>(part.scores + rows * part.score_pitch);
    part.survivors[1] = part.survivors[0] + rows * part.survivor_pitches[0];
    for (; part.first_token < pass.tokens; part.first_token += part.tokens) {
      part.tokens = std::min(static_cast<int>(most_tokens), pass.tokens - part.first_token);
      if (arguments.candidates.need_scores(part.last_position)) {
        kTensorCores ? launch_tensor_scores(pass, arguments, part) : launch_plain_scores(pass, arguments, part);
      }
      launch_rounds(pass, arguments, part);
    }
  };
}

bool accepts_plain_sparse(const SparseAttention& op, const Program& program, const Capabilities& /*device*/) {
  const auto is_readable = [&](int index) { return has_readable_entries(program.cache(index)); };
  return have_one_type(program, {op.out, op.query}) && std::ranges::all_of(uses_of(op).caches, is_readable) &&
         program.cache(op.either_cache()).value_size() <= kMaxSparseValueSize;
}

bool accepts_tensor_sparse(const SparseAttention& op, const Program& program, const Capabilities& device) {
  const CacheInfo& cache = program.cache(op.either_cache());
  return accepts_plain_sparse(op, program, device) && suits_tensor_cores(program, op.query, cache, device) &&
         cache.head_size % 16 == 0 && cache.value_size() % 16 == 0 && rows_start_on(program, op.out, 16) &&
         sparse_shared_bytes(shape_of(cache), 1, 1) + sparse_static_bytes(1) <= device.shared_bytes;
}

SparseArguments load_sparse_arguments(const SparseAttention& op, KernelBuilder& builder) {
  const CacheLayout cache = cache_layout(builder, op.either_cache());
  return {.cache = cache,
          .window_cache = op.window_cache >= 0 ? cache_layout(builder, op.window_cache) : cache,
          .rule = key_rule_of(op, builder.program),
          .heads = op.heads,
          .group = op.heads / cache.kv_heads,
          .value_size = builder.program.cache(op.either_cache()).value_size(),
          .scale = op.scale,
          .sinks = builder.constant(op.sinks),
          .query = builder.matrix(op.query),
          .chosen = builder.matrix(op.chosen),
          .out = builder.matrix(op.out)};
}

Launcher build_plain_sparse(const SparseAttention& op, KernelBuilder& builder) {
  return [arguments = load_sparse_arguments(op, builder)](const ForwardPass& pass) {
    launch_plain_sparse_attention(pass, arguments);
  };
}

// Where values hold rotated keys, the op after the attention turns its result back.
size_t match_tensor_sparse(std::span<const Op> ops, const Program& program, const Capabilities& device) {
  const auto& op = std::get<SparseAttention>(ops.front());
  if (!accepts_tensor_sparse(op, program, device)) return 0;
  const auto* turn = ops.size() > 1 ? std::get_if<RotateHeads>(&ops[1]) : nullptr;
  const bool turns_back = turn != nullptr && turn->in == op.out && turn->heads == op.heads && turn->undoes &&
                          !turn->normalises && turn->key == kNoValue && have_one_type(program, {op.out, turn->out}) &&
                          rows_start_on(program, turn->out, 16);
  return turns_back ? 2 : 1;
}

Launcher build_tensor_sparse(std::span<const Op> ops, KernelBuilder& builder) {
  const auto& op = std::get<SparseAttention>(ops.front());
  const SparseArguments arguments = load_sparse_arguments(op, builder);
  const Capabilities& device = capabilities_of(builder);
  SparseSpace space{.segments = ceil_div(arguments.rule.most_keys(builder.options.max_length), kSegmentKeys),
                    .multiprocessors = device.multiprocessors,
                    .shared_bytes = device.shared_bytes};
  const size_t token_bytes = sizeof(float) * static_cast<size_t>(space.segments) * static_cast<size_t>(op.heads) *
                             static_cast<size_t>(segment_floats(arguments.value_size));
  const int token_blocks = arguments.cache.kv_heads * ceil_div(arguments.group, kSparseTileHeads);
  const int tokens = std::min(device.multiprocessors / 2 / token_blocks, builder.program.max_tokens);
  const size_t bytes = std::min(token_bytes * static_cast<size_t>(tokens), kSparseScratchBytes);
  space.tokens = static_cast<int>(bytes / token_bytes);
  space.partials = reinterpret_cast<float*>(builder.scratch(bytes));
  Launch turn;
  if (ops.size() > 1) {
    turn = builder.choose_part(ops[1]).build(ops.subspan(1), builder);
    space.rotations = builder.matrix(std::get<RotateHeads>(ops[1]).rotations);
    space.turned = builder.matrix(std::get<RotateHeads>(ops[1]).out);
  }
  return [arguments, space, turn](const ForwardPass& pass) {
    launch_tensor_sparse_attention(pass, arguments, space);
    if (turn && pass.tokens > space.tokens) turn(pass);  // There was no merge.
  };
}

}  // namespace

void add_sparse_kernels(KernelTable& table) {
  table.add<ChooseKeys>({"tensor_choice", 1,
                         "tensor cores, for sm_80 or later, 16-bit activations and heads of up to 128 in steps of 32"},
                        accepts_tensor_choice, build_choice<true>);
  table.add<ChooseKeys>({"plain_choice", 0, "any card; float32 arithmetic without tensor cores"}, accepts_plain_choice,
                        build_choice<false>);
  table.add_span<SparseAttention>(
      {"tensor_sparse_attention", 1, "tensor cores, for sm_80 or later, 16-bit activations and heads in steps of 16"},
      match_tensor_sparse, build_tensor_sparse);
  table.add<SparseAttention>({"plain_sparse_attention", 0, "any card; float32 arithmetic without tensor cores"},
                             accepts_plain_sparse, build_plain_sparse);
}

}  // namespace quire::cuda
