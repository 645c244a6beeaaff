"""The soak's requests, and what of a reply must never change."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

COMPLETIONS, CHAT, MESSAGES, RESPONSES = "/v1/completions", "/v1/chat/completions", "/v1/messages", "/v1/responses"
CONTEXT = 256
WORDS = ["the", "tide", "boat", "gull", "net", "café", "harbour", "and", "salt", "海", "42", "morning"]
SCHEMA = {
    "type": "object",
    "properties": {"port": {"enum": ["Oslo", "Bergen"]}, "boats": {"type": "integer"}, "open": {"type": "boolean"}},
    "required": ["port", "boats", "open"],
    "additionalProperties": False,
}


@dataclass
class Request:
    kind: str
    path: str
    body: bytes
    status: int = 200
    # What it gives alone. An adapter that is being replaced has a reply for each of its contents.
    replies: list[object] = field(default_factory=list)


def words(draw: random.Random, least: int, most: int) -> str:
    return " ".join(draw.choices(WORDS, k=draw.randint(least, most)))


def sampling(draw: random.Random) -> Json:
    choices: list[Json] = [
        {"temperature": 0},
        {"temperature": 0},
        {"temperature": 0.3},
        {"temperature": 1, "top_k": 20, "top_p": 0.9},
        {"temperature": 0.8, "min_p": 0.05, "repetition_penalty": 1.2, "frequency_penalty": 0.5},
    ]
    return draw.choice(choices)


def twist(draw: random.Random, path: str) -> tuple[str, Json]:
    logprobs = {"logprobs": 2} if path == COMPLETIONS else {"logprobs": True, "top_logprobs": 2}
    regex = f"({words(draw, 1, 2)}|[0-9]{{2,5}})+"
    twists: list[tuple[int, str, Json]] = [
        (8, "plain", {}),
        (3, "logprobs", dict(logprobs)),
        (2, "choices", {"n": draw.randint(2, 3)}),
        (2, "stop", {"stop": [chr(draw.randrange(33, 127)) for _ in range(4)], "min_tokens": 1}),
        (1, "bias", {"logit_bias": {"97": 4, "98": 4}, "bad_words": ["aab"]}),
        (1, "salt", {"cache_salt": draw.choice("xy")}),
        (2, "priority", {"priority": draw.randint(-1, 1)}),
        (2, "grammar", {"structured_outputs": {"json": SCHEMA}, "max_tokens": 60}),
        (2, "grammar", {"structured_outputs": {"regex": regex}}),
        (1, "grammar", {"structured_outputs": {"choice": [words(draw, 1, 3) for _ in range(3)]}}),
        (1, "scoring", {"prompt_logprobs": 0, "stream": False, "max_tokens": 2}),
        (1, "beams", {"use_beam_search": True, "n": 2, "stream": False, "max_tokens": 4}),
    ]
    _, kind, fields = draw.choices(twists, [weight for weight, _, _ in twists])[0]
    return kind, fields


def good_request(draw: random.Random, openings: Sequence[str], models: Sequence[str]) -> Request:
    text = f"{draw.choice(openings)} {words(draw, 1, 6)}"
    messages = [{"role": "user", "content": text}]
    length = draw.choice([1, 4, 8, 12, 16, 24, 48])
    body: Json = {"model": draw.choice(models), "seed": draw.randrange(1000)}
    path = draw.choices([COMPLETIONS, CHAT, MESSAGES, RESPONSES], [5, 4, 1, 1])[0]
    if path == MESSAGES:
        kind, body = "messages", body | {"messages": messages, "max_tokens": length}
    elif path == RESPONSES:
        kind, body = "responses", body | {"input": text, "max_output_tokens": length}
    else:
        kind, fields = twist(draw, path)
        body |= {"prompt": text} if path == COMPLETIONS else {"messages": messages}
        body |= {"max_tokens": length, "return_token_ids": True, "stream": draw.random() < 0.5}
        body |= ({} if kind == "beams" else sampling(draw)) | fields
    return Request(kind, path, json.dumps(body).encode())


def bad_request(draw: random.Random) -> Request:
    faults: list[tuple[int, Json]] = [
        (400, {"prompt": "x" * CONTEXT}),
        (400, {"prompt": [1, 2, 10**6]}),
        (400, {"prompt": ""}),
        (400, {"temperature": "hot"}),
        (400, {"n": 0}),
        (400, {"structured_outputs": {"regex": "(a"}}),
        (400, {"structured_outputs": {"json": {"$ref": "#/nowhere"}}}),
        (404, {"model": "no such adapter"}),
    ]
    status, fields = draw.choice(faults)
    body = json.dumps({"prompt": words(draw, 1, 9), "stream": draw.random() < 0.5} | fields).encode()
    if draw.random() < 0.25:
        status, body = 400, body[: draw.randrange(1, len(body))] + draw.choice([b"", b"\xff"])
    return Request("bad", COMPLETIONS, body, status)


def make_pool(size: int, models: Sequence[str]) -> list[Request]:
    draw = random.Random(0)
    openings = [words(draw, 0, 14) for _ in range(12)]
    return [bad_request(draw) if i % 10 == 0 else good_request(draw, openings, models) for i in range(size)]


def join_stream(content: bytes) -> object:
    """A stream's choices, whatever pieces they came in."""
    events = [event.removeprefix(b"data: ") for event in content.split(b"\n\n") if event.startswith(b"data: ")]
    if events[-1:] != [b"[DONE]"]:
        return "cut off", content
    chunks = json.loads(b"[" + b",".join(events[:-1]) + b"]")
    if errors := [chunk for chunk in chunks if "error" in chunk]:
        return "failed", errors
    joined: dict[tuple[int, str], Any] = {}
    for chunk in chunks:
        for choice in chunk["choices"]:
            parts = {
                "text": choice.get("text") or choice.get("delta", {}).get("content"),
                "tokens": choice.get("token_ids"),
                "finish": choice["finish_reason"],
            }
            for name, part in (parts | {f"logprobs {k}": v for k, v in (choice.get("logprobs") or {}).items()}).items():
                if part:
                    key = choice["index"], name
                    joined[key] = joined[key] + part if key in joined else part
    return chunks[0]["system_fingerprint"], joined


def essence(path: str, status: int, content: bytes) -> object:
    """A reply without its ids, times and counts of cached tokens."""
    if status != 200:
        return status, content
    if content.startswith(b"data: "):
        return join_stream(content)
    reply = json.loads(content)
    if path == MESSAGES:
        said = [reply["content"], reply["stop_reason"], reply["usage"]["output_tokens"]]
    elif path == RESPONSES:
        said = [[item["content"] for item in reply["output"]], reply["status"], reply["usage"]["output_tokens"]]
    else:
        said = [reply["choices"], reply["usage"]["completion_tokens"]]
    return reply["system_fingerprint"], said
