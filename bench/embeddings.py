#!/usr/bin/env python3
"""Print the throughput table of docs/embeddings.md: Quire over HTTP against sentence-transformers in this process.

    .venv/bin/python bench/embeddings.py [MODEL...]

Both take the same texts on the same number of CPU threads, in turns, and each is given its best round.
"""

import argparse
import json
import os
import random
import time
import urllib.request
from collections.abc import Callable

import torch
from local_server import ROOT, serve
from sentence_transformers import CrossEncoder, SentenceTransformer

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]
QUERY = "Who may distribute copies of the work?"


def passages(count: int) -> list[str]:
    """Runs of 10 to 100 words of English."""
    words = (ROOT / "LICENSE").read_text().split()
    generator = random.Random(0)
    starts = [generator.randrange(len(words) - 100) for _ in range(count)]
    return [" ".join(words[start : start + generator.randint(10, 100)]) for start in starts]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(model: str, url: str, texts: list[str], rounds: int) -> str:
    is_reranker = model.startswith("cross-encoder/")
    peer = (CrossEncoder if is_reranker else SentenceTransformer)(model, device="cpu")
    route = "/v1/rerank" if is_reranker else "/v1/embeddings"
    body = {"query": QUERY, "documents": texts} if is_reranker else {"input": texts, "encoding_format": "base64"}

    def run_quire() -> object:
        with urllib.request.urlopen(url + route, json.dumps(body).encode()) as reply:
            return json.load(reply)

    def run_peer() -> object:
        return peer.predict([(QUERY, text) for text in texts]) if is_reranker else peer.encode(texts)

    times = [(seconds(run_quire), seconds(run_peer)) for _ in range(rounds)]
    ours, theirs = (len(texts) / min(column) for column in zip(*times, strict=True))
    return f"| {model} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--texts", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print("| Model | Quire, texts/s | sentence-transformers | Ratio |\n|---|---|---|---|")
    for model in arguments.models:
        with serve(model, "--device", "cpu", "--threads", str(arguments.threads)) as url:
            print(compare(model, url, passages(arguments.texts), arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
