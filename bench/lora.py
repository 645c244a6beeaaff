#!/usr/bin/env python3
"""Print what adapters cost on a GPU, for docs/lora.md, measured through HTTP as gpu_table.py measures.

    bench/lora.py llama-8b-BF16.gguf

The model has Llama-3.1-8B's shape. Eight random adapters of rank 16 cover all seven projections of every layer, and
requests name each in turn. The base is a server without --enable-lora.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from gpu_table import Server, query_card, serve
from random_weights import LlamaShape, write_adapter

SHAPE = LlamaShape(layers=32, hidden=4096, inner=14336, keys=1024)
ADAPTERS = 8
RANK = 16


def measure(server: Server, repeats: int) -> dict[str, float]:
    server.run(ADAPTERS, 32, 2)  # Fills the slots.
    workloads: dict[str, Callable[[], float]] = {
        "32 streams": lambda: server.decode(32),
        "One stream": server.one_stream,
        "Prefill": lambda: 16 * 1024 / server.seconds_for(16, 1024, 1),
    }
    return {name: statistics.median(run() for _ in range(repeats)) for name, run in workloads.items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--quire", type=Path, default=Path(__file__).resolve().parents[1] / "build/quire")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each workload; the median is given (3)")
    args = parser.parse_args(argv)

    with serve(args.quire, args.model) as server:
        base = measure(server, args.repeats)
    with tempfile.TemporaryDirectory() as scratch:
        folders = [write_adapter(Path(scratch, f"tuned{seed}"), SHAPE, RANK, seed, 0.01) for seed in range(ADAPTERS)]
        modules = [f"{folder.name}={folder}" for folder in folders]
        flags = ["--enable-lora", "--max-loras", str(ADAPTERS), "--lora-modules", *modules]
        with serve(args.quire, args.model, *flags) as server:
            server.models = [folder.name for folder in folders]
            adapted = measure(server, args.repeats)

    print(f"| {query_card('name')} | Base, tok/s | With adapters, tok/s | Share |\n|---|---|---|---|")
    for name, rate in base.items():
        print(f"| {name} | {rate:,.0f} | {adapted[name]:,.0f} | {adapted[name] / rate:.0%} |")


if __name__ == "__main__":
    main()
