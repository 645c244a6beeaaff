#!/usr/bin/env python3
"""Print the table of model families in docs/performance.md, measured with dummy BF16 weights.

    bench/gpu_families.py Qwen3-30B-A3B/ Qwen3.5-27B/ DeepSeek-V2-Lite/

Each argument is a folder that holds a model's published config.json. The limit of one stream is the card's bandwidth
over the bytes of weights that a token reads: all but the embedding table and the experts that it does not choose.
"""

import argparse
import json
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpu_table import query_card

WEIGHT_BYTES = 2
PROMPTS = 32
PROMPT_TOKENS = 1024


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def expert_count(config: dict[str, Any]) -> int:
    return int(config.get("num_experts") or config.get("n_routed_experts") or 0)


def numbers_of_one_expert(config: dict[str, Any]) -> int:
    """Over all the layers."""
    if config.get("model_type") == "nemotron_h":  # Its experts have no gates, and may work in a latent space.
        layers = sum(
            kind in ("E", "moe") for kind in config.get("layers_block_type") or config["hybrid_override_pattern"]
        )
        width = 2 * (config.get("moe_latent_size") or config["hidden_size"])
    else:
        layers = config["num_hidden_layers"] - config.get("first_k_dense_replace", 0)
        width = 3 * config["hidden_size"]
    return int(layers * width * config["moe_intermediate_size"])


def unread_bytes(config: dict[str, Any]) -> int:
    hidden: int = config["hidden_size"]
    numbers: int = 0 if config.get("tie_word_embeddings") else config["vocab_size"] * hidden
    if experts := expert_count(config):
        numbers += (experts - config["num_experts_per_tok"]) * numbers_of_one_expert(config)
    return numbers * WEIGHT_BYTES


def expert_spread(probe: Path, folder: Path) -> str:
    """The idlest and the busiest expert of any layer, over one step of prefill, as multiples of the mean."""
    layers = [[int(load) for load in line.split()] for line in output_of(probe, folder).splitlines()]
    shares = [load / statistics.mean(layer) for layer in layers for load in layer]
    return f"{min(shares):.2f} to {max(shares):.2f}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--bandwidth", type=float, default=3123, help="what the card reads, in GB/s (an H100's 3123)")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each test; the median is given (3)")
    parser.add_argument(
        "--spread", action="store_true", help="also load each mixture again to count its experts' tokens"
    )
    args = parser.parse_args(argv)

    print(f"| {query_card('name')} | One stream | Limit | Share | Prefill | Experts' load over the mean |")
    print("|---|---|---|---|---|---|")
    for folder in args.folders:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
        config |= config.get("text_config", {})
        flags = ["--device", "cuda", "--load-format", "dummy", "--dtype", "bfloat16", "--max-model-len", 4096]
        workload = ["--num-prompts", PROMPTS, "--input-len", PROMPT_TOKENS, "--depth", 32, "--output-len", 128]
        report = json.loads(
            output_of(args.build / "quire", "bench", folder, *flags, *workload, "--repeats", args.repeats, "--json")
        )
        rates = {result["test"]: result["tokens_per_second"] for result in report["results"]}
        limit = args.bandwidth * 1e9 / (report["weight_bytes"] - unread_bytes(config))
        has_spread = args.spread and expert_count(config) > 0
        spread = expert_spread(args.build / "expert_load_probe", folder) if has_spread else ""
        print(
            f"| {folder.name} | {rates['decode']:,.1f} tok/s | {limit:,.1f} tok/s | {rates['decode'] / limit:.1%} "
            f"| {rates['prefill']:,.0f} tok/s | {spread} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
