#include <algorithm>

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/attention/operands.h"
#include "backend/cuda/attention/schedule.h"

namespace quire::cuda {
namespace {

bool is_cache_type(DType type) { return type != DType::f8_e5m2 && type != DType::f8_e8m0; }

bool are_aligned_and_narrow(const Program& program, std::initializer_list<ValueId> operands) {
  return std::ranges::all_of(operands, [&](ValueId id) {
    return id == kNoValue || (size_of(program.value(id).type) == 2 && rows_start_on(program, id, 16));
  });
}

bool accepts_prepare(const PrepareAttention& prepare, const Program& program, const Capabilities& /*device*/) {
  return have_one_type(program, {prepare.out, prepare.query, prepare.key, prepare.value}) &&
         is_cache_type(program.cache(prepare.cache).type);
}

bool accepts_wide_prepare(const PrepareAttention& prepare, const Program& program, const Capabilities& device) {
  const CacheInfo& cache = program.cache(prepare.cache);
  const int rotated = prepare.rotations == kNoValue ? 0 : program.value(prepare.rotations).width;
  const bool reduces = !prepare.query_norm.empty() || !prepare.key_norm.empty() || size_of(cache.type) == 1;
  return accepts_prepare(prepare, program, device) && rotated % 16 == 0 && cache.head_size % 16 == 0 &&
         prepare.growth_period == 0 && (!reduces || cache.head_size <= kMaxReducedHeadSize) &&
         (cache.type == program.value(prepare.out).type || cache.type == DType::f8_e4m3) &&
         are_aligned_and_narrow(program, {prepare.out, prepare.query, prepare.key, prepare.value});
}

bool accepts_halves(const PrepareAttention& prepare, const Program& program, const Capabilities& device) {
  const CacheInfo& cache = program.cache(prepare.cache);
  const bool turns_by_halves = prepare.rotations == kNoValue ||
                               (!prepare.interleaved && program.value(prepare.rotations).width == cache.head_size);
  return accepts_prepare(prepare, program, device) && cache.head_size % 16 == 8 && turns_by_halves &&
         prepare.query_norm.empty() && prepare.key_norm.empty() && prepare.growth_period == 0 &&
         prepare.key != kNoValue && prepare.value != kNoValue && cache.type == program.value(prepare.out).type &&
         are_aligned_and_narrow(program, {prepare.out, prepare.query, prepare.key, prepare.value});
}

template <auto kLaunch>
Launcher build_prepare(const PrepareAttention& prepare, KernelBuilder& builder) {
  const PrepareArguments arguments{.cache = cache_layout(builder, prepare.cache),
                                   .heads = prepare.heads,
                                   .epsilon = prepare.epsilon,
                                   .interleaved = prepare.interleaved,
                                   .query_growth = prepare.query_growth,
                                   .growth_period = prepare.growth_period,
                                   .growth_offset = prepare.growth_offset,
                                   .query_norm = builder.constant(prepare.query_norm),
                                   .key_norm = builder.constant(prepare.key_norm),
                                   .query = builder.matrix(prepare.query),
                                   .key = builder.matrix(prepare.key),
                                   .value = builder.matrix(prepare.value),
                                   .rotations = builder.matrix(prepare.rotations),
                                   .out = builder.matrix(prepare.out)};
  return [arguments](const ForwardPass& pass) { kLaunch(pass, arguments); };
}

bool accepts_plain(const Attention& attention, const Program& program, const Capabilities& /*device*/) {
  const CacheInfo& cache = program.cache(attention.cache);
  return have_one_type(program, {attention.out, attention.query}) && is_cache_type(cache.type) &&
         cache.head_size <= kMaxPlainHeadSize && cache.value_size() <= kMaxPlainValueSize;
}

Launcher build_plain(const Attention& attention, KernelBuilder& builder) {
  return [arguments = load_attention_arguments(attention, builder)](const ForwardPass& pass) {
    launch_plain_attention(pass, arguments);
  };
}

// Attention to a source is attention both ways, in another view of the batch.
template <auto kBuild>
Launcher build_in_view(const Attention& attention, KernelBuilder& builder) {
  Launcher launcher = kBuild(attention, builder);
  if (attention.source_rows == 0) return launcher;
  return [launcher](const ForwardPass& pass) { launcher(*pass.in_source); };
}

bool accepts_tensor(const Attention& attention, const Program& program, const Capabilities& device) {
  const CacheInfo& cache = program.cache(attention.cache);
  return accepts_plain(attention, program, device) && device.has_tensor_cores() && cache.type != DType::f32 &&
         cache.latent_size == 0 && cache.head_size % 8 == 0 && cache.head_size <= kMaxTensorHeadSize &&
         attention.scale > 0 && attention.distance_bias.empty() &&
         are_aligned_and_narrow(program, {attention.query, attention.out});
}

bool accepts_warpgroup(const Attention& attention, const Program& program, const Capabilities& device) {
  const CacheInfo& cache = program.cache(attention.cache);
  return accepts_tensor(attention, program, device) && device.has_warpgroup_mma() &&
         (cache.type == program.value(attention.query).type || cache.type == DType::f8_e4m3) &&
         has_warpgroup_attention(cache.type, cache.head_size);
}

void decode(const ForwardPass& pass, const AttentionArguments& arguments, const DecodeSpace& space) {
  const bool merges_apart = pass.attention->shares_long_text && arguments.cache.retention.keeps_all() &&
                            arguments.value_size % kMergedColumns == 0;
  launch_decode_attention(pass, arguments, {space.partials, merges_apart ? nullptr : space.arrivals});
  if (merges_apart) launch_merge(pass, arguments, space.partials);
}

template <bool kWarpgroups>
Launcher build_tensor(const Attention& attention, KernelBuilder& builder) {
  // Layers with as many heads share the counters.
  const size_t counters = static_cast<size_t>(builder.program.max_tokens) * static_cast<size_t>(attention.heads);
  const DecodeSpace space{
      reserve_partials(attention, builder.program.cache(attention.cache).head_size, builder),
      reinterpret_cast<unsigned*>(builder.zeroed(
          "attention's counters for " + std::to_string(attention.heads) + " heads", sizeof(unsigned) * counters))};
  return [arguments = load_attention_arguments(attention, builder), space,
          multiprocessors = capabilities_of(builder).multiprocessors](const ForwardPass& pass) {
    if (pass.attention->decode_count > 0) decode(pass, arguments, space);
    if (pass.attention->prefill_count == 0) return;
    kWarpgroups ? launch_warpgroup_attention(pass, arguments, multiprocessors)
                : launch_prefill_attention(pass, arguments);
  };
}

}  // namespace

CacheLayout cache_layout(const KernelBuilder& builder, int index) {
  const Program& program = builder.program;
  const size_t offset = builder.pages.cache_offsets[static_cast<size_t>(index)];
  const bool striped = has_striped_pages(program);
  CacheLayout layout = shape_of(program.cache(index));
  layout.pages = builder.memory.cache + offset * (striped ? static_cast<size_t>(builder.memory.cache_pages) : 1);
  layout.page_stride = striped ? layout.page_bytes() : builder.pages.page_bytes;
  return layout;
}

float* reserve_partials(const Attention& attention, int value_size, KernelBuilder& builder) {
  const int floats = attention.heads * partial_floats(value_size);
  const auto partials = static_cast<size_t>(max_partials(builder.options));
  return reinterpret_cast<float*>(builder.scratch(sizeof(float) * static_cast<size_t>(floats) * partials));
}

AttentionArguments load_attention_arguments(const Attention& attention, KernelBuilder& builder) {
  const CacheLayout cache = cache_layout(builder, attention.cache);
  return {.cache = cache,
          .heads = attention.heads,
          .group = attention.heads / cache.kv_heads,
          .value_size = builder.program.cache(attention.cache).value_size(),
          .scale = attention.scale,
          .soft_cap = attention.soft_cap,
          .sinks = builder.constant(attention.sinks),
          .bidirectional = attention.bidirectional || attention.source_rows > 0,
          .media_both_ways = attention.media_both_ways,
          .query = builder.matrix(attention.query),
          .out = builder.matrix(attention.out),
          .distance_bias = builder.constant(attention.distance_bias),
          .reach = static_cast<int>(attention.distance_bias.size()) / attention.heads / 2};
}

void add_attention_kernels(KernelTable& table) {
  table.add<PrepareAttention>(
      {"prepare_wide", 1, "any card; norms, rotates and writes the cache in one pass of 16-byte accesses"},
      accepts_wide_prepare, build_prepare<launch_prepare_wide>);
  table.add<PrepareAttention>(
      {"prepare_halves", 1, "any card; 8-byte accesses, for heads such as 72 that have no norm"}, accepts_halves,
      build_prepare<launch_prepare_halves>);
  table.add<PrepareAttention>({"prepare_any", 0, "any card, type and kind of rotation; a number at a time"},
                              accepts_prepare, build_prepare<launch_prepare_any>);
  table.add<Attention>(
      {"warpgroup_attention", 2,
       "tensor cores, with sm_90's wgmma in prefill, for a cache of --dtype, or of fp8 with heads of up to 128"},
      accepts_warpgroup, build_in_view<build_tensor<true>>);
  table.add<Attention>({"tensor_attention", 1,
                        "tensor cores, for sm_80 or later, 16-bit activations and heads of up to 256 in steps of 8"},
                       accepts_tensor, build_in_view<build_tensor<false>>);
  table.add<Attention>({"plain_attention", 0, "any card; float32 arithmetic without tensor cores"}, accepts_plain,
                       build_in_view<build_plain>);
}

}  // namespace quire::cuda
