// The one table of how vLLM 0.36's flags and variables are treated. tests/cli/test_vllm_table.py holds it to vLLM's
// source. A flag that a command defines wins over its row.

#include "serving/flags/vllm/rows.h"

namespace quire::vllm {
namespace {

using enum Treatment;

constexpr Row kRows[] = {
    {honoured, "The flag wins where both are given, and a command that lacks the flag does not read the variable", "",
     "VLLM_API_KEY=--api-key VLLM_LOGGING_LEVEL=--log-level VLLM_HTTP_TIMEOUT_KEEP_ALIVE=--client-timeout "
     "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS=--distributed-timeout-seconds "
     "VLLM_REGEX_COMPILATION_TIMEOUT_S=--grammar-compile-timeout"},
    {honoured, "It counts beside --enable-lora, unless the flag is given", "",
     "VLLM_ALLOW_RUNTIME_LORA_UPDATING=--allow-runtime-lora-updating"},
    {honoured, "It counts on a CPU, in GiB above 0, unless the flag is given", "",
     "VLLM_CPU_KVCACHE_SPACE=--kv-cache-memory-bytes"},

    // What Quire does anyway.
    {ignored, "This is always on", "",
     "--async-scheduling --enable-auto-tool-choice --enable-request-id-headers --enable-server-load-tracking"},
    {ignored, "Prefill is always chunked, which changes no result", "",
     "--enable-chunked-prefill --disable-chunked-mm-input"},
    {ignored, "A result never depends on the rest of its batch", "", "VLLM_BATCH_INVARIANT"},
    {ignored, "A request whose logits are not finite always fails", "",
     "VLLM_COMPUTE_NANS_IN_LOGITS VLLM_RAISE_ON_LOGIT_NANS"},
    {ignored, "Quire runs no code from a model's files", "", "--trust-remote-code --code-revision="},
    {ignored,
     "A --max-model-len beyond the model's context is still refused; to stretch the context, give rope_parameters "
     "or max_position_embeddings in --hf-overrides",
     "", "VLLM_ALLOW_LONG_MAX_MODEL_LEN"},
    {ignored, "Quire sends no usage statistics", "",
     "VLLM_NO_USAGE_STATS VLLM_DO_NOT_TRACK VLLM_USAGE_SOURCE VLLM_USAGE_STATS_SERVER"},

    // Tuning of vLLM's own engine.
    {ignored, "Kernels are built ahead of time, and Quire chooses them for the device", "",
     "--attention-backend= --attention-config,-ac{} --moe-backend= --linear-backend= --kernel-config{} "
     "--additional-config{} --ir-op-priority{} --mamba-backend= --mamba-prefill-backend= --mamba-ssu-algorithm= "
     "--gdn-prefill-backend= --kda-prefill-backend= --kda-decode-backend= --sparse-indexer-topk-backend= "
     "--mm-encoder-attn-backend= --enable-flashinfer-autotune --monokernel --use-replayssm --replayssm-buffer-len= "
     "--performance-mode= --lora-split-k-reduction= --specialize-active-lora --enable-flash-late-interaction "
     "VLLM_FLASHINFER_* VLLM_TRITON_* VLLM_USE_FLASHINFER_* VLLM_USE_DEEP_GEMM* VLLM_MOE_USE_DEEP_GEMM "
     "VLLM_DEEP_GEMM_WARMUP VLLM_BLOCKSCALE_FP8_GEMM_FLASHINFER VLLM_HAS_FLASHINFER_CUBIN VLLM_USE_TRITON_AWQ "
     "VLLM_DISABLED_KERNELS VLLM_USE_HW_AGNOSTIC VLLM_USE_OINK_OPS VLLM_ENABLE_HPC_OPS "
     "VLLM_ENABLE_FLA_PACKED_RECURRENT_DECODE VLLM_GDN_DECODE_KERNEL VLLM_MLA_DISABLE VLLM_MARLIN_USE_ATOMIC_ADD "
     "VLLM_HUMMING_USE_F16_ACCUM VLLM_HUMMING_MOE_GEMM_TYPE VLLM_B12X_MOE_FP4_FORCE_A16 "
     "VLLM_MXFP4_EMULATION_DEQUANT_AT_LOAD VLLM_MXFP8_EMULATION_DEQUANT_AT_LOAD VLLM_FLOAT32_MATMUL_PRECISION "
     "VLLM_USE_FUSED_MOE_GROUPED_TOPK VLLM_MOE_SKIP_PADDING VLLM_MOE_LOCALIZE_BACKFILL VLLM_USE_LOCALITY_DOMAINS "
     "VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE VLLM_TUNED_CONFIG_FOLDER VLLM_DISABLE_SHARED_EXPERTS_STREAM "
     "VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD "
     "VLLM_SKINNY_GEMM_MAX_WEIGHT_BYTES VLLM_LORA_DISABLE_PDL VLLM_LORA_ENABLE_DUAL_STREAM VLLM_CPU_ATTN_SPLIT_KV "
     "VLLM_CPU_INT4_W4A8 VLLM_ZENTORCH_WEIGHT_PREPACK VLLM_ML4_FUSIONS"},
    {ignored, "Nothing is compiled at the start", "",
     "--compilation-config,-cc{} --optimization-level,-O= --jit-monitor-mode= --jit-monitor-verbose VLLM_COMPILE_* "
     "VLLM_ENABLE_INDUCTOR_* VLLM_DISABLE_COMPILE_CACHE VLLM_USE_STANDALONE_COMPILE VLLM_USE_AOT_COMPILE "
     "VLLM_FORCE_AOT_LOAD VLLM_USE_MEGA_AOT_ARTIFACT VLLM_USE_BYTECODE_HOOK VLLM_USE_LAYERNAME "
     "VLLM_PATTERN_MATCH_DEBUG VLLM_DEBUG_DUMP_PATH"},
    {ignored, "The back end chooses which steps become graphs", "",
     "--max-cudagraph-capture-size= --cudagraph-capture-sizes[] VLLM_CUDAGRAPH_WARMUP_ONCE_PER_REGIME "
     "VLLM_USE_BREAKABLE_CUDAGRAPH VLLM_ENABLE_CUDAGRAPH_GC"},
    {ignored, "Requests go by priority, and those of one priority share the engine", "",
     "--scheduling-policy= --long-prefill-token-threshold= --long-prefill-token-threshold-adaptive "
     "--scheduler-reserve-full-isl --watermark= --prefill-schedule-interval= --enable-prefill-hold "
     "--prefill-hold-ttft-weight= --prefill-hold-max-wait= --cache-aware-admission-window= "
     "--cache-aware-admission-threshold= --async-scheduling-depth= --pp-microbatch-min-tokens= "
     "--max-num-inflight-kv-loads= --max-async-kv-loads-per-step= VLLM_ADAPTIVE_VERIFICATION_PROFILE_CONTEXT_LEN"},
    {ignored, "The back end chooses the cache's pages and their layout", "",
     "--block-size= --mamba-block-size= --prefix-match-unit= --prefix-cache-retention-interval= "
     "--enable-mamba-shared-prefix-checkpoint --disable-hybrid-kv-cache-manager --kv-sharing-fast-prefill "
     "VLLM_KV_CACHE_LAYOUT VLLM_SSM_CONV_STATE_LAYOUT VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE "
     "VLLM_USE_SIMPLE_KV_OFFLOAD VLLM_KV_OFFLOAD_MAX_BATCH_DESCRIPTORS"},
    {ignored, "Memory is planned at the start, with no trial run", "",
     "--enable-extensible-kv-cache --enable-cumem-allocator --skip-mm-profiling "
     "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS VLLM_ENABLE_STARTUP_PLAN VLLM_WSL2_ENABLE_PIN_MEMORY "
     "VLLM_CONFIDENTIAL_COMPUTE"},
    {ignored, "A preempted request is recomputed", "", "--swap-space="},
    {ignored, "Quire chooses its own hashes, and prefixes get SHA-256", "",
     "--prefix-caching-hash-algo= --mm-hasher-algorithm="},
    {ignored, "Quire fetches only the files that it needs, and maps them into memory", "",
     "--safetensors-load-strategy= --safetensors-prefetch-num-threads= --safetensors-prefetch-block-size= "
     "--shuffle-safetensors-files --release-weight-page-cache --model-loader-extra-config{} "
     "--pt-load-map-location= --ignore-patterns[] --use-tqdm-on-load --max-parallel-loading-workers= "
     "--enable-ep-weight-filter --allow-deprecated-quantization VLLM_FASTSAFETENSORS_QUEUE_SIZE"},
    {ignored, "Quire has its own tokenizer, parsers and caches of grammars", "",
     "VLLM_USE_FASTOKENS VLLM_TOOL_PARSE_REGEX_TIMEOUT_SECONDS VLLM_XGRAMMAR_CACHE_MB VLLM_V1_USE_OUTLINES_CACHE "
     "VLLM_BEAM_ALWAYS_CONSTRAIN_OUTPUT"},
    {ignored, "Every loaded adapter stays in host memory, and runs on one device", "",
     "--max-cpu-loras= --fully-sharded-loras"},
    {ignored, "An adapter is applied as its files say, or else refused", "",
     "--enable-lora-embedding-modules --enable-mixed-moe-lora-format"},
    {ignored, "Quire chooses where media are prepared, encoded and cached", "",
     "--mm-encoder-tp-mode= --mm-processor-cache-type= --mm-shm-cache-max-object-size-mb= "
     "--mm-shm-cache-buffer-name= --mm-tensor-ipc= --mm-processor-device= --mm-ipc-gpu-memory-gb= "
     "--mm-device-do-normalize --encoder-cache-size= --enable-shm-tensor-arena VLLM_MEDIA_CACHE* "
     "VLLM_MEDIA_LOADING_THREAD_COUNT VLLM_MEDIA_FETCH_MAX_RETRIES VLLM_MAX_AUDIO_PREPROCESS_WORKERS "
     "VLLM_OBJECT_STORAGE_SHM_BUFFER_NAME"},
    {ignored, "Open MPI starts and joins the ranks", "",
     "--distributed-executor-backend= --master-addr= --master-port= --cpu-distributed-timeout-seconds= "
     "--ray-workers-use-nsight --numa-bind VLLM_RAY_* VLLM_HOST_IP VLLM_PORT "
     "VLLM_DISTRIBUTED_USE_SPLIT_GROUP VLLM_GPU_NIC_PCIE_MAPPING VLLM_NIC_SELECTION_VARS"},
    {ignored, "Quire chooses how ranks share the work and add their parts", "",
     "--disable-custom-all-reduce --all2all-backend= --all2all-timeout-seconds= --enable-dbo "
     "--dbo-decode-token-threshold= --dbo-prefill-token-threshold= --dbo-schedule= --ubatch-size= --enable-eplb "
     "--eplb-config{} --expert-placement-strategy= --enable-batch-sharded-sampling VLLM_ALLREDUCE_* VLLM_DEEPEP* "
     "VLLM_MORI* VLLM_DBO_COMM_SMS VLLM_DISABLE_PYNCCL VLLM_USE_NCCL_SYMM_MEM VLLM_SKIP_P2P_CHECK "
     "VLLM_PP_TRANSPORT VLLM_PP_LAYER_PARTITION VLLM_REPLICATE_EMBED VLLM_RESIDUAL_SP_MIN_TOKENS "
     "VLLM_ENABLE_GEMM_RS"},
    {ignored,
     "Ranks do not split the KV cache by position, so fewer tokens may fit than in vLLM; the log says how many", "",
     "--decode-context-parallel-size,-dcp= --dcp-comm-backend= --dcp-q-replicate --dcp-kv-cache-interleave-size= "
     "--cp-kv-cache-interleave-size= VLLM_DCP_Q_REPLICATE VLLM_USE_DIRECT_DCP_*"},
    {ignored, "The engines of --data-parallel-size are in one process, and do not wait for each other", "",
     "--data-parallel-address,-dpa= --data-parallel-rpc-port,-dpp= --data-parallel-backend,-dpb= "
     "--data-parallel-coordinator-startup-timeout-seconds= --dp-sync-interval= "
     "--disable-nccl-for-dp-synchronization VLLM_DP_MASTER_IP VLLM_DP_MASTER_PORT VLLM_RANDOMIZE_DP_DUMMY_INPUTS"},

    // Tuning of vLLM's own server.
    {ignored, "One process serves on several threads, and runs no Python", "",
     "--api-server-count,-asc= --renderer-num-workers= --endpoint-plugin-stop-timeout= VLLM_USE_RUST_* "
     "VLLM_RUST_FRONTEND_PATH VLLM_ENABLE_V1_MULTIPROCESSING VLLM_WORKER_MULTIPROC_METHOD "
     "VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS VLLM_ENGINE_READY_TIMEOUT_S VLLM_RPC_BASE_PATH "
     "VLLM_RINGBUFFER_WARNING_INTERVAL VLLM_MQ_MAX_CHUNK_BYTES_MB VLLM_MSGPACK_ZERO_COPY_THRESHOLD "
     "VLLM_ALLOW_INSECURE_SERIALIZATION VLLM_V1_OUTPUT_PROC_CHUNK_SIZE VLLM_USE_SPINLOOP_EXT "
     "VLLM_PROCESS_NAME_PREFIX VLLM_DISABLE_REQUEST_ID_RANDOMIZATION"},
    {ignored, "Quire serves no Swagger or ReDoc page", "", "--enable-offline-docs --disable-fastapi-docs"},
    {ignored, "The log has one form and goes to standard error; --log-level sets how much it says", "",
     "--logging-config{} --uvicorn-log-level= --disable-access-log-for-endpoints= --log-error-stack "
     "--aggregate-engine-logging --enable-logging-iteration-details VLLM_LOGGING_* VLLM_CONFIGURE_LOGGING "
     "VLLM_LOG_STATS_INTERVAL VLLM_LOG_BATCHSIZE_INTERVAL VLLM_LOG_MODEL_INSPECTION VLLM_DISABLE_LOG_LOGO"},
    {ignored, "The log never holds a prompt or a reply", "",
     "--enable-log-outputs --enable-log-deltas --max-log-len= VLLM_DEBUG_LOG_API_SERVER_RESPONSE "
     "VLLM_REQUEST_BODY_LOG_LEVEL"},
    {ignored, "Requests are logged only with --enable-log-requests", "", "--disable-log-requests"},
    {ignored, "Only `quire serve` has metrics, and they and their buckets are fixed", "",
     "--show-hidden-metrics-for-version= --custom-histogram-buckets{} --kv-cache-metrics "
     "--kv-cache-metrics-sample= --cudagraph-metrics --enable-mfu-metrics --enable-metrics VLLM_DEBUG_MFU_METRICS"},
    {ignored, "It profiles or debugs vLLM's own code", "",
     "--profiler-config{} --watchdog-config{} --collect-detailed-traces[] --enable-layerwise-nvtx-tracing "
     "VLLM_CUSTOM_SCOPES_FOR_PROFILING VLLM_NVTX_SCOPES_FOR_PROFILING VLLM_TRACE_FUNCTION VLLM_GPU_SYNC_CHECK "
     "VLLM_GC_DEBUG VLLM_DEBUG_WORKSPACE VLLM_TEST_FORCE_LOAD_FORMAT VLLM_CPU_CI_ENV VLLM_CPU_SIM_MULTI_NUMA"},
    {ignored, "It is about how vLLM is built or installed", "",
     "VLLM_BUILD_* VLLM_USE_PRECOMPILED* VLLM_PRECOMPILED_* VLLM_TARGET_DEVICE VLLM_MAIN_CUDA_VERSION "
     "VLLM_SKIP_PRECOMPILED_VERSION_SUFFIX VLLM_SKIP_VERSION_SUFFIX VLLM_DOCKER_BUILD_CONTEXT VLLM_IMAGE_TAG "
     "VLLM_CONFIG_ROOT VLLM_CACHE_ROOT VLLM_ASSETS_CACHE* VLLM_NCCL_INCLUDE_PATH"},
    {ignored, "NVIDIA's libraries are found as usual, so LD_LIBRARY_PATH chooses others", "",
     "VLLM_NCCL_SO_PATH VLLM_CUDART_SO_PATH VLLM_ENABLE_CUDA_COMPATIBILITY VLLM_CUDA_COMPATIBILITY_PATH"},
    {ignored, "Only `quire serve` listens, streams, queues or logs statistics", "",
     "--host= --port= --url= --disable-log-stats --stream-interval= --sse-keep-alive-interval= "
     "--enable-force-include-usage --shutdown-timeout= --max-num-queued-reqs= --max-num-queued-tokens="},
    {ignored, "`quire run-batch` writes straight to its output file", "", "--output-tmp-dir="},

    // Tuning of what Quire lacks.
    {ignored, "It is for hardware that Quire does not run on", "", "VLLM_ROCM_* VLLM_XPU_* VLLM_XLA_* VLLM_TPU_*"},
    {ignored, "It is for a family of models that Quire lacks", "",
     "--enable-hc-sp --engram-config{} --swa-bounded-replay VLLM_KIMI_K3_* VLLM_K3_SHARDED_MARKOV VLLM_STEP5_* "
     "VLLM_MINIMAX_M3_* VLLM_COHERE2_ATTN_MOE_DUAL_STREAM_TOKEN_THRESHOLD VLLM_DSV41_EXPERT_COUNTS "
     "VLLM_DISABLE_DSV4_MEGAMOE_SHARED_EXPERT_FUSION VLLM_SPARSE_INDEXER_* VLLM_USE_FUSED_MQA_TOPK"},
    {ignored, "It only tunes something that Quire lacks, and that another setting turns on", "",
     "--sleep-mode-backend= --sleep-mode-offload-cudagraph --sleep-preserve-parameter-names[] "
     "--enable-nccl-comm-suspend --offload-backend= --cpu-offload-params[] --offload-num-in-group= "
     "--offload-prefetch-step= --offload-params[] --elastic-ep-max-dp-size= --data-parallel-supervisor-port= "
     "--dp-supervisor-probe-interval-s= --dp-supervisor-probe-timeout-s= --dp-supervisor-probe-failure-threshold= "
     "--headless-client-handshake-address= --mamba-cache-philox-rounds= --video-pruning-method= "
     "--mm-encoder-fp8-scale-path= --mm-encoder-fp8-scale-save-path= --mm-encoder-fp8-scale-save-margin= "
     "--mm-encoder-fp8-scale-save-every-wrap --cohere-is-reasoning-model --cohere-format= --fingerprint-value= "
     "VLLM_NIXL_* VLLM_MOONCAKE_* VLLM_P2P_* VLLM_EC_SIDE_CHANNEL_* VLLM_ELASTIC_EP_* VLLM_WEIGHT_OFFLOADING_* "
     "VLLM_RELOAD_MODE VLLM_SNAPSHOT_TIMEOUT_S VLLM_FP8_MOE_REQUANT_ACT VLLM_MAX_EMBED_DECODE_BYTES "
     "VLLM_GPT_OSS_SYSTEM_TOOL_MCP_LABELS VLLM_TOOL_JSON_ERROR_AUTOMATIC_RETRY"},

    // What would change a result.
    {refused, "The config is the one in the model's own folder", "Give the differences in --hf-overrides",
     "--hf-config-path="},
    {refused, "The config says how positions are scaled", "Give it in --hf-overrides, as rope_parameters",
     "--rope-scaling{}"},
    {refused, "A model keeps its sliding window",
     "Set --max-model-len to the window's size, which gives the same results", "--disable-sliding-window"},
    {refused, "The model says whether its attention is causal", "Leave the key out",
     "--attention-config.use_non_causal=0"},
    {refused, "Each family has one implementation", "Leave it out", "--model-impl=auto|vllm|transformers"},
    {refused, "Quantising at load treats all layers alike",
     "Use --quantization, or a checkpoint that is quantised as you wish",
     "--quantization-config{} VLLM_HUMMING_ONLINE_QUANT_CONFIG VLLM_HUMMING_INPUT_QUANT_CONFIG "
     "VLLM_FP8_MOE_REQUANT=none"},
    {refused, "The device decides in which type activations meet quantised weights",
     "Unset it, and read the kernels in the log", "VLLM_STRICT_QUANT_SCHEME=0 VLLM_MARLIN_INPUT_DTYPE"},
    {refused, "Every layer's KV cache has one type", "Choose it with --kv-cache-dtype",
     "--kv-cache-dtype-skip-layers[]"},
    {refused, "Recurrent states are kept in float32", "Leave it out",
     "--mamba-cache-dtype=auto|float32 --mamba-ssm-cache-dtype=auto|float32 "
     "--enable-mamba-cache-stochastic-rounding"},
    {refused, "Experts are chosen by the model's router", "Unset it", "VLLM_MOE_ROUTING_SIMULATION_STRATEGY"},
    {refused, "Logprobs are those of the model's own logits", "Leave it out", "--logprobs-mode=raw_logprobs"},
    {refused, "Sampling has one form, and marks no text", "Leave it out",
     "--use-fp64-gumbel --watermark-config{} --diffusion-config,-dc{}"},
    {refused, "The server bans no tokens of its own accord", "Send logit_bias or allowed_token_ids with each request",
     "--masked-token-ids[]"},
    {refused, "Grammars go through XGrammar", "Leave it out", "--guided-decoding-backend=auto|xgrammar"},
    {refused, "Required, named and strict calls are held to their schemas, and others are not",
     "Set `strict` on each tool that needs it", "--tool-strict-level=auto VLLM_ENFORCE_STRICT_TOOL_CALLING=1"},
    {refused, "The reasoning parser says which text opens and closes reasoning", "Choose one with --reasoning-parser",
     "--reasoning-config{}"},
    {refused, "The chat template decides what the prompt holds",
     "Give another with --chat-template, or set its variables with --default-chat-template-kwargs",
     "--interleave-mm-strings "
     "VLLM_SYSTEM_START_DATE VLLM_GPT_OSS_HARMONY_SYSTEM_INSTRUCTIONS=0"},
    {refused, "Thinking that is disabled has the effort none", "Give none another effort with --reasoning-effort-map",
     "--anthropic-disabled-thinking-effort=auto"},
    {refused, "Replies are the assistant's", "Leave it out", "--response-role=assistant"},
    {refused, "Every reply has Quire's own system_fingerprint", "Leave it out", "--fingerprint-mode=full"},
    {refused, "Replies have no such field", "Leave it out; /metrics has times and counts of drafts",
     "--enable-per-request-metrics --per-request-spec-decode-metrics=none --enable-return-routed-experts "
     "--return-sampling-mask --aux-output-config{}"},
    {refused, "Cache events name pages by 64-bit integers", "Unset it, and have subscribers read those",
     "VLLM_KV_EVENTS_USE_INT_BLOCK_HASHES=1"},
    {refused, "Adapters take the type of --dtype", "Leave it out", "--lora-dtype=auto"},
    {refused, "An adapter applies to the text model, as its files say, when a request names it",
     "Leave it out, or merge the adapter into the model",
     "--lora-target-modules[] --default-mm-loras{} --enable-tower-connector-lora --enable-moe-shared-loras "
     "--max-lora-cls-labels="},
    {refused, "Media are encoded whole, as the model's own processor says", "Leave it out",
     "--video-pruning-rate=0|0.0 --mm-encoder-attn-dtype= VLLM_VIDEO_LOADER_BACKEND=opencv"},
    {refused, "Models come from this machine or a Hugging Face hub",
     "Download the model and give its folder, or set HF_ENDPOINT",
     "VLLM_USE_MODELSCOPE=0 VLLM_MODEL_REDIRECT_PATH --model-share-config{}"},

    // What would change a limit.
    {refused, "One number limits the sequences that run at once", "Use --max-num-seqs",
     "--max-num-active-seqs= --max-inflight="},
    {refused, "One number limits the tokens of a step", "Use --max-num-batched-tokens", "--max-num-scheduled-tokens="},
    {refused, "The KV cache is sized in bytes", "Use --kv-cache-memory-bytes", "--num-gpu-blocks-override="},
    {refused, "One number limits the rank of adapters", "Use --max-lora-rank", "--max-expert-lora-rank="},
    {refused, "Weights stay on the device", "Use --quantization, --tensor-parallel-size or --device cpu",
     "--cpu-offload-gb=0|0.0 --offload-group-size=0"},
    {refused, "Quire takes GPUs in CUDA's order", "Use CUDA_VISIBLE_DEVICES, or --device cuda:N", "--device-ids="},
    {refused, "Quire uses the cores that the process is given", "Start it under taskset or numactl, and use --threads",
     "--numa-bind-nodes[] --numa-bind-cpus[] VLLM_CPU_OMP_THREADS_BIND=auto|nobind VLLM_CPU_NUM_OF_RESERVED_CPU=0"},
    {refused, "The limits on a request are fixed, as docs/limits.md lists them",
     "Leave it out, and enforce a lower limit in a proxy",
     "--h11-max-incomplete-event-size= --h11-max-header-count= --max-tokenize-tokens= "
     "VLLM_HTTP_MAX_REQUEST_BODY_SIZE VLLM_MAX_N_SEQUENCES VLLM_MAX_COMPLETION_PROMPTS VLLM_MAX_STOP_STRINGS "
     "VLLM_MAX_STOP_TOKEN_IDS VLLM_MAX_TOKENIZE_TOKENS VLLM_MAX_NUM_BAD_WORDS VLLM_MAX_BAD_WORDS_TOTAL_TOKENS "
     "VLLM_CHAT_TEMPLATE_RENDER_TIMEOUT VLLM_CHAT_TEMPLATE_FUEL VLLM_MAX_IMAGE_PIXELS VLLM_MAX_MEDIA_* "
     "VLLM_MAX_AUDIO_* VLLM_IMAGE_FETCH_TIMEOUT VLLM_VIDEO_FETCH_TIMEOUT VLLM_AUDIO_FETCH_TIMEOUT"},

    // What would change who has access.
    {refused, "Quire runs no Python",
     "Leave it out; tool calls and reasoning are detected from the chat template, or named with --tool-call-parser "
     "and --reasoning-parser, and --plugin adds formats",
     "--tool-parser-plugin= --reasoning-parser-plugin="},
    {refused, "Quire's plugins are written in C++", "Port it, and name the library with --plugin",
     "--logits-processors[] --model-class-overrides{} VLLM_PLUGINS"},
    {refused, "Quire has no plugins of that kind", "Leave it out, and do that work in a proxy or the client",
     "--middleware= --io-processor-plugin= --scheduler-cls= --worker-cls=auto --worker-extension-cls= "
     "VLLM_MEDIA_CONNECTOR=http"},
    {refused, "Adapters are not looked for when a request names one",
     "Use --lora-modules, or --allow-runtime-lora-updating", "VLLM_LORA_RESOLVER_*"},
    {refused, "TLS uses OpenSSL's ciphers, and the certificate that was read at the start",
     "End TLS in a proxy, or leave it out and restart when the certificate changes",
     "--ssl-ciphers= --enable-ssl-refresh"},
    {refused, "/tokenizer_info is always served", "Guard it with --api-key", "--no-enable-tokenizer-info-endpoint"},
    {refused,
     "/reset_prefix_cache and /server_info are always served, and routes that sleep or change weights never are",
     "Unset it, and guard the server with --api-key", "VLLM_SERVER_DEV_MODE=1"},
    {refused, "A request must name a served model, or none", "List every name in --served-model-name",
     "VLLM_SKIP_MODEL_NAME_VALIDATION=0"},
    {refused, "Redirects are followed, each under the rules for a first address",
     "Name the hosts in --allowed-media-domains", "VLLM_MEDIA_URL_ALLOW_REDIRECTS=1"},
    {refused, "Responses are stored by default", "Unset it, and give --responses-store-bytes 0",
     "VLLM_ENABLE_RESPONSES_API_STORE=1"},

    // What Quire lacks.
    {refused, "Ranks on several hosts are started together", "Run one command under mpirun, as docs/scaling.md shows",
     "--nnodes,-n=1 --node-rank,-r=0 --headless"},
    {refused, "The engines of --data-parallel-size are all in one process",
     "Run a server on each host, behind a router, as docs/fleet.md shows",
     "--data-parallel-rank,-dpn= --data-parallel-start-rank,-dpr=0 --data-parallel-size-local,-dpl= "
     "--data-parallel-hybrid-lb,-dph --data-parallel-external-lb,-dpe --data-parallel-multi-port-external-lb,-dpm "
     "--enable-elastic-ep VLLM_DP_SIZE=1 VLLM_DP_RANK=0 VLLM_DP_RANK_LOCAL=0"},
    {refused, "Ranks do not split a prompt by position", "Give those GPUs to --tensor-parallel-size",
     "--prefill-context-parallel-size,-pcp=1"},
    {refused, "When an engine fails, the server exits with status 1", "Let a supervisor restart it",
     "--enable-fault-tolerance --fault-tolerance-config{} VLLM_KEEP_ALIVE_ON_ENGINE_DEATH=0"},
    {refused, "A server keeps its weights, unchanged, until it stops", "Stop it and start another",
     "--enable-sleep-mode --checkpoint-prepare-on-startup --weight-transfer-config{}"},
    {refused, "One server does all of a request's work", "Run whole servers behind a router, as docs/fleet.md shows",
     "--tokens-only --enable-scale-out --mm-tensor-refs-config{} --mm-encoder-only --ec-transfer-config{} "
     "--ec-events-config{} --ec-manager-config{}"},
    {refused, "Requests cannot bring embeddings, or tokens to follow",
     "Send text, or token ids to /v1/completions, where `echo` scores them",
     "--enable-prompt-embeds --enable-mm-embeds --enable-prompt-token-ids --enable-trace-replay"},
    {refused, "The server runs no tools", "Declare them in the request, and run them in the client",
     "--tool-server= VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT=0"},
    {refused, "Quire has no gRPC service, and not Cohere's chat API", "Use OpenAI's or Anthropic's routes",
     "--grpc --grpc-port= VLLM_ENABLE_COHERE_API=0"},
    {refused, "Only `quire serve` sends traces", "Leave it out", "--otlp-traces-endpoint="},
};

}  // namespace

std::span<const Row> rows() { return kRows; }

}  // namespace quire::vllm
