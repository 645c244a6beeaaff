#!/usr/bin/env python3
"""Print the figures of docs/speculation.md. Flags that are not listed here go to `quire serve`.

    bench/speculation.py ngram HuggingFaceTB/SmolLM2-135M-Instruct
    bench/speculation.py acceptance openai-community/gpt2 --draft distilbert/distilgpt2
    bench/speculation.py step llama-8b-Q4_K_M.gguf --drafts 4

A server with speculation and one without take the same requests in turns, and must give the same tokens.
"""

import argparse
import difflib
import json
import re
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from local_server import serve

Fields = dict[str, Any]

PASSAGE = (
    "The harbour at Eastwick was built in 1834, when the town still lived on herring. Its stone pier curves north for "
    "two hundred yards and ends at a small white lighthouse, which Margaret Hale kept for thirty years. Every morning "
    "she climbed the stairs, trimmed the wick and wrote down the wind in a narrow green book. The fleet shrank after "
    "the railway came, and by the end of the century only six boats were left. Today the warehouses hold a bakery, a "
    "school of boatbuilding and a museum, where the green books lie open under glass. Visitors who walk out along the "
    "pier at low tide can still see the iron rings to which the boats were tied, and on a clear evening they can "
    "count four other lights along the coast."
)
EDITED = {"teh": "the", "wich": "which", "rialway": "railway", "musuem": "museum"}
STORY = "Write a long story about a journey, with many different places and people."
OPENINGS = [
    "The committee met on Tuesday to discuss",
    "Once upon a time, in a village by the sea,",
    "Scientists have long wondered why",
    "To make a good loaf of bread, first",
    "The history of the printing press begins",
    "In the second half the home team",
    "Dear Anna,\n\nThank you for your letter.",
    "A hash table is a data structure that",
]


def speculative(**config: Any) -> list[str]:
    return ["--speculative-config", json.dumps(config)]


def complete(url: str, fields: Fields) -> tuple[float, Fields]:
    """The seconds that a request takes, and its one choice."""
    path = "/v1/chat/completions" if "messages" in fields else "/v1/completions"
    data = json.dumps(fields | {"return_token_ids": True}).encode()
    request = urllib.request.Request(url + path, data, {"Content-Type": "application/json"})
    start = time.perf_counter()
    with urllib.request.urlopen(request) as reply:
        return time.perf_counter() - start, json.load(reply)["choices"][0]


def draft_counts(url: str) -> tuple[int, int, int]:
    """Runs of drafts, drafts, and accepted drafts, since the server started."""
    with urllib.request.urlopen(f"{url}/metrics") as response:
        counts = dict(re.findall(r"^vllm:spec_decode_num_(\w+)_total\{.*\} (\d+)", response.read().decode(), re.M))
    return int(counts["drafts"]), int(counts["draft_tokens"]), int(counts["accepted_tokens"])


def compare(label: str, plain: str, drafting: str, requests: list[Fields], rounds: int) -> Fields:
    """Prints a row for the requests run at once, and returns the first one's choice."""
    before = draft_counts(drafting)
    seconds: dict[str, list[float]] = {plain: [], drafting: []}
    replies = {}
    with ThreadPoolExecutor(len(requests)) as pool:
        for url in [plain, drafting] * rounds:
            results = list(pool.map(complete, [url] * len(requests), requests))
            seconds[url].append(max(taken for taken, _ in results))
            replies[url] = [choice for _, choice in results]
    if replies[plain] != replies[drafting]:
        raise SystemExit(f"{label}: speculation changed a reply")
    tokens = sum(len(choice["token_ids"]) for choice in replies[plain])
    without, with_drafts = (tokens / statistics.median(seconds[url]) for url in (plain, drafting))
    _, drafts, accepted = (now - then for now, then in zip(draft_counts(drafting), before, strict=True))
    rates = f"{without:.0f} | {with_drafts:.0f} | {with_drafts / without:.2f}x"
    print(f"| {label} | {tokens} | {rates} | {accepted // rounds} of {drafts // rounds} |", flush=True)
    return replies[plain][0]


