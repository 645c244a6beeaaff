#!/usr/bin/env python3
"""Print the GPU table of docs/performance.md, measured through HTTP.

    bench/gpu_table.py llama-8b-BF16.gguf llama-8b-Q8_0.gguf llama-8b-Q4_K_M.gguf

Every prompt is a different run of random token ids, and the script fails if one hits the prefix cache. Sampling is the
server's default: temperature 1 unless the file says otherwise. The card must be otherwise idle.
"""

import argparse
import asyncio
import contextlib
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

PROMPT_IDS = range(1000, 30000)
UNITS = {"MiB": 2**20, "GiB": 2**30}

# When each event of a stream arrived, with the number of tokens so far.
Arrivals = list[tuple[float, int]]


def query_card(field: str) -> str:
    command = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).strip()


def used_memory() -> int:
    return int(query_card("memory.used")) * UNITS["MiB"]


def request_of(model: str | None, prompt_tokens: int, output_tokens: int) -> bytes:
    body = json.dumps(
        {
            "model": model,
            "prompt": random.choices(PROMPT_IDS, k=prompt_tokens),
            "max_tokens": output_tokens,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        }
    )
    head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def stream(port: int, request: bytes, output_tokens: int) -> Arrivals:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    if head.split()[1] != b"200":
        raise RuntimeError(f"the server refused a request: {head + await reader.read(2000)!r}")
    arrivals: Arrivals = []
    pending = b""
    while size := int(await reader.readline(), 16):
        *events, pending = (pending + (await reader.readexactly(size + 2))[:-2]).split(b"\n\n")
        for event in events:
            if not event.startswith(b"data: {"):
                continue
            reply = json.loads(event.removeprefix(b"data: "))
            if "error" in reply or reply["usage"]["prompt_tokens_details"]["cached_tokens"] != 0:
                raise RuntimeError(f"a request failed or hit the prefix cache: {reply}")
            if reply["choices"]:
                arrivals.append((time.perf_counter(), reply["usage"]["completion_tokens"]))
    writer.close()
    if arrivals[-1][1] != output_tokens:
        raise RuntimeError(f"a reply has {arrivals[-1][1]} tokens, not {output_tokens}")
    return arrivals


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    started: float
    planned_bytes: int  # The weights and the KV cache.
    models: Sequence[str | None] = (None,)  # Requests name each in turn.

    def run(self, streams: int, prompt_tokens: int, output_tokens: int) -> tuple[float, list[Arrivals]]:
        """Sends the requests at once. Returns when it did so, and what came back."""
        requests = [request_of(self.models[i % len(self.models)], prompt_tokens, output_tokens) for i in range(streams)]

        async def gather() -> list[Arrivals]:
            return await asyncio.gather(*(stream(self.port, request, output_tokens) for request in requests))

        return time.perf_counter(), asyncio.run(gather())

    def seconds_for(self, streams: int, prompt_tokens: int, output_tokens: int) -> float:
        start, replies = self.run(streams, prompt_tokens, output_tokens)
        return max(arrivals[-1][0] for arrivals in replies) - start

    def one_stream(self) -> float:
        return self.decode(1, prompt_tokens=32)

    def prefill(self) -> float:
        return 128 * 1024 / self.seconds_for(128, 1024, 1)

    def decode(self, streams: int, prompt_tokens: int = 1024) -> float:
        """Counts from the moment when the last prompt is done, so that no prefill is in it."""
        _, replies = self.run(streams, prompt_tokens, 129)
        start = max(arrivals[0][0] for arrivals in replies)
        tokens = sum(arrivals[-1][1] - max(count for at, count in arrivals if at <= start) for arrivals in replies)
        return tokens / (max(arrivals[-1][0] for arrivals in replies) - start)

    def saturated(self, streams: int) -> float:
        """Output tokens over the whole time, prefill included."""
        return streams * 1000 / self.seconds_for(streams, 1000, 1000)


@contextlib.contextmanager
def serve(quire: Path, model: Path, *flags: str) -> Iterator[Server]:
    command = [str(quire), "serve", str(model), "--device", "cuda", "--port", "0", "--enable-prompt-tokens-details"]
    with tempfile.NamedTemporaryFile() as log_file:
        started = time.perf_counter()
        process = subprocess.Popen([*command, *flags], stderr=log_file)
        try:
            while not (address := re.search(r" serving .* at \S+:(\d+)\n", log := Path(log_file.name).read_text())):
                if process.poll() is not None:
                    raise RuntimeError("the server ended before it served")
                time.sleep(0.005)
            sizes = re.findall(r"(?:weights|KV cache) ([\d.]+) ([MG]iB)", log)[:2]
            yield Server(
                process, int(address[1]), started, round(sum(float(size) * UNITS[unit] for size, unit in sizes))
            )
        finally:
            process.terminate()
            if process.wait() != 0:
                print(Path(log_file.name).read_text(), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("bf16", "q8_0", "q4_k_m"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--quire", type=Path, default=Path(__file__).resolve().parents[1] / "build/quire")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each row but FP8's; the median is given (3)")
    parser.add_argument("--fp8-streams", type=int, default=384, help="requests that saturate the card (384)")
    args = parser.parse_args(argv)

    def row(name: str, figure: str) -> None:
        print(f"| {name} | {figure} |", flush=True)

    def rate(name: str, measure: Callable[[], float], repeats: int = args.repeats) -> None:
        row(name, f"{statistics.median(measure() for _ in range(repeats)):,.0f} tok/s")

    idle = used_memory()
    overheads: list[int] = []
    print(f"| Workload | {query_card('name')} |\n|---|---|")
    with serve(args.quire, args.bf16) as server:
        _, [[(first_token, _), *_]] = server.run(1, 32, 1)
        row("Start to first token, BF16", f"{first_token - server.started:.1f} s")
        rate("One stream, BF16", server.one_stream)
        rate("Prefill, BF16", server.prefill)
        rate("128 streams, BF16", lambda: server.decode(128))
        overheads.append(used_memory() - server.planned_bytes)
    with serve(args.quire, args.q8_0) as server:
        rate("One stream, Q8_0", server.one_stream)
    with serve(args.quire, args.q4_k_m) as server:
        rate("One stream, Q4_K_M", server.one_stream)
        rate("Prefill, Q4_K_M", server.prefill)
        rate("32 streams, Q4_K_M", lambda: server.decode(32))
        overheads.append(used_memory() - server.planned_bytes)
    with serve(args.quire, args.bf16, "--quantization", "fp8", "--kv-cache-dtype", "fp8") as server:
        rate("FP8 weights and cache, 1,000 in and 1,000 out", lambda: server.saturated(args.fp8_streams), repeats=1)
        overheads.append(used_memory() - server.planned_bytes)
    row("Device memory beyond weights and KV cache", f"{(max(overheads) - idle) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
