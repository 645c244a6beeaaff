#!/usr/bin/env python3
"""Print the throughput figures of docs/python.md: one batch through `LLM.generate`, and through a C program.

    .venv/bin/python bench/python_batch.py [MODEL] [--device cuda] [--prompts N] [--tokens N]

They take turns on the same requests, with prefix caching off, and each is given its median round.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def compare(arguments: argparse.Namespace, driver: Path) -> None:
    from quire import LLM, SamplingParams, set_log_level

    words = (ROOT / "LICENSE").read_text().split()
    starts = random.Random(0).sample(range(len(words) - 8), arguments.prompts)
    prompts = [" ".join(words[start : start + 8]) for start in starts]
    fields = {"max_tokens": arguments.tokens, "ignore_eos": True, "seed": 1, "temperature": 1, "top_p": 1, "top_k": 0}
    lines = "".join(json.dumps(fields | {"prompt": prompt}) + "\n" for prompt in prompts) + "\n"
    settings = {"device": arguments.device, "max_model_len": 1024, "kv_cache_memory_bytes": arguments.cache}
    flags = [f"--{name}={value}" for name, value in settings.items()]

    set_log_level("warning")
    llm = LLM(arguments.model, enable_prefix_caching=False, **settings)
    command = [str(driver), arguments.model, "--no-enable-prefix-caching", *flags]
    seconds: dict[str, list[float]] = {"C": [], "Python": []}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as native:
        assert native.stdin is not None and native.stdout is not None
        for _ in range(1 + arguments.rounds):
            print(lines, end="", file=native.stdin, flush=True)
            seconds["C"].append(float(native.stdout.readline()))
            start = time.perf_counter()
            llm.generate(prompts, SamplingParams(**fields))
            seconds["Python"].append(time.perf_counter() - start)

    rates = {}
    for name, (_warm_up, *rounds) in seconds.items():
        each = [arguments.prompts * arguments.tokens / elapsed for elapsed in rounds]
        rates[name] = statistics.median(each)
        print(f"{name}: {rates[name]:,.0f} tok/s (from {min(each):,.0f} to {max(each):,.0f})")
    print(f"Python / C: {rates['Python'] / rates['C']:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--prompts", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cache", default="512M", help="The KV cache of each of the two")
    parser.add_argument("--site", type=Path, help="A folder that holds the package (that of build/)")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        site, driver = arguments.site or Path(scratch), Path(scratch, "native_batch")
        if arguments.site is None:
            install = ["cmake", "--install", f"{ROOT}/build", "--component", "python", "--prefix", scratch]
            subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
        library = site.resolve() / "quire/lib/libquire.so.1"
        linking = [library, f"-Wl,-rpath,{library.parent}", "-o", driver]
        subprocess.run(["cc", "-O2", f"-I{ROOT}/include", ROOT / "bench/native_batch.c", *linking], check=True)
        sys.path.insert(0, str(site))
        compare(arguments, driver)


if __name__ == "__main__":
    main()