def ngram(options: argparse.Namespace, flags: list[str]) -> None:
    misspelt = PASSAGE
    for wrong, right in EDITED.items():
        misspelt = misspelt.replace(f" {right}", f" {wrong}", 1)
    task = f"{misspelt}\n\nCopy the text above word for word, correcting its spelling mistakes."
    copy = {"messages": [{"role": "user", "content": task}], "temperature": 0, "max_tokens": 160}
    story = {"messages": [{"role": "user", "content": STORY}], "temperature": 1, "ignore_eos": True, "max_tokens": 160}
    stories = [story | {"seed": seed, "max_tokens": 48} for seed in range(options.streams)]

    speculation = speculative(method="ngram")
    with serve(options.model, *flags) as plain, serve(options.model, *flags, *speculation) as drafting:
        print("| Workload | Tokens | Plain, tok/s | `ngram`, tok/s | Speed | Drafts accepted |")
        print("|---|---|---|---|---|---|")
        copied = compare("Copying with small edits", plain, drafting, [copy], options.rounds)["message"]["content"]
        compare("A sampled story", plain, drafting, [story | {"seed": 0}], options.rounds)
        if stories:
            compare(f"{len(stories)} stories at once", plain, drafting, stories, options.rounds)
    words = copied.split()
    blocks = difflib.SequenceMatcher(None, misspelt.split(), words, autojunk=False).get_matching_blocks()
    print(f"\n{sum(block.size for block in blocks)} of the copy's {len(words)} words are as in the prompt.")


def acceptance(options: argparse.Namespace, flags: list[str]) -> None:
    speculation = speculative(model=options.draft, num_speculative_tokens=options.drafts, adaptive=False)
    print("| Temperature | Drafts accepted | Tokens a step |\n|---|---|---|")
    with serve(options.model, *flags, *speculation) as url, ThreadPoolExecutor(len(OPENINGS)) as pool:
        for temperature in (0, 1):
            before = draft_counts(url)
            fields = {"temperature": temperature, "max_tokens": 64, "ignore_eos": True}
            requests = [fields | {"prompt": prompt, "seed": seed} for seed, prompt in enumerate(OPENINGS)]
            list(pool.map(complete, [url] * len(requests), requests))
            runs, drafts, accepted = (now - then for now, then in zip(draft_counts(url), before, strict=True))
            print(f"| {temperature} | {accepted} of {drafts} ({accepted / drafts:.0%}) | {1 + accepted / runs:.2f} |")


def step(options: argparse.Namespace, flags: list[str]) -> None:
    """A reply that is made to repeat one token has all its drafts in every step, whatever the weights."""
    speculation = speculative(method="ngram", num_speculative_tokens=options.drafts, adaptive=False)
    fields = {"prompt": [5] * options.context, "allowed_token_ids": [5], "temperature": 0, "ignore_eos": True}

    def step_seconds(url: str, tokens_a_step: int) -> float:
        short, long = (complete(url, fields | {"max_tokens": 1 + n * tokens_a_step})[0] for n in (4, 4 + options.steps))
        return float((long - short) / options.steps)

    with serve(options.model, *flags) as plain, serve(options.model, *flags, *speculation) as drafting:
        rounds = [
            (step_seconds(plain, 1), step_seconds(drafting, 1 + options.drafts)) for _ in range(options.rounds + 1)
        ]
        runs, drafts, accepted = draft_counts(drafting)
    if not runs * options.drafts == drafts == accepted > 0:
        raise SystemExit(f"{runs} steps checked {drafts} drafts and accepted {accepted}")
    without, with_drafts = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"| {options.model} | {without * 1e3:.2f} ms | {with_drafts * 1e3:.2f} ms | {with_drafts / without:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("figure", choices=["ngram", "acceptance", "step"])
    parser.add_argument("model")
    parser.add_argument("--draft", default="distilbert/distilgpt2", help="for acceptance")
    parser.add_argument("--drafts", type=int, default=4, help="in a step, for acceptance and step")
    parser.add_argument("--streams", type=int, default=32, help="of the busy server, for ngram")
    parser.add_argument("--context", type=int, default=512, help="for step")
    parser.add_argument("--steps", type=int, default=64, help="timed in a round, for step")
    parser.add_argument("--rounds", type=int, default=3, help="the median is printed")
    options, flags = parser.parse_known_args()
    {"ngram": ngram, "acceptance": acceptance, "step": step}[options.figure](options, flags)


if __name__ == "__main__":
    main()
