"""What fails one request, and what ends the server."""

import json
import re
import shutil

import numpy as np
import pytest
import support.server
from safetensors.numpy import load_file, save_file
from support.connections import connect, encode_post, read_until
from support.paths import BUILD
from support.server import TIMEOUT, Server, read_events
from support.usage import MIB, memory_cap

COMPLETIONS = "/v1/completions"
BYSTANDER = {"prompt": "Hi", "max_tokens": 1000, "seed": 1}


def beside_a_bystander(server, ask):
    """Returns what `ask` does, and checks that a reply which was running meanwhile is whole and right."""
    expected = server.post(COMPLETIONS, **BYSTANDER)["choices"][0]["text"]
    with server.request("POST", COMPLETIONS, json=BYSTANDER | {"stream": True}, stream=True) as running:
        result = ask()
        assert "".join(event["choices"][0]["text"] for event in read_events(running)) == expected
    assert server.request("GET", "/health").status_code == 200
    return result


@pytest.mark.parametrize("item", ["0", '"a string too long to be stored in place"', "[[0]]"])
def test_running_out_of_memory_fails_only_that_request(scripted_model, item):
    count = 3_000_000 // (1 + item.count("[")) if len(item) < 9 else 700_000
    body = '{"prompt": "Hi", "x": [' + ",".join([item] * count) + "]}"

    def ask():
        with memory_cap(server, len(body) + 24 * MIB):
            return server.request("POST", "/tokenize", data=body)

    # One arena, so that no memory which is already reserved can hide the cap.
    with Server(scripted_model, "--threads", 1, env={"MALLOC_ARENA_MAX": "1"}) as server:
        response = beside_a_bystander(server, ask)
        assert (response.status_code, response.json()["error"]["message"]) == (503, "the server is out of memory")
        assert server.request("POST", "/tokenize", data=body).status_code == 200


@pytest.mark.fault(32)
def test_nan_logits_fail_only_that_request(scripted_model, tmp_path):
    folder = shutil.copytree(scripted_model, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"][ord("!")] = np.nan
    save_file(weights, folder / "model.safetensors")
    with Server(folder, "--threads", 1) as server:
        error = beside_a_bystander(server, lambda: server.refusal(COMPLETIONS, 500, prompt="Hi!"))
        assert "not finite" in error["message"]
        assert "not finite" in server.stream(COMPLETIONS, prompt="Hi!")[-1]["error"]["message"]


def test_a_grammar_that_fails_midway_fails_only_that_request(scripted_server):
    fields = {"prompt": "Hi", "guided_regex": "abc", "allowed_token_ids": [*b"ab"], "stream": True}

    def ask():
        return list(read_events(scripted_server.request("POST", COMPLETIONS, json=fields)))

    assert "allow no token" in beside_a_bystander(scripted_server, ask)[-1]["error"]["message"]


def test_a_lost_device_fails_open_requests_and_health_and_ends_the_server(scripted_model, tmp_path, monkeypatch):
    shutil.copy(BUILD / "liblosable_device.so", tmp_path / "libquire_cuda.so")
    monkeypatch.setattr(support.server, "QUIRE", shutil.copy(support.server.QUIRE, tmp_path))
    server = Server(scripted_model, "--threads", 1, "--device", "cuda", "--kv-cache-memory-bytes", "64M")
    try:
        assert server.complete("Hi")["choices"]
        endless = encode_post(COMPLETIONS, prompt="Hi", n=16, max_tokens=8000, stream=True)
        fatal = encode_post(COMPLETIONS, prompt="\a")
        with connect(server, endless) as running:
            read_until(running, b"data: ")
            with connect(server, fatal + b"GET /health HTTP/1.1\r\n\r\n") as client:
                answers = read_until(client)
            assert b'"error"' in read_until(running)[-400:]
        assert re.findall(rb"HTTP/1.1 (\d+)", answers) == [b"500", b"503"]
        assert "fell off the bus" in json.loads(answers.rpartition(b"\r\n\r\n")[2])["error"]["message"]
        assert server.process.wait(TIMEOUT) == 1
        assert "fell off the bus" in server.log.splitlines()[-1]
    finally:
        server.stop()
