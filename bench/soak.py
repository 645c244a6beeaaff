#!/usr/bin/env python3
"""Soak a server with mixed requests on loopback, and fail unless nothing goes wrong.

    bench/soak.py --requests 100000

A pool of distinct requests is first sent one at a time to a server with no prefix cache, speculation or offloading.
Then many clients draw from the pool against a server that has them all, with too few pages and too few adapter slots.
A tenth of the requests are bad, a tenth have a client that soon hangs up, and one adapter keeps being replaced.
"""

import argparse
import asyncio
import json
import random
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import aiohttp
from gpu_table import Server, serve
from random_weights import LlamaShape, write_adapter, write_chat_model
from soak_requests import CONTEXT, Request, essence, make_pool

SHAPE = LlamaShape(layers=2, hidden=64, inner=128, keys=32)
HEAD_SIZE = 32
CACHED_TOKENS = 768
ADAPTER_RANKS = {"first": 16, "second": 4, "third": 8}
REPLACED = "replaced"  # Takes the content of each of these in turn.
REPLACEMENTS = ["old", "new"]
MODELS = ["base"] * 4 + [*ADAPTER_RANKS, REPLACED]
HANG_UPS = 0.1
PATIENCE = 300  # Seconds after which a reply is lost.
MEMORY_GROWTH = 0.05

# Each must have happened, or the soak has not tested what it says.
EXERCISED = {
    "preemptions": "num_preemptions_total",
    "tokens from the prefix cache": "prefix_cache_hits_total",
    "tokens from offloaded pages": "external_prefix_cache_hits_total",
    "drafts": "spec_decode_num_draft_tokens_total",
    "accepted drafts": "spec_decode_num_accepted_tokens_total",
    "adapters swapped in": "lora_loads_total",
}
HELD = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]


class Client:
    def __init__(self, server: Server, session: aiohttp.ClientSession, folder: Path) -> None:
        self.server = server
        self.session = session
        self.folder = folder

    async def post(self, path: str, body: bytes) -> tuple[int, bytes]:
        async with self.session.post(path, data=body) as response:
            return response.status, await response.read()

    async def replace_adapter(self, content: str) -> None:
        body = {"lora_name": REPLACED, "lora_path": str(self.folder / content), "load_inplace": True}
        status, reply = await self.post("/v1/load_lora_adapter", json.dumps(body).encode())
        if status != 200:
            raise RuntimeError(f"the server refused an adapter: {reply!r}")

    async def metrics(self) -> dict[str, float]:
        async with self.session.get("/metrics") as response:
            samples = re.findall(r"^vllm:(\w+)\{(.*)\} (\S+)$", await response.text(), re.MULTILINE)
        return {"aborted" if '"abort"' in labels else name: float(value) for name, labels, value in samples}

    async def settle(self) -> dict[str, float]:
        """The metrics, once the server has noticed the last hang-ups."""
        deadline = time.monotonic() + 30
        found = await self.metrics()
        while any(found[name] for name in HELD) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
            found = await self.metrics()
        return found

    def resident_bytes(self) -> int:
        status = Path(f"/proc/{self.server.process.pid}/status").read_text()
        return 1024 * int(status.split("VmRSS:")[1].split()[0])


def connect(server: Server) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        f"http://127.0.0.1:{server.port}",
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Content-Type": "application/json"},
        timeout=aiohttp.ClientTimeout(total=None),
    )


async def record_alone(server: Server, folder: Path, pool: Sequence[Request]) -> None:
    async with connect(server) as session:
        client = Client(server, session, folder)
        for content in REPLACEMENTS:
            await client.replace_adapter(content)
            for request in pool:
                if request.replies and REPLACED.encode() not in request.body:
                    continue
                status, reply = await client.post(request.path, request.body)
                if status != request.status or (status == 200 and b'{"error":' in reply):
                    raise RuntimeError(f"alone, {request.body!r} gave {status} {reply!r}")
                request.replies.append(essence(request.path, status, reply))


class Soak:
    def __init__(self, client: Client, pool: Sequence[Request], seed: int) -> None:
        self.client = client
        self.pool = pool
        self.draw = random.Random(seed)
        self.sent = 0
        self.outcomes: Counter[str] = Counter()
        self.faults: list[str] = []

    async def send(self, request: Request, patience: float) -> str:
        try:
            status, content = await asyncio.wait_for(self.client.post(request.path, request.body), patience)
        except TimeoutError:
            if patience < PATIENCE:
                return "hung up"
            self.faults.append(f"no reply to {request.body!r}")
            return "lost"
        except aiohttp.ClientError as error:
            self.faults.append(f"{error!r} on {request.body!r}")
            return "lost"
        if (reply := essence(request.path, status, content)) not in request.replies:
            self.faults.append(f"{request.body!r} gave\n  {reply}\nand alone\n  {request.replies[0]}")
            return "different"
        return "the same as alone" if status == 200 else "refused as alone"

    async def keep_sending(self, total: int) -> None:
        usual_seconds = 0.05
        while self.sent < total and len(self.faults) < 10:
            self.sent += 1
            if self.sent % 100 == 0:
                await self.client.replace_adapter(self.draw.choice(REPLACEMENTS))
            hangs_up = self.draw.random() < HANG_UPS
            started = time.monotonic()
            patience = usual_seconds * self.draw.random() if hangs_up else PATIENCE
            self.outcomes[await self.send(self.draw.choice(self.pool), patience)] += 1
            if not hangs_up:
                usual_seconds += (time.monotonic() - started - usual_seconds) / 4

    async def run_until(self, total: int, clients: int) -> dict[str, float]:
        await asyncio.gather(*(self.keep_sending(total) for _ in range(clients)))
        if self.faults:
            raise SystemExit("\n".join(self.faults))
        metrics = await self.client.settle()
        self.faults += [f"{name} is {metrics[name]} with no request open" for name in HELD if metrics[name]]
        return metrics


