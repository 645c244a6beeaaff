#!/usr/bin/env python3
"""Time the first token of a prompt whose prefix is computed, and of one whose prefix is restored.

    bench/kv_restore.py folder llama-1b-Q4_K_M.gguf
    bench/kv_restore.py host llama-8b-BF16.gguf --prompts 12 --kv-cache-memory-bytes 2G

`folder` restarts the server in between, and drops the entries from the system's page cache. `host` needs a KV cache
that is smaller than the prompts together. Other flags go to `quire serve`. Figures are medians over the prompts.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from local_server import serve

PREFIX_TOKENS = 4096
QUESTION_TOKENS = 15


@dataclass(frozen=True)
class Reply:
    seconds: float
    cached_tokens: int
    logprobs: object


def ask(url: str, prompt: Sequence[int]) -> Reply:
    body = json.dumps({"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 20}).encode()
    request = urllib.request.Request(f"{url}/v1/completions", body, {"Content-Type": "application/json"})
    start = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        reply = json.load(response)
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return Reply(time.perf_counter() - start, cached, reply["choices"][0]["logprobs"])


def ask_all(url: str, prompts: Sequence[Sequence[int]]) -> list[Reply]:
    ask(url, [1] * QUESTION_TOKENS)
    return [ask(url, prompt) for prompt in prompts]


def drop_from_page_cache(folder: Path) -> None:
    for path in folder.rglob("*.qkv"):
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def report(name: str, replies: Sequence[Reply], computed: Sequence[Reply], cached_tokens: int) -> None:
    if [reply.logprobs for reply in replies] != [reply.logprobs for reply in computed]:
        sys.exit(f"{name}: the logprobs differ")
    if {reply.cached_tokens for reply in replies} != {cached_tokens}:
        sys.exit(f"{name}: {[reply.cached_tokens for reply in replies]} tokens were cached, not {cached_tokens}")
    seconds, baseline = (statistics.median(reply.seconds for reply in run) for run in [replies, computed])
    print(f"| {name} | {seconds * 1000:,.1f} ms | {baseline / seconds:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tier", choices=["folder", "host"])
    parser.add_argument("model")
    parser.add_argument("--prompts", type=int, default=1)
    parser.add_argument("--host-gib", default="8")
    arguments, flags = parser.parse_known_args()
    flags += ["--max-model-len", "4200", "--enable-prompt-tokens-details"]
    size = PREFIX_TOKENS + QUESTION_TOKENS
    prompts = [random.Random(seed).choices(range(1, 256), k=size) for seed in range(arguments.prompts)]

    if arguments.tier == "host":
        with serve(arguments.model, *flags) as url:
            computed = ask_all(url, prompts)
        report("computed", computed, computed, 0)
        with serve(arguments.model, *flags, "--kv-offloading-size", arguments.host_gib) as url:
            report("computed while evicting to the host", ask_all(url, prompts), computed, 0)
            report("restored from the host", ask_all(url, prompts), computed, PREFIX_TOKENS)
        return
    with tempfile.TemporaryDirectory() as folder:
        flags += ["--kv-offloading-dir", folder]
        with serve(arguments.model, *flags) as url:
            computed = ask_all(url, prompts)
        report("computed while storing", computed, computed, 0)
        drop_from_page_cache(Path(folder))
        with serve(arguments.model, *flags) as url:
            report("restored from the folder", ask_all(url, prompts), computed, PREFIX_TOKENS)


if __name__ == "__main__":
    main()
