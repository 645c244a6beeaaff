#!/usr/bin/env python3
"""Time requests with an image on Quire and on other OpenAI servers, and what one costs a stream beside it.

    bench/images.py smolvlm-F16.gguf --images 2 --peer llama.cpp http://127.0.0.1:8080 -- --threads 2
    bench/qwen_vl_shape.py /tmp/shape && bench/images.py /tmp/shape --transformers --vllm -- --load-format dummy

Start the peers first, on the same model. Flags after "--" go to `quire serve`. Every image is new, so no cache helps,
and each reply is one token. Compare the prompts' tokens: an engine that resizes otherwise does other work.
"""

import argparse
import base64
import io
import itertools
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import requests
from local_server import ROOT, serve
from PIL import Image

QUESTION = "Describe the picture."
RANDOM = np.random.default_rng()


def new_picture(side: int) -> Image.Image:
    return Image.fromarray(RANDOM.integers(0, 256, (32, 32, 3), np.uint8)).resize((side, side))


def image_request(side: int) -> dict[str, Any]:
    file = io.BytesIO()
    new_picture(side).save(file, "JPEG")
    url = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 1}


def text_request(tokens: int) -> dict[str, Any]:
    return {"prompt": RANDOM.integers(100, 1000, tokens).tolist(), "max_tokens": 1}


class Server:
    def __init__(self, url: str) -> None:
        self.url = url
        self.model = requests.get(f"{url}/v1/models", timeout=60).json()["data"][0]["id"]

    def post(self, body: dict[str, Any]) -> requests.Response:
        route = "chat/completions" if "messages" in body else "completions"
        reply = requests.post(f"{self.url}/v1/{route}", json=body | {"model": self.model}, timeout=3600, stream=True)
        if not reply.ok:
            sys.exit(f"{self.url} answered {reply.status_code}: {reply.text}")
        return reply

    def prompt_tokens(self, body: dict[str, Any]) -> int:
        return int(self.post(body).json()["usage"]["prompt_tokens"])

    def seconds(self, bodies: list[dict[str, Any]]) -> float:
        with ThreadPoolExecutor(len(bodies)) as pool:
            return seconds_of(lambda: list(pool.map(self.prompt_tokens, bodies)))

    def gaps_beside(self, bodies: list[dict[str, Any]]) -> list[float]:
        """The seconds between a stream's tokens while these requests run, one after another."""
        endless = {"prompt": "Count:", "max_tokens": 4000, "ignore_eos": True, "stream": True}
        with self.post(endless) as stream:
            events = filter(None, stream.iter_lines(chunk_size=None))
            next(events)
            other = threading.Thread(target=lambda: list(map(self.prompt_tokens, bodies)))
            other.start()
            times = [time.perf_counter()]
            times += (time.perf_counter() for _ in itertools.takewhile(lambda _: other.is_alive(), events))
            other.join()
        return [later - earlier for earlier, later in itertools.pairwise([*times, time.perf_counter()])]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def transformers_rate(model_name: str, side: int, images: int) -> float:
    """With random weights, eight images a batch, and its preprocessing counted as the servers' is."""
    import torch
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(model_name)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        config = transformers.AutoConfig.from_pretrained(model_name)
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).eval()
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)

    def run(pictures: list[list[Image.Image]]) -> None:
        for first in range(0, len(pictures), 8):
            batch = pictures[first : first + 8]
            inputs = processor(text=[text] * len(batch), images=batch, return_tensors="pt")
            model.generate(**inputs.to(model.device, torch.bfloat16), max_new_tokens=1).cpu()

    pictures = [[new_picture(side)] for _ in range(images)]
    run(pictures[:8])
    return images / seconds_of(lambda: run(pictures))


def print_rates(servers: dict[str, Server], side: int, images: int, rounds: int) -> None:
    tokens = {name: server.prompt_tokens(image_request(side)) for name, server in servers.items()}
    alone: dict[str, list[float]] = {name: [] for name in servers}
    together: dict[str, list[float]] = {name: [] for name in servers}
    for _, (name, server) in itertools.product(range(rounds), servers.items()):
        alone[name].append(server.seconds([image_request(side)]))
        together[name].append(server.seconds([image_request(side) for _ in range(images)]))
    print(f"| Engine | Prompt tokens | First token, s | Images a second, {images} at once |\n|---|---|---|---|")
    for name in servers:
        first, rate = statistics.median(alone[name]), images / statistics.median(together[name])
        print(f"| {name} | {tokens[name]} | {first:.3f} | {rate:.2f} |")


def print_slowdown(quire: Server, side: int, count: int) -> None:
    """A text is prompts of up to 2,000 tokens. Costs are taken under load, where decoding overlaps the rest."""
    quire.seconds([text_request(2000)])
    cost = quire.seconds([image_request(side) for _ in range(count)])
    tokens = round(2000 * cost / quire.seconds([text_request(2000) for _ in range(count)]))
    parts = -(-tokens // 2000)
    texts = [
        {"prompt": RANDOM.integers(100, 1000, (parts, tokens // parts)).tolist(), "max_tokens": 1} for _ in range(count)
    ]
    alone = quire.seconds([{"prompt": "Count:", "max_tokens": 64, "ignore_eos": True}]) / 64
    print(f"\n| Beside a stream of {1000 * alone:.1f} ms a token | It loses, ms a request | Longest gap, ms |")
    print("|---|---|---|")
    images = [image_request(side) for _ in range(count)]
    for name, bodies in (("An image", images), (f"Text of equal cost, {tokens} tokens", texts)):
        gaps = quire.gaps_beside(bodies)
        print(f"| {name} | {1000 * (sum(gaps) - alone * len(gaps)) / count:.1f} | {1000 * max(gaps):.1f} |")


@contextmanager
def vllm_server(model: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", str(port), "--load-format", "dummy", "--max-model-len", "8192"]
    with subprocess.Popen(["vllm", "serve", model, *flags], stdout=sys.stderr) as process:
        try:
            server = None
            while server is None:
                if process.poll() is not None:
                    sys.exit("vLLM did not start")
                time.sleep(1)
                with suppress(requests.ConnectionError):
                    server = Server(f"http://127.0.0.1:{port}")
            yield server
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--peer", nargs=2, action="append", default=[], metavar=("NAME", "URL"))
    parser.add_argument("--transformers", action="store_true", help="also time transformers, once Quire has stopped")
    parser.add_argument("--vllm", action="store_true", help="also start and time vLLM, with dummy weights")
    parser.add_argument("--quire", type=Path, default=ROOT / "build/quire", help="the program (build/quire)")
    parser.add_argument("--side", type=int, default=1024, help="of an image, in pixels (1024)")
    parser.add_argument("--images", type=int, default=64, help="sent at once (64)")
    parser.add_argument("--rounds", type=int, default=3, help="the engines take turns; the median is given (3)")
    own = list(itertools.takewhile(lambda word: word != "--", sys.argv[1:]))
    options = parser.parse_args(own)

    with serve(options.model, *sys.argv[len(own) + 2 :], quire=options.quire) as url:
        servers = {"Quire": Server(url)} | {name: Server(address) for name, address in options.peer}
        print_rates(servers, options.side, options.images, options.rounds)
        print_slowdown(servers["Quire"], options.side, min(options.images, 16))
    if options.vllm:
        with vllm_server(options.model) as vllm:
            print()
            print_rates({"vLLM": vllm}, options.side, options.images, options.rounds)
    if options.transformers:
        print(f"\ntransformers: {transformers_rate(options.model, options.side, options.images):.2f} images a second")


if __name__ == "__main__":
    main()