async def soak(server: Server, folder: Path, pool: Sequence[Request], args: argparse.Namespace) -> list[str]:
    """Prints the figures, and returns the faults."""
    async with connect(server) as session:
        client = Client(server, session, folder)
        await client.replace_adapter(REPLACEMENTS[0])
        run = Soak(client, pool, args.seed)
        started = time.monotonic()
        await run.run_until(min(args.warm_up, args.requests), args.clients)
        warm = client.resident_bytes()
        metrics = await run.run_until(args.requests, args.clients)
        final = client.resident_bytes()

    print(f"{run.sent:,} requests from {args.clients} clients in {time.monotonic() - started:.0f} s")
    for outcome in ("the same as alone", "refused as alone", "hung up", "different", "lost"):
        print(f"  {outcome}: {run.outcomes[outcome]:,}")
    counts = {what: metrics[name] for what, name in EXERCISED.items()}
    counts["rejected drafts"] = counts["drafts"] - counts["accepted drafts"]
    counts["choices cut short by a hang-up"] = metrics["aborted"]
    for what, count in counts.items():
        print(f"{what}: {count:,.0f}")
    run.faults += [f"there were no {what}" for what, count in counts.items() if count == 0]
    print(f"share of the pages held at the end: {metrics['kv_cache_usage_perc']:g}")
    if args.warm_up < args.requests:
        growth = final / warm - 1
        print(f"resident memory: {warm / 1e6:.1f} MB after {args.warm_up:,}, then {final / 1e6:.1f} MB ({growth:+.1%})")
        if abs(growth) > MEMORY_GROWTH:
            run.faults.append(f"resident memory changed by more than {MEMORY_GROWTH:.0%}")
    return run.faults


def write_files(folder: Path) -> list[str]:
    """Returns the flags that both servers have."""
    write_chat_model(folder / "base", SHAPE, HEAD_SIZE, CONTEXT)
    for seed, (name, rank) in enumerate((ADAPTER_RANKS | dict.fromkeys(REPLACEMENTS, 2)).items(), 1):
        write_adapter(folder / name, SHAPE, rank, seed, 0.1)
    modules = [f"{name}={folder / name}" for name in ADAPTER_RANKS]
    flags = ["--served-model-name", "base", "--threads", "1", "--max-num-seqs", "64", "--disable-log-stats"]
    return [*flags, "--enable-lora", "--allow-runtime-lora-updating", "--lora-modules", *modules]


def strain_flags(folder: Path) -> list[str]:
    cache_bytes = CACHED_TOKENS * SHAPE.layers * 2 * SHAPE.keys * 2
    speculation = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "adaptive": False}
    flags = {
        "--kv-cache-memory-bytes": cache_bytes,
        "--max-num-batched-tokens": 96,
        "--max-loras": len(ADAPTER_RANKS),
        "--speculative-config": json.dumps(speculation),
        "--kv-offloading-size": 20 * cache_bytes / 2**30,
        "--kv-offloading-dir": folder / "pages",
        "--kv-offloading-dir-size": 48 * cache_bytes / 2**30,
    }
    return [str(word) for flag in flags.items() for word in flag]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quire", type=Path, default=Path(__file__).resolve().parents[1] / "build/quire")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--requests", type=int, default=100_000, help="(100,000)")
    parser.add_argument("--warm-up", type=int, default=10_000, help="requests before memory is first read (10,000)")
    parser.add_argument("--distinct", type=int, default=600, help="requests in the pool (600)")
    parser.add_argument("--clients", type=int, default=48, help="(48)")
    parser.add_argument("--seed", type=int, default=0, help="of the order of requests and hang-ups (0)")
    args = parser.parse_args(argv)

    pool = make_pool(args.distinct, MODELS)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        flags = [*write_files(folder), "--device", args.device]
        plain = ["--no-enable-prefix-caching", "--kv-cache-memory-bytes", "16M"]
        with serve(args.quire, folder / "base", *flags, *plain) as server:
            asyncio.run(record_alone(server, folder, pool))
        with serve(args.quire, folder / "base", *flags, *strain_flags(folder)) as server:
            faults = asyncio.run(soak(server, folder, pool, args))
    if server.process.returncode != 0:
        faults.append(f"the server ended with status {server.process.returncode}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
