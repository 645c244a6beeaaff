"""Several engines behind one port."""

import contextlib
import re
import shutil

import pytest
import support.server
from support.connections import connect, encode_post, read_until
from support.paths import BUILD
from support.server import TIMEOUT, Server, run_quire, wait_until

ENGINES = range(2)


@pytest.fixture(scope="module")
def pair(scripted_model):
    with Server(scripted_model, "-dp", 2, "--threads", 3, "--enable-prompt-tokens-details") as server:
        yield server


def on_each(server, metric):
    return [server.metric(metric, f'engine="{engine}"') for engine in ENGINES]


def run(server, prompt, headers=None, **fields):
    """The engine that took the request, and how many of its tokens were cached."""
    before = on_each(server, "request_success_total")
    response = server.request("POST", "/v1/completions", json={"prompt": prompt, **fields}, headers=headers)
    gains = [now - then for now, then in zip(on_each(server, "request_success_total"), before, strict=True)]
    assert sorted(gains) == [0, fields.get("n", 1)]
    return gains.index(max(gains)), response.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


@contextlib.contextmanager
def occupied(server, engine, choices):
    body = {"prompt": "Go", "n": choices, "max_tokens": 8000, "stream": True, "stream_interval": 1000}
    with server.request("POST", "/v1/completions", json=body, headers=on(engine), stream=True):
        yield
    wait_until(lambda: server.metric("num_requests_running") + server.metric("num_requests_waiting") == 0)


def on(engine):
    return {"X-data-parallel-rank": str(engine)}


def test_the_threads_are_shared_out(pair):
    assert "2 threads" in pair.log.split("loading engine 1")[0]
    assert "1 thread" in pair.log.split("loading engine 1")[1]


def test_each_engine_gives_the_bits_of_a_lone_one(pair, scripted_server):
    body = {"prompt": "Hello", "seed": 3, "n": 3, "logprobs": 2}
    alone = scripted_server.post("/v1/completions", **body)
    for engine in ENGINES:
        reply = pair.request("POST", "/v1/completions", json=body, headers=on(engine)).json()
        assert (reply["choices"], reply["system_fingerprint"]) == (alone["choices"], alone["system_fingerprint"])


def test_new_prompts_are_spread_and_known_ones_go_home(pair):
    # The shared opening is too small a part of each to draw them together.
    prompts = ["The same few words open each. " * 2 + letter * 1000 for letter in "abcd"]
    homes = [run(pair, prompt)[0] for prompt in prompts]
    assert sorted(homes) == [0, 0, 1, 1]
    for index in [0, 2, 2, 1, 3, 0]:
        engine, cached = run(pair, prompts[index] + " and more", n=3)
        assert engine == homes[index] and cached >= 1000

    assert {run(pair, prompts[0], cache_salt=salt) for salt in "xy"} == {(0, 0), (1, 0)}
    for engine in ENGINES:
        run(pair, prompts[0], on(engine))
    pair.post("/reset_prefix_cache")
    assert [run(pair, prompts[0], on(engine)) for engine in ENGINES] == [(0, 0), (1, 0)]


def test_a_much_busier_engine_is_passed_over(pair):
    def engine_of(prompt):
        return run(pair, prompt, max_tokens=1)[0]

    run(pair, "e" * 500, on(0))
    with occupied(pair, 0, 8):
        assert [engine_of("e" * 500), engine_of("f" * 500), engine_of("g" * 500)] == [0, 1, 1]
    with occupied(pair, 0, 9):
        assert engine_of("e" * 500) == 1


def test_each_metric_is_declared_once_with_every_engine_under_it(pair):
    families = pair.request("GET", "/metrics").text.split("# HELP ")[1:]
    assert len({family.split()[0] for family in families}) == len(families) > 30
    assert all(family.count('engine="0"') == family.count('engine="1"') for family in families)
    assert sum('engine="1"' in family for family in families) > 30


@pytest.mark.parametrize("engine", ["2", "-1", "first", "1.0"])
def test_an_engine_that_is_not_there_is_refused(pair, engine):
    response = pair.request("POST", "/v1/completions", json={"prompt": "Hi"}, headers=on(engine))
    assert response.status_code == 400 and "X-data-parallel-rank" in response.text


def test_the_loss_of_the_second_engines_device_fails_health_and_ends_the_server(scripted_model, tmp_path, monkeypatch):
    shutil.copy(BUILD / "liblosable_device.so", tmp_path / "libquire_cuda.so")
    monkeypatch.setattr(support.server, "QUIRE", shutil.copy(support.server.QUIRE, tmp_path))
    server = Server(scripted_model, "-dp", 2, "--threads", 2, "--device", "cuda")
    try:
        server.complete("Hi")  # It is now the second engine's turn.
        assert on_each(server, "request_success_total") == [1, 0]
        with connect(server, encode_post("/v1/completions", prompt="\a") + b"GET /health HTTP/1.1\r\n\r\n") as client:
            assert re.findall(rb"HTTP/1.1 (\d+)", read_until(client)) == [b"500", b"503"]
        assert server.process.wait(TIMEOUT) == 1
    finally:
        server.stop()


def test_embeddings_are_spread_too(scripted_model):
    with Server(scripted_model, "-dp", 2, "--threads", 2, "--convert", "embed") as server:
        first, second = (server.post("/v1/embeddings", input=["a", "b"])["data"] for _ in ENGINES)
        assert first == second and on_each(server, "request_success_total") == [2, 2]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["-dp", 0], "must be at least 1"),
        (["-dp", 3, "--threads", 2], "only 2 threads"),
        (["-dp", 2, "-tp", 2], "cannot be combined"),
    ],
)
def test_a_layout_that_cannot_be_is_refused(scripted_model, flags, reason):
    done = run_quire("serve", scripted_model, "--port", 0, "--device", "cpu", *flags)
    assert done.returncode == 1 and "--data-parallel-size" in done.stderr and reason in done.stderr
