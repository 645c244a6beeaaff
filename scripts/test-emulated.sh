#!/usr/bin/env bash
# Runs the CPU's kernel tests as two kinds of Arm, and build/quire as an x86 without AVX, and holds each to this
# machine's bits. `make test-emulated` builds what it needs first.
set -euo pipefail
cd "$(dirname "$0")/.."

cross=build-aarch64
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# expect_line FILE PATTERN
expect_line() {
  grep -q -- "$2" "$1" || { cat "$1"; echo "FAILED: no line above matches '$2'"; return 1; }
}

# check_arm CPU TIER: TIER is the best that the emulated CPU must be found to have.
check_arm() {
  local log=$scratch/$1.log
  qemu-aarch64 -cpu "$1" $cross/tier_check >"$scratch/$1.digests" 2>"$log" || { cat "$log"; return 1; }
  expect_line <(grep '^ran ' "$log" | tail -n 1) "^ran $2:"
  diff "$scratch/host.digests" "$scratch/$1.digests"
  echo "aarch64 $1: every tier up to $2 gives x86's bits in $(wc -l <"$scratch/host.digests") cases"
}

# logprobs NAME COMMAND...: a small random model's logprobs.
logprobs() {
  local name=$1
  shift
  "$@" run-batch "$scratch/model" --device cpu --load-format dummy --skip-tokenizer-init \
    -i "$scratch/requests.jsonl" -o "$scratch/$name.jsonl" 2>"$scratch/$name.log" ||
    { cat "$scratch/$name.log" >&2; return 1; }
  grep -o '"token_logprobs":[^]]*]' "$scratch/$name.jsonl"
}

check_without_avx() {
  local old=(qemu-x86_64 -cpu Nehalem build/quire)
  mkdir "$scratch/model"
  echo '{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16", "vocab_size": 512,
    "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "max_position_embeddings": 128, "rms_norm_eps": 1e-5}' >"$scratch/model/config.json"
  local body='{"prompt": [5, 6, 7, 8, 9], "max_tokens": 8, "seed": 1, "logprobs": 0, "ignore_eos": true}'
  echo "{\"custom_id\": \"a\", \"method\": \"POST\", \"url\": \"/v1/completions\", \"body\": $body}" \
    >"$scratch/requests.jsonl"

  logprobs host build/quire >"$scratch/host.logprobs"
  logprobs old "${old[@]}" >"$scratch/old.logprobs"
  expect_line "$scratch/old.log" 'cpu, portable'
  diff "$scratch/host.logprobs" "$scratch/old.logprobs"

  "${old[@]}" bench "$scratch/model" --device cpu --load-format dummy --cpu-tier avx2 2>"$scratch/refusal" || true
  expect_line "$scratch/refusal" 'avx2, which this CPU lacks'
  echo "x86 without AVX: quire gives this machine's logprobs, and refuses the avx2 tier"
}

check_without_avx
build/tier_check >"$scratch/host.digests"

cmake -S tests/backend/cpu/cross -B $cross -G Ninja --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CXX_COMPILER_LAUNCHER="env;CCACHE_BASEDIR=$PWD;ccache"
cmake --build $cross --parallel "$(nproc)"

status=0
check_arm max i8mm &
newest=$!
check_arm cortex-a53 neon &
wait $! || status=1
qemu-aarch64 -cpu max $cross/cpu_gemm_test --gtest_brief=1 || status=1
wait $newest || status=1
exit $status
