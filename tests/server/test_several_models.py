"""Several models on one port: named together, or found and loaded on demand."""

import json
import random
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.server import Server, read_events, run_quire, wait_until

SMALL = ["--threads", 1, "--max-model-len", 4096]
NAMES = list("abcdef")


def resident_megabytes(server):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def loaded(server):
    return {card["id"] for card in server.get("/v1/models")["data"] if card["loaded"]}


def reply(server, name, seed=1):
    body = server.complete("Hi" * (seed % 7 + 1), model=name, seed=seed, max_tokens=4, logprobs=1)
    return body["model"], body["system_fingerprint"], body["choices"]


@pytest.fixture(scope="module")
def folder(scripted_model, tmp_path_factory):
    """Six models whose results differ."""
    folder = tmp_path_factory.mktemp("models")
    for index, name in enumerate(NAMES):
        config = shutil.copytree(scripted_model, folder / name) / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"rms_norm_eps": 0.01 * (index + 1)}))
    return folder


@pytest.fixture
def offer(folder, tmp_path):
    return lambda *flags, folder=folder: Server(
        None, "--models-dir", folder, "--download-dir", tmp_path, *SMALL, *flags
    )


def test_named_models_answer_by_name_each_with_its_own_flags(folder, tmp_path):
    (tmp_path / "c.yaml").write_text(
        f"threads: 1\nmodels:\n- model: {folder}/a\n  served-model-name: [chat, alias]\n  max_model_len: 256\n"
        f"- model: {folder}/b\n  served-model-name: embed\n  convert: embed\n  enable-prefix-caching: no\n"
    )
    with Server(folder / "c", "--config", tmp_path / "c.yaml") as server:
        cards = [(card["id"], card["max_model_len"], "pools" in card) for card in server.get("/v1/models")["data"]]
        assert cards == [
            (f"{folder}/c", 8192, False),
            ("chat", 256, False),
            ("alias", 256, False),
            ("embed", 8192, True),
        ]
        assert server.chat("Hi", model="alias", max_tokens=3)["model"] == "chat"
        assert len(server.post("/v1/embeddings", model="embed", input="Hi")["data"]) == 1
        assert server.metric("generation_tokens_total", 'model_name="chat"') == 3
        assert server.metric("prompt_tokens_total", 'model_name="embed"') == 3
        assert server.get("/tokenizer_info?model=chat")["model_max_length"] == 256
        assert server.request("GET", "/health_generate").status_code == 200
        assert "`chat`, `embed`" in server.refusal("/v1/completions", prompt="Hi")["message"]
        assert server.refusal("/v1/completions", 404, model="other", prompt="Hi")["code"] == "model_not_found"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("{0}/a {0}/a", "two models are called"),
        ("{0}/a {0}/b --served-model-name x", "belong to one model"),
        ("{0}/a {0}/b -tp 2", "for a server with one model"),
        ("{0}/a {0}/missing", "no existing file or folder"),
        ("--models-dir {0}/missing", "not a folder"),
        ('--models [{{"model":"{0}/a","api-key":"k"}}]', "models[0]: --api-key: it holds for the whole server"),
        ('--models [{{"model":"{0}/a","responses-store-bytes":0}}]', "share one store"),
        ("--model=", "the value is blank"),
    ],
)
def test_a_mistake_stops_the_start_before_any_weight_is_read(folder, flags, cause):
    done = run_quire("serve", "--port", 0, "--device", "cpu", *flags.format(folder).split())
    assert done.returncode == 1 and cause in done.stderr and "system_fingerprint" not in done.stderr


def test_the_least_recently_used_makes_room(offer):
    with offer("--models-max", 2) as server:
        assert [card["id"] for card in server.get("/v1/models")["data"]] == NAMES and loaded(server) == set()
        for name, expected in [("a", "a"), ("b", "ab"), ("a", "ab"), ("c", "ac"), ("b", "bc")]:
            assert reply(server, name)[0] == name and loaded(server) == set(expected)
        assert set(re.findall(r'model_name="(\w)"', server.request("GET", "/metrics").text)) == set("bc")


def test_memory_limits_them_too(offer):
    available = int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024
    # Caches get half of the memory, and none of it is touched.
    with offer(
        "--kv-cache-memory-bytes", int(available * 0.4), "--hf-overrides.head_dim", 256, "--load-format", "dummy"
    ) as server:
        for name in "ab":
            assert reply(server, name)[0] == name and loaded(server) == {name}


