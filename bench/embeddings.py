#!/usr/bin/env python3
"""Print the throughput table of docs/embeddings.md: Quire over HTTP against the Python original in this process.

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
from transformers import pipeline

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-small-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]
# For each, transformers' pipeline and Quire's route.
CLASSIFIERS = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ("text-classification", "/classify"),
    "dslim/bert-base-NER": ("token-classification", "/pooling"),
}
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


def task_of(model: str, texts: list[str]) -> tuple[str, dict[str, object], Callable[[], object]]:
    """Quire's route and body, and the same work in Python."""
    if model in CLASSIFIERS:
        task, route = CLASSIFIERS[model]
        classifier = pipeline(task, model, device="cpu")
        # sentence-transformers sorts its texts too, so that batches need little padding.
        return route, {"input": texts}, lambda: classifier(sorted(texts, key=len), batch_size=32)
    if model.startswith("cross-encoder/"):
        reranker = CrossEncoder(model, device="cpu")
        return "/v1/rerank", {"query": QUERY, "documents": texts}, lambda: reranker.predict([(QUERY, t) for t in texts])
    embedder = SentenceTransformer(model, device="cpu")
    return "/v1/embeddings", {"input": texts, "encoding_format": "base64"}, lambda: embedder.encode(texts)


def compare(model: str, url: str, texts: list[str], rounds: int) -> str:
    route, body, run_peer = task_of(model, texts)

    def run_quire() -> object:
        with urllib.request.urlopen(url + route, json.dumps(body).encode()) as reply:
            return json.load(reply)

    times = [(seconds(run_quire), seconds(run_peer)) for _ in range(rounds)]
    ours, theirs = (len(texts) / min(column) for column in zip(*times, strict=True))
    return f"| {model} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=[*MODELS, *CLASSIFIERS])
    parser.add_argument("--texts", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print("| Model | Quire, texts/s | Python | Ratio |\n|---|---|---|---|")
    for model in arguments.models:
        with serve(model, "--device", "cpu", "--threads", str(arguments.threads)) as url:
            print(compare(model, url, passages(arguments.texts), arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
