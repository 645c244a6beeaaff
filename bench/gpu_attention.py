#!/usr/bin/env python3
"""Print the attention table of docs/performance.md: Quire's kernels beside the FlashAttention and cuDNN of PyTorch.

    bench/gpu_attention.py

It needs the quire package and a CUDA build of PyTorch, whose profiler traces both. Quire's kernels run within the steps
of a model with Llama-3.1-8B's layers and read paged keys. PyTorch's run alone, on contiguous keys.
"""

import argparse
import json
import random
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from quire import LLM, SamplingParams, TokensPrompt, set_log_level
from random_weights import byte_tokenizer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile

LAYERS, HEADS, KV_HEADS, HEAD_SIZE = 2, 32, 8, 128
STEP_TOKENS = 8192
DECODED_TOKENS = 64
REPEATS = 5


@dataclass(frozen=True)
class Work:
    name: str
    texts: int
    length: int
    decodes: bool = False

    @property
    def keys(self) -> int:
        return self.length + DECODED_TOKENS // 2 if self.decodes else self.length

    def rate(self, seconds: float, key_bytes: int = 2 * HEAD_SIZE) -> str:
        if self.decodes:
            return f"{2 * self.texts * self.keys * KV_HEADS * key_bytes / seconds / 1e12:.2f} TB/s"
        return f"{2 * self.texts * self.length**2 * HEADS * HEAD_SIZE / seconds / 1e12:.0f} TFLOP/s"


WORKS = [
    Work("Prefill, one prompt of 8,000", 1, 8000),
    Work("Prefill, 64 prompts of 1,024", 64, 1024),
    Work("Decode, 128 streams after prompts of 1,024", 128, 1024, decodes=True),
]


def kernel_seconds(run: Callable[[], object], name: str = "") -> list[float]:
    """What each kernel with `name` in its name adds, since a dependent launch starts before its turn."""
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        run()
        torch.cuda.synchronize()
    on_card = [event for event in trace.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    seconds = []
    busy_until = 0.0
    for event in sorted(on_card, key=lambda event: event.time_range.end):
        if name in event.name:
            seconds.append((event.time_range.end - max(event.time_range.start, busy_until)) / 1e6)
        busy_until = event.time_range.end
    if not seconds:
        raise SystemExit(f"the trace has no kernel named '{name}'")
    return seconds


def quire_seconds(llm: LLM, work: Work) -> float:
    prompts = [TokensPrompt(prompt_token_ids=random.choices(range(256), k=work.length)) for _ in range(work.texts)]
    sampling = SamplingParams(max_tokens=DECODED_TOKENS if work.decodes else 1, ignore_eos=True)
    seconds = kernel_seconds(
        lambda: llm.generate(prompts, sampling, use_tqdm=False),
        "decode_attention" if work.decodes else "warpgroup_attention",
    )
    return statistics.median(seconds) if work.decodes else sum(seconds) / LAYERS


def torch_seconds(backend: SDPBackend, work: Work) -> float:
    texts = work.texts if work.decodes else min(work.texts, STEP_TOKENS // work.length)

    def numbers(tokens: int, heads: int) -> torch.Tensor:
        return torch.randn(texts, tokens, heads, HEAD_SIZE, device="cuda", dtype=torch.bfloat16).transpose(1, 2)

    operands = numbers(1 if work.decodes else work.length, HEADS), *(numbers(work.keys, KV_HEADS) for _ in "kv")
    attend = torch.nn.functional.scaled_dot_product_attention
    with sdpa_kernel(backend):
        seconds = kernel_seconds(lambda: attend(*operands, is_causal=not work.decodes, enable_gqa=True))
    return sum(seconds) * work.texts / texts


def load_model(cache_type: str) -> LLM:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": 256,
        "hidden_size": HEADS * HEAD_SIZE,
        "intermediate_size": 14336,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "max_position_embeddings": STEP_TOKENS,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        Path(folder, "tokenizer.json").write_text(json.dumps(byte_tokenizer([])))
        return LLM(
            folder,
            device="cuda",
            load_format="dummy",
            dtype="bfloat16",
            kv_cache_dtype=cache_type,
            kv_cache_memory_bytes="2G",
            max_num_batched_tokens=STEP_TOKENS,
            enable_prefix_caching=False,
        )


def median_of(measure: Callable[..., float], *arguments: object) -> float:
    measure(*arguments)
    return statistics.median(measure(*arguments) for _ in range(REPEATS))


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    set_log_level("warning")
    wide, narrow = load_model("auto"), load_model("fp8")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Work | Quire | Quire, FP8 cache | FlashAttention-2 | cuDNN |\n|---|---|---|---|---|")
    for work in WORKS:
        cells = [
            work.rate(median_of(quire_seconds, wide, work)),
            work.rate(median_of(quire_seconds, narrow, work), HEAD_SIZE + 4),  # Each key has a scale.
            work.rate(median_of(torch_seconds, SDPBackend.FLASH_ATTENTION, work)),
            work.rate(median_of(torch_seconds, SDPBackend.CUDNN_ATTENTION, work)),
        ]
        print(f"| {work.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