def test_an_open_request_keeps_its_model_and_a_newcomer_is_not_starved(offer):
    with offer("--models-max", 1) as server, ThreadPoolExecutor(2) as pool:
        body = {"model": "a", "prompt": "Hi", "n": 256, "max_tokens": 4000, "ignore_eos": True, "stream": True}
        with server.request("POST", "/v1/completions", json=body, stream=True) as response:
            events = read_events(response)
            next(events)
            newcomer = pool.submit(reply, server, "b")
            wait_until(lambda: "loading b" in server.log)
            time.sleep(1)
            later = pool.submit(reply, server, "a")
            assert all("error" not in next(events) for _ in range(300))
            assert loaded(server) == {"a"} and not newcomer.done() and not later.done()
        assert (newcomer.result()[0], later.result()[0]) == ("b", "a")
        assert re.findall(r"(?:loading|unloaded) (\w)$", server.log, re.MULTILINE) == list("abaab")


def test_a_failed_load_fails_only_its_own_requests(offer, folder, tmp_path):
    for name in "ab":
        shutil.copytree(folder / name, tmp_path / "own" / name)
    weights = tmp_path / "own/b/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with offer("--models-max", 1, folder=tmp_path / "own") as server:
        before = reply(server, "a")
        assert "b could not be loaded" in server.refusal("/v1/completions", 500, model="b", prompt="Hi")["message"]
        assert loaded(server) == {"a"} and reply(server, "a") == before
        shutil.copy(folder / "b/model.safetensors", weights)
        shutil.copytree(folder / "c", tmp_path / "own/c")
        assert [reply(server, name)[0] for name in "bc"] == ["b", "c"]


def test_a_request_names_no_path(offer, folder):
    with offer() as server:
        for name in [str(folder / "a"), f"../{folder.name}/a", "a/.", "owner/repo"]:
            assert server.refusal("/v1/completions", 404, model=name, prompt="Hi")["code"] == "model_not_found"
        assert "loading" not in server.log and str(folder) not in server.request("GET", "/v1/models").text


def test_an_idle_model_sleeps_and_loses_no_stored_response_or_seed(scripted_model):
    with Server(scripted_model, *SMALL, "--sleep-idle-seconds", 0.2, "--seed", 1) as server:
        first = server.post("/v1/responses", input="Hi", max_output_tokens=3)
        wait_until(lambda: not loaded(server), "the model to be unloaded")
        assert server.get(f"/v1/responses/{first['id']}")["output"] == first["output"] and not loaded(server)
        assert server.request("GET", "/health_generate").status_code == 200
        second = server.post("/v1/responses", input="On", max_output_tokens=3, previous_response_id=first["id"])
        assert second["system_fingerprint"] == first["system_fingerprint"] and second["seed"] != first["seed"]


@pytest.mark.parametrize("count", [400, pytest.param(10_000, marks=pytest.mark.long)])
def test_a_soak_of_six_models_with_room_for_two(offer, folder, count):
    seeds, expected = range(10), {}
    for name in NAMES:
        with Server(folder / name, *SMALL, "--served-model-name", name) as alone:
            expected |= {(name, seed): reply(alone, name, seed) for seed in seeds}
    assert len({str(expected[name, 0][2]) for name in NAMES}) == len(NAMES)

    # There are more clients than the server has threads for, so it would hang if a waiting request held one.
    with offer("--models-max", 2, "--sleep-idle-seconds", 1, "--max-request-memory", "32M") as server:

        def burst(count):
            asked = random.Random(count).choices(list(expected), k=count)
            with ThreadPoolExecutor(48) as pool:
                assert list(pool.map(lambda each: reply(server, *each), asked)) == [expected[each] for each in asked]
            wait_until(lambda: server.log.count(" unloaded ") == server.log.count(" system_fingerprint: "), "sleep")
            return resident_megabytes(server)

        at_start, after_first, at_end = resident_megabytes(server), burst(200), burst(count)
        print(f"{server.log.count(' unloaded ')} loads; {at_start:.1f}, {after_first:.1f} and {at_end:.1f} MB")
        assert at_end < after_first + 8 and server.log.count(" unloaded ") > 2 * len(NAMES)
