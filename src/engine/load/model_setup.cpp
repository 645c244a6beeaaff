#include "engine/load/model_setup.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/adapters/adapter_setup.h"
#include "engine/load/memory_budget.h"
#include "models/pooling.h"
#include "program/adapters.h"
#include "program/passes.h"
#include "program/source.h"
#include "runtime/ranks/ranks.h"

namespace quire {
namespace {

// A prompt is scored at least this many rows at a time, however few sequences may run.
constexpr int kLeastOutputs = 64;

Numerics resolve_numerics(const DeviceInfo& device, const EngineOptions& options) {
  // Nothing in a checkpoint says that its activations fit float16: many that are stored so were trained in bfloat16.
  const DType dtype = options.dtype.value_or(DType::bf16);
  return {.dtype = dtype,
          .activations = device.keeps_float32_activations ? DType::f32 : dtype,
          .cache = options.cache_dtype.value_or(dtype),
          .max_length = options.max_model_len};
}

void check_options(const EngineOptions& options) {
  for (const auto& [flag, value] : {std::pair("--max-model-len", options.max_model_len),
                                    {"--max-num-seqs", options.max_num_seqs},
                                    {"--max-num-batched-tokens", options.max_num_batched_tokens}}) {
    if (value && *value < 1) fail("{} is {}, but must be at least 1", flag, *value);
  }
  const bool is_share = options.gpu_memory_utilization > 0 && options.gpu_memory_utilization <= 1;
  if (!is_share) {
    fail("--gpu-memory-utilization is {}, but must be above 0 and at most 1", options.gpu_memory_utilization);
  }
}

// vLLM's defaults on a GPU. A CPU is saturated by far less, and short steps keep its streams even.
void resolve_batch_limits(const DeviceInfo& device, const DeviceMemory& memory, const EngineOptions& options,
                          EngineInfo& info) {
  int sequences = 64;
  int tokens = 512;
  if (device.is_accelerator) {
    const bool is_large = memory.total >= size_t{70} << 30;
    sequences = is_large ? 1024 : 256;
    tokens = is_large ? 8192 : 2048;
  }
  info.max_num_seqs = options.max_num_seqs.value_or(sequences);
  info.max_num_batched_tokens = options.max_num_batched_tokens.value_or(std::max(tokens, info.max_num_seqs));
  info.max_outputs = std::min(std::max(info.max_num_seqs, kLeastOutputs), info.max_num_batched_tokens);
}

int resolve_length(const ContextLengths& context, const SentenceSettings& sentences, const EngineOptions& options) {
  if (options.max_model_len > context.longest) {
    fail(
        "--max-model-len is {}, but the model's config gives it a context of {}; lower it, or stretch the context with "
        "--hf-overrides",
        options.max_model_len.value_or(0), context.longest);
  }
  return options.max_model_len.value_or(std::min(context.usual, sentences.max_length.value_or(context.usual)));
}

// A bidirectional prompt runs in one step, and any of its rows may be wanted.
void make_room_for_whole_prompts(int length, const EngineOptions& options, EngineInfo& info) {
  if (options.max_num_batched_tokens.value_or(length) < length) {
    fail("--max-num-batched-tokens is {}, but an encoder takes a whole input of up to {} tokens in one step",
         info.max_num_batched_tokens, length);
  }
  info.max_outputs = info.max_num_batched_tokens = std::max(info.max_num_batched_tokens, length);
  info.prefix_caching = false;
}

// Text has the same bits with towers as without, so its stored pages are found by the same description. The
// ops of adapt_ends() are left out too: they only copy, but for an adapter whose own digest then covers them.
std::string describe_text(RecordedModel& model, const EngineOptions& options) {
  std::optional<Program> text = std::exchange(model.without_towers, {});
  if (options.enable_lora && !text) text = model.program;
  if (options.enable_lora) take_adapters(*text, 1, 1);
  return describe(text ? *text : model.program);
}

void check_encoder_decoder(const Family& family, Task task, const EngineOptions& options) {
  for (const auto& [flag, is_given] : {std::pair("--runner pooling", task != Task::generate),
                                       {"--tensor-parallel-size", options.backend.parallel.tensor > 1},
                                       {"--pipeline-parallel-size", options.backend.parallel.pipeline > 1},
                                       {"--enable-lora", options.enable_lora},
                                       {"--speculative-config", options.speculation.has_value()}}) {
    if (is_given) fail(ErrorKind::unsupported, "{} is not supported for {}", flag, family.architecture);
  }
}

}  // namespace

ModelSetup set_up_model(Checkpoint& checkpoint, const EngineOptions& options, const Backend& backend) {
  check_options(options);
  const DeviceInfo& device = backend.device->info();
  Numerics numerics = resolve_numerics(device, options);
  numerics.task = options.task ? *options.task : task_of(checkpoint);
  if (const Family& family = family_of(checkpoint); family.record_encoder != nullptr) {
    check_encoder_decoder(family, numerics.task, options);
  }
  const ParallelOptions& parallel = options.backend.parallel;
  if (parallel.ranks) parallel.ranks->require_same("their plugins", "[" + checkpoint.plugins().identity + "]");
  numerics.shard = {parallel.rank % parallel.tensor, parallel.tensor, parallel.experts};
  const SentenceSettings sentences = sentence_settings(checkpoint, numerics.task);
  ModelSetup setup{.recorded = record_model(checkpoint, numerics, !options.language_model_only)};
  Program& program = setup.recorded.program;

  EngineInfo& info = setup.info;
  info = {.device = device.description,
          .dtype = numerics.dtype,
          .cache_dtype = numerics.cache,
          .vocabulary = setup.recorded.vocabulary,
          .max_model_len = resolve_length(setup.recorded.context, sentences, options),
          .page_tokens = device.page_tokens,
          .prefix_caching = options.prefix_caching,
          .cache_groups = program.cache_groups,
          .task = numerics.task,
          .output_width = program.value(program.logits).width,
          .bidirectional = is_bidirectional(program),
          .source_rows = source_rows(program)};
  setup.description = describe_text(setup.recorded, options) + checkpoint.plugins().identity;
  info.adapters = set_up_adapters(program, numerics.task, options);
  info.pooling =
      options.pooling.value_or(sentences.pooling.value_or(info.bidirectional ? Pooling::first : Pooling::last));
  info.sampled_tokens = std::min(options.tokenizer_size.value_or(info.output_width), info.output_width);
  resolve_batch_limits(device, backend.device->memory(), options, info);
  if (info.bidirectional) make_room_for_whole_prompts(info.max_model_len, options, info);
  setup.media = set_up_media(setup.recorded, options, backend, info);
  attach_drafter(checkpoint, options, numerics, setup);
  program.max_tokens = std::max(info.max_num_batched_tokens, info.source_rows);
  program.max_outputs = info.max_outputs;

  setup.limits = {.max_sequences = std::min(info.max_num_seqs, info.max_num_batched_tokens),
                  .max_length = info.max_model_len,
                  .use_graphs = !options.enforce_eager};
  setup.needs = backend.compiler->plan(program, setup.limits);
  info.page_bytes = setup.needs.page_bytes;
  info.state_pages = setup.needs.state_pages;
  info.weight_bytes = setup.needs.weight_bytes + setup.media.weight_bytes;
  set_up_speculation(options, backend, setup);
  return setup;
}

ProgramNeeds total_needs(const ModelSetup& setup) {
  ProgramNeeds needs = needs_with_drafter(setup);
  needs.weight_bytes += setup.media.weight_bytes;
  needs.working_bytes += setup.media.working_bytes;
  return needs;
}

void fit_memory(ModelSetup& setup, const EngineOptions& options, const Device& device) {
  const MemoryBudget memory =
      budget_memory(device.info(), device.memory(), total_needs(setup), setup.limits, setup.info, options);
  if (memory.max_model_len < setup.limits.max_length) {
    log_warning("the model's context of {} does not fit in the KV cache, so --max-model-len is fitted to {}",
                setup.limits.max_length, memory.max_model_len);
  }
  setup.info.max_model_len = setup.limits.max_length = memory.max_model_len;
  setup.info.pages = memory.pages;
  setup.budget_bytes = memory.bytes;
}

std::vector<std::string> describe(const ModelSetup& setup) {
  const EngineInfo& info = setup.info;
  std::string memory = fmt::format("weights {}, working space {}", format_bytes(info.weight_bytes),
                                   format_bytes(setup.needs.working_bytes + setup.media.working_bytes));
  if (info.pages > 0) {
    memory = fmt::format("budget {}; {}, KV cache {} ({} tokens in pages of {})", format_bytes(setup.budget_bytes),
                         memory, format_bytes(static_cast<size_t>(info.pages) * info.page_bytes),
                         int64_t{info.pages} * info.page_tokens / std::ssize(info.cache_groups), info.page_tokens);
  }
  std::vector<std::string> lines = {"device: " + info.device,
                                    fmt::format("model: {}, dtype {}, KV cache {}", setup.recorded.architecture,
                                                name_of(info.dtype), name_of(info.cache_dtype)),
                                    "memory: " + memory,
                                    fmt::format("limits: context {}, {} sequences and {} tokens a step",
                                                info.max_model_len, info.max_num_seqs, info.max_num_batched_tokens)};
  for (const TowerPlan& plan : setup.media.towers) {
    lines.push_back(fmt::format(
        "{} tower: up to {} tokens a frame; weights {} and working space {}, which --language-model-only saves",
        name_of(plan.tower.modalities.front()), plan.tower.max_tokens, format_bytes(plan.needs.weight_bytes),
        format_bytes(plan.needs.working_bytes + plan.cache_bytes)));
  }
  return lines;
}

}  // namespace quire
