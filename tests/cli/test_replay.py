"""`quire replay`, on replies that a server gave."""

import copy
import json

import pytest
from support.scripted_model import say
from support.server import run_quire

MESSAGES = [{"role": "user", "content": "hello"}]
REQUESTS = [
    ("/v1/completions", {"model": "alias", "prompt": "abc", "max_tokens": 12, "logprobs": 1}),
    ("/v1/completions", {"prompt": "abc", "max_tokens": 12, "n": 2, "return_token_ids": True}),
    ("/v1/chat/completions", {"messages": MESSAGES, "max_tokens": 12, "logprobs": True}),
    ("/v1/chat/completions", {"messages": MESSAGES, **say("count")}),
    ("/v1/responses", {"input": "hello", "max_output_tokens": 16}),
    ("/v1/messages", {"model": "scripted", "messages": MESSAGES, "max_tokens": 12}),
]


@pytest.fixture(scope="module")
def saved(scripted_server):
    """No request has a seed, so each reply's own is what makes it repeatable."""
    return [{"url": url, "body": body, "response": scripted_server.post(url, **body)} for url, body in REQUESTS]


@pytest.fixture
def replay(scripted_model, tmp_path):
    def run(records, prefix="", ending="\n"):
        file = tmp_path / "saved.jsonl"
        file.write_text(prefix + "".join(json.dumps(record) + ending for record in records), newline="")
        return run_quire("replay", file, "--model", scripted_model, "--device", "cpu")

    return run


@pytest.mark.parametrize(("prefix", "ending"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_replies_of_every_protocol_are_identical(saved, replay, prefix, ending):
    result = replay(saved, prefix, ending)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith("6 of 6 replies are identical\n")


def test_the_first_token_that_differs_is_named(saved, replay):
    records = copy.deepcopy(saved)
    replies = [record["response"] for record in records]
    replies[0]["choices"][0]["logprobs"]["token_logprobs"][7] -= 1e-6
    replies[1]["choices"][1]["token_ids"][5] += 1
    replies[2]["choices"][0]["logprobs"]["content"][9:] = []
    replies[3]["choices"][0]["message"]["content"] = "one two thr\x1b"
    replies[4]["system_fingerprint"] = "quire-n0-other"
    result = replay(records)
    assert result.returncode == 1
    lines = result.stdout.splitlines()
    assert lines[0].startswith("line 1: token 7 differs: choices[0].logprobs.token_logprobs[7] was ")
    assert lines[1].startswith("line 2: token 5 differs: choices[1].token_ids[5] was ")
    assert lines[2].startswith("line 3: token 9 differs: ")
    assert lines[3] == 'line 4: token 2 differs: choices[0].message.content from byte 11 was "\\u001b" and is now "ee"'
    assert lines[4].startswith('line 5: the fingerprint was "quire-n0-other" and is now "quire-n')
    assert lines[5:] == ["line 6: identical", "1 of 6 replies are identical"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"url": "/v1/nothing"}, "a route that takes POST"),
        ({"body": None}, "`body` must be a JSON object"),
        ({"response": {}}, "not a whole reply"),
        ({"response": {"error": {"message": "no"}}}, "is an error"),
    ],
)
def test_a_bad_line_is_named(saved, replay, change, message):
    result = replay([saved[0], saved[0] | change])
    assert result.returncode == 1 and "saved.jsonl line 2: " in result.stderr and message in result.stderr


def test_a_file_with_nothing_to_replay_fails(replay):
    result = replay([])
    assert result.returncode == 1 and "no request to replay" in result.stderr
