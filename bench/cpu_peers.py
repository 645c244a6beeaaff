#!/usr/bin/env python3
"""Print the CPU table of docs/performance.md: Quire beside llama.cpp and ik_llama.cpp.

    bench/cpu_peers.py --llama-cpp LLAMA/bin --ik-llama-cpp IK/bin llama-1b-{Q4_K_M,Q8_0,BF16}.gguf

Each peer's folder holds its native `llama-bench` and `llama-batched-bench`. The engines take turns, and a figure is the
median of the rounds. Files whose name has Q4_K_M also decode 16 streams. The machine must be otherwise idle.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

PROMPT_TOKENS = 512
DECODE_TOKENS = 32
STREAMS = 16
PREFILL, DECODE, BATCH = f"prefill of {PROMPT_TOKENS}", "decode", f"decode, {STREAMS} streams"
READY, RESIDENT = "ready", "resident"

Figures = dict[str, float]


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory() as folder:  # ik_llama.cpp leaves a log where it runs.
        result = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result


@dataclass(frozen=True)
class Quire:
    program: Path
    flags: Sequence[str]
    name: str = "Quire"

    def measure(self, model: Path, threads: int, batched: bool) -> Figures:
        lengths = ["--input-len", PROMPT_TOKENS, "--output-len", DECODE_TOKENS]
        streams = ["--streams", 1, STREAMS] if batched else []
        flags = ["--device", "cpu", "--threads", threads, "--repeats", 1, "--json", *lengths, *streams, *self.flags]
        report = json.loads(run(self.program, "bench", model, *flags).stdout)
        rates = (result["tokens_per_second"] for result in report["results"])
        figures = dict(zip((PREFILL, DECODE, BATCH), rates, strict=False))
        return figures | {READY: report["load_seconds"], RESIDENT: report["peak_resident_bytes"]}


@dataclass(frozen=True)
class Peer:
    name: str
    folder: Path
    bench_flags: Sequence[str]
    batched_flags: Sequence[str]

    def measure(self, model: Path, threads: int, batched: bool) -> Figures:
        common = ["-m", model, "-t", threads]
        # The short prompt warms the weights up, as in `quire bench`.
        tests = ["-p", f"16,{PROMPT_TOKENS}", "-n", DECODE_TOKENS, "-r", 1, "-o", "json"]
        report = run(self.folder / "llama-bench", *common, *tests, *self.bench_flags).stdout
        rates = {(test["n_prompt"], test["n_gen"]): test["avg_ts"] for test in json.loads(report)}
        figures = {PREFILL: rates[PROMPT_TOKENS, 0], DECODE: rates[0, DECODE_TOKENS]}
        if batched:
            tests = ["-tb", threads, "-c", 1024, "-npp", 1, "-ntg", DECODE_TOKENS, "-npl", STREAMS]
            result = run(self.folder / "llama-batched-bench", *common, *tests, *self.batched_flags)
            table = result.stdout + result.stderr  # Each peer prints it to one of these.
            rows = [[cell.strip() for cell in line.split("|")] for line in table.splitlines() if line.startswith("|")]
            figures[BATCH] = float(rows[-1][rows[0].index("S_TG t/s")])
        return figures


def medians_of(engines: Sequence[Quire | Peer], model: Path, threads: int, rounds: int) -> list[Figures]:
    with model.open("rb") as file:
        while file.read(1 << 24):  # Into the page cache.
            pass
    runs: list[list[Figures]] = [[] for _ in engines]
    for _ in range(rounds):
        for engine, earlier in zip(engines, runs, strict=True):
            earlier.append(engine.measure(model, threads, "Q4_K_M" in model.name))
            figures = ", ".join(f"{key} {value:.2f}" for key, value in earlier[-1].items())
            print(f"{model.stem}, {engine.name}: {figures}", file=sys.stderr)
    medians = [{key: statistics.median(one[key] for one in own) for key in own[0]} for own in runs]
    medians[0][RESIDENT] = max(one[RESIDENT] for one in runs[0])
    return medians


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def absolute(path: str) -> Path:
    return Path(path).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=absolute, metavar="GGUF")
    parser.add_argument("--llama-cpp", required=True, type=absolute, metavar="FOLDER")
    parser.add_argument("--ik-llama-cpp", required=True, type=absolute, metavar="FOLDER")
    parser.add_argument("--quire", type=absolute, default=Path(__file__).resolve().parents[1] / "build/quire")
    parser.add_argument("--cpu-tier", help="force one of Quire's tiers")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    engines: list[Quire | Peer] = [
        Quire(args.quire, ["--cpu-tier", args.cpu_tier] if args.cpu_tier else []),
        Peer("llama.cpp", args.llama_cpp, ["-fa", "1", "--no-warmup"], ["-fa", "1"]),
        Peer("ik_llama.cpp", args.ik_llama_cpp, ["-rtr", "1"], ["-rtr"]),
    ]

    speeds, loads = [], []
    for model in args.models:
        ours, *peers = medians_of(engines, model, args.threads, args.rounds)
        for test in peers[0]:
            ratio = ours[test] / max(peer[test] for peer in peers)
            speeds.append([f"{model.stem}, {test}", *(f"{own[test]:.1f}" for own in (ours, *peers)), f"{ratio:.2f}x"])
        sizes = (f"{size / 1e6:,.0f} MB" for size in (model.stat().st_size, ours[RESIDENT]))
        loads.append([model.stem, *sizes, f"{ours[READY]:.2f} s"])
    print_table(["Tokens a second", *(engine.name for engine in engines), "Over the faster peer"], speeds)
    print()
    print_table(["File", "Size", "Peak resident memory, with the KV cache", "Ready in"], loads)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
