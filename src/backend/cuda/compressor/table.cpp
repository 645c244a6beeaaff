#include <algorithm>

#include "backend/cuda/attention/operands.h"
#include "backend/cuda/compressor/compressor.h"

namespace quire::cuda {
namespace {

bool can_write(const Program& program, int cache) {
  return cache < 0 || (program.cache(cache).type != DType::f8_e5m2 && program.cache(cache).type != DType::f8_e8m0);
}

// A pair that is turned must lie in one warp, or in one chunk.
bool is_entry_size(int size) { return size <= kMaxEntrySize && size % 2 == 0; }

bool can_run(const Compress& op, const Program& program) {
  const auto is_float = [&](ValueId id) { return id == kNoValue || have_one_type(program, {id}); };
  return is_float(op.values) && is_float(op.gates) && is_float(op.out) && can_write(program, op.cache) &&
         is_entry_size(program.value(op.values).width / op.series());
}

bool can_run(const RotateHeads& op, const Program& program) {
  return have_one_type(program, {op.out, op.in, op.key}) && can_write(program, op.cache) &&
         is_entry_size(program.value(op.out).width / op.heads);
}

size_t match_compressor(std::span<const Op> ops, const Program& program, const Capabilities& /*device*/) {
  int compressions = 0;
  std::vector<ValueId> rotated;
  std::vector<ValueId> written;
  const auto is_written = [&](ValueId id) { return std::ranges::count(written, root_of(program, id)) > 0; };
  size_t taken = 0;
  for (const Op& op : ops) {
    const auto* compress = std::get_if<Compress>(&op);
    const auto* rotate = std::get_if<RotateHeads>(&op);
    if (compress != nullptr) {
      if (++compressions > CompressorWork::kMostOfAKind || !can_run(*compress, program)) break;
    } else if (rotate != nullptr) {
      rotated.push_back(rotate->out);
      if (std::ssize(rotated) > CompressorWork::kMostOfAKind || !can_run(*rotate, program)) break;
      if (!have_one_type(program, {rotated.front(), rotate->out})) break;
      if (taken > 0 && program.value(rotate->out).rows != Rows::tokens) break;
    } else {
      break;
    }
    const OpUses uses = uses_of(op);
    if (std::ranges::any_of(uses.inputs, is_written)) break;
    for (const ValueId id : uses.outputs) written.push_back(root_of(program, id));
    ++taken;
  }
  return taken;
}

CacheLayout cache_if_any(const KernelBuilder& builder, int cache) {
  return cache < 0 ? CacheLayout{} : cache_layout(builder, cache);
}

CompressArguments load_arguments(const Compress& op, KernelBuilder& builder) {
  return {.state = load_state(builder, op.state),
          .cache = cache_if_any(builder, op.cache),
          .spans = {op.stride, op.series()},
          .size = builder.matrix(op.values).width / op.series(),
          .epsilon = op.epsilon,
          .pairs = static_cast<int>(op.frequencies.size()),
          .rotation_scale = op.rotation_scale,
          .frequencies = builder.constant(op.frequencies),
          .bias = builder.constant(op.bias),
          .norm = builder.constant(op.norm),
          .values = builder.matrix(op.values),
          .gates = builder.matrix(op.gates),
          .out = builder.matrix(op.out)};
}

RotateArguments load_arguments(const RotateHeads& op, KernelBuilder& builder) {
  return {.cache = cache_if_any(builder, op.cache),
          .heads = op.heads,
          .size = builder.matrix(op.out).width / op.heads,
          .normalises = op.normalises,
          .direction = op.undoes ? -1.0F : 1.0F,
          .epsilon = op.epsilon,
          .key_norm = builder.constant(op.key_norm),
          .in = builder.matrix(op.in),
          .key = builder.matrix(op.key),
          .rotations = builder.matrix(op.rotations),
          .out = builder.matrix(op.out)};
}

Launcher build_compressor(std::span<const Op> ops, KernelBuilder& builder) {
  CompressorWork work;
  for (const Op& op : ops) {
    if (const auto* compress = std::get_if<Compress>(&op)) {
      work.compress[work.compressions++] = load_arguments(*compress, builder);
    } else {
      work.rotate[work.rotations++] = load_arguments(std::get<RotateHeads>(op), builder);
    }
  }
  return [work](const ForwardPass& pass) { launch_compressor(pass, work); };
}

}  // namespace

void add_compressor_kernels(KernelTable& table) {
  table.add_span<Compress>({"compress", 0, "any card; entries of up to 512"}, match_compressor, build_compressor);
  table.add_span<RotateHeads>({"rotate_heads", 0, "any card; heads of up to 512, beside a layer's compressors"},
                              match_compressor, build_compressor);
}

}  // namespace quire::cuda
