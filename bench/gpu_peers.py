#!/usr/bin/env python3
"""Print the table of docs/performance.md that sets Quire beside vLLM on one GPU.

    bench/gpu_peers.py CONFIGS                              # Every row.
    bench/gpu_peers.py CONFIGS gpt-oss llama:one-at-30k     # A model's rows, and one row of another.

CONFIGS is a folder of published config.json files, each named as OWNER--MODEL.json. Both engines make random weights.
vLLM runs where this Python can import it, through its offline class; Quire is timed through HTTP.
"""

import argparse
import importlib
import importlib.util
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from local_server import ROOT, serve

CONTEXT = 32768
MEMORY_SHARE = 0.92
TOKEN_IDS = range(1000, 100000)

# Takes prompts and the length of each reply, and returns how many tokens it wrote in all.
Generate = Callable[[list[list[int]], int], int]


@dataclass
class Timer:
    generate: Generate

    def seconds(self, streams: int, prompt: int, reply: int, skewed: bool = False) -> float:
        prompts = [random.choices(TOKEN_IDS, k=prompt) for _ in range(streams)]
        if skewed:  # Quire's random routers choose by the token, so one token's experts then get half of the work.
            for tokens in prompts:
                tokens[1::2] = [TOKEN_IDS[0]] * (prompt // 2)
        start = time.perf_counter()
        if (written := self.generate(prompts, reply)) != streams * reply:
            raise RuntimeError(f"the replies have {written} tokens, not {streams * reply}")
        return time.perf_counter() - start

    def prefill(self, streams: int, prompt: int, skewed: bool = False) -> float:
        return streams * prompt / min(self.seconds(streams, prompt, 1, skewed) for _ in range(2))

    def decode(self, streams: int, prompt: int, repeats: int = 1) -> float:
        """128 steps with every stream running: the time for replies of 192 tokens less the time for replies of 64."""
        self.seconds(streams, prompt, 20)  # Each size of batch is captured or compiled when it first comes.
        long, short = (min(self.seconds(streams, prompt, reply) for _ in range(repeats)) for reply in (192, 64))
        return streams * 128 / (long - short)


WORKLOADS: dict[str, tuple[str, Callable[[Timer], float]]] = {
    "one": ("One stream", lambda timer: timer.decode(1, 32, repeats=2)),
    "prefill": ("Prefill", lambda timer: timer.prefill(64, 1024)),
    "skewed": ("Prefill, skewed routing", lambda timer: timer.prefill(64, 1024, skewed=True)),
    "32": ("32 streams", lambda timer: timer.decode(32, 1024)),
    "128": ("128 streams", lambda timer: timer.decode(128, 1024)),
    "prefill-30k": ("Prefill, 30k", lambda timer: timer.prefill(1, 30000)),
    "one-at-30k": ("One stream at 30k", lambda timer: timer.decode(1, 30000)),
    "saturated": ("384 requests, 1,000 in and out", lambda timer: 384 * 1000 / timer.seconds(384, 1000, 1000)),
}


@dataclass
class Model:
    title: str
    config: str
    workloads: str
    changes: dict[str, Any] = field(default_factory=dict)  # To the config.
    options: dict[str, str] = field(default_factory=dict)  # For both engines.
    vllm_options: dict[str, str] = field(default_factory=dict)


LLAMA = "meta-llama--Meta-Llama-3.1-8B"
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm", "zero_point": True}
MODELS = {
    "gpt-oss": Model(
        "gpt-oss-20b, MXFP4", "openai--gpt-oss-20b", "one prefill skewed 32 128", {"torch_dtype": "bfloat16"}
    ),
    "qwen3-fp8": Model("Qwen3-30B-A3B, block FP8", "Qwen--Qwen3-30B-A3B-FP8", "one prefill skewed 128"),
    "qwen3": Model("Qwen3-30B-A3B, BF16", "Qwen--Qwen3-30B-A3B", "one prefill"),
    "next": Model(
        "Qwen3-Next, 12 layers",
        "Qwen--Qwen3-Next-80B-A3B-Instruct",
        "prefill prefill-30k 128",
        {"num_hidden_layers": 12},
        vllm_options={"gdn_prefill_backend": "triton"},
    ),
    "v2-lite": Model("DeepSeek-V2-Lite", "deepseek-ai--DeepSeek-V2-Lite", "prefill prefill-30k one-at-30k"),
    "llama": Model("Llama-3.1-8B, BF16", LLAMA, "prefill-30k one-at-30k"),
    "llama-fp8": Model(
        "Llama-3.1-8B, FP8 weights and cache",
        LLAMA,
        "one prefill saturated",
        options={"quantization": "fp8", "kv_cache_dtype": "fp8"},
    ),
    "llama-awq": Model(
        "Llama-3.1-8B, AWQ", LLAMA, "one prefill", {"quantization_config": AWQ, "torch_dtype": "float16"}
    ),
}


def write_config(model: Model, configs: Path, folder: Path) -> None:
    config = json.loads((configs / f"{model.config}.json").read_text(encoding="utf-8-sig")) | model.changes
    config.pop("auto_map", None)
    if "layer_types" in config:
        del config["layer_types"][config["num_hidden_layers"] :]
    (folder / "config.json").write_text(json.dumps(config))


@contextmanager
def quire_engine(model: Model, folder: str, quire: Path) -> Iterator[Generate]:
    flags = ["--device=cuda", "--load-format=dummy", "--skip-tokenizer-init", "--no-enable-prefix-caching"]
    flags += [f"--max-model-len={CONTEXT}", f"--gpu-memory-utilization={MEMORY_SHARE}"]
    flags += [f"--{name.replace('_', '-')}={value}" for name, value in model.options.items()]
    with serve(folder, *flags, quire=quire) as address:

        def generate(prompts: list[list[int]], reply: int) -> int:
            body = json.dumps({"prompt": prompts, "max_tokens": reply, "ignore_eos": True, "temperature": 1}).encode()
            request = urllib.request.Request(f"{address}/v1/completions", body, {"Content-Type": "application/json"})
            with urllib.request.urlopen(request) as response:
                return int(json.load(response)["usage"]["completion_tokens"])

        yield generate


def measure(generate: Generate, workloads: Sequence[str]) -> Iterator[float]:
    timer = Timer(generate)
    timer.seconds(1, 32, 1)
    return (WORKLOADS[name][1](timer) for name in workloads)


def measure_vllm(model: Model, folder: str, workloads: Sequence[str]) -> dict[str, float]:
    """Runs in a process of its own, whose end frees the card."""
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Its log stays out of the table.
    # Left alone, its random weights send every token to the same experts.
    os.environ["VLLM_MOE_ROUTING_SIMULATION_STRATEGY"] = "uniform_random"
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", HF_HUB_OFFLINE="1")
    vllm = importlib.import_module("vllm")
    engine = vllm.LLM(
        folder,
        load_format="dummy",
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        max_model_len=CONTEXT,
        gpu_memory_utilization=MEMORY_SHARE,
        max_num_seqs=384 if "saturated" in workloads else 128,
        **model.options,
        **model.vllm_options,
    )

    def generate(prompts: list[list[int]], reply: int) -> int:
        sampling = vllm.SamplingParams(max_tokens=reply, ignore_eos=True, temperature=1, detokenize=False)
        results = engine.generate([{"prompt_token_ids": tokens} for tokens in prompts], sampling, use_tqdm=False)
        return sum(len(result.outputs[0].token_ids) for result in results)

    return dict(zip(workloads, measure(generate, workloads), strict=True))


def rows_of(word: str) -> tuple[Model, list[str]]:
    name, _, listed = word.partition(":")
    if name not in MODELS:
        raise argparse.ArgumentTypeError(f"no model is called {name!r}; choose from {', '.join(MODELS)}")
    workloads = listed.split(",") if listed else MODELS[name].workloads.split()
    if unknown := [workload for workload in workloads if workload not in WORKLOADS]:
        raise argparse.ArgumentTypeError(f"no workload is called {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    return MODELS[name], workloads


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", type=Path)
    parser.add_argument(
        "rows",
        type=rows_of,
        nargs="*",
        metavar="MODEL[:WORKLOAD,...]",
        help=f"models: {', '.join(MODELS)}; workloads: {', '.join(WORKLOADS)}",
    )
    parser.add_argument("--quire", type=Path, default=ROOT / "build/quire")
    parser.add_argument("--no-vllm", action="store_true", help="leave vLLM out even if it is installed")
    args = parser.parse_args(argv)
    has_vllm = not args.no_vllm and importlib.util.find_spec("vllm") is not None

    print("| Model | Workload | Quire, tok/s | vLLM, tok/s |\n|---|---|---|---|", flush=True)
    for model, workloads in args.rows or map(rows_of, MODELS):
        with tempfile.TemporaryDirectory() as folder:
            write_config(model, args.configs, Path(folder))
            theirs: dict[str, float] = {}
            if has_vllm:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    shared = [name for name in workloads if name != "skewed"]  # Its routing ignores the tokens.
                    theirs = pool.submit(measure_vllm, model, folder, shared).result()
            with quire_engine(model, folder, args.quire.resolve()) as generate:
                for name, ours in zip(workloads, measure(generate, workloads), strict=True):
                    peer = f"{theirs[name]:,.0f}" if name in theirs else ""
                    print(f"| {model.title} | {WORKLOADS[name][0]} | {ours:,.0f} | {peer} |", flush=True)


if __name__ == "__main__":
    main()
