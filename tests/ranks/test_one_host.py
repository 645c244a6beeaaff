"""`quire serve` starting its own ranks."""

import json
import os
import re
import signal
import subprocess
import time

import pytest
from support.paths import QUIRE
from support.ranks import ENDLESS, FLAGS, assert_all_end, processes_in, status_of, write_config
from support.server import Server, read_events, run_quire

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("ranks"))


def reply_of(server):
    reply = server.complete([5, 6, 7] * 9, max_tokens=40, temperature=0, logprobs=0, return_token_ids=True)
    choice = reply["choices"][0]
    return reply["system_fingerprint"], choice["token_ids"], choice["logprobs"]["token_logprobs"]


def cpu_seconds(pids):
    return sum(int(status_of(pid)[11]) + int(status_of(pid)[12]) for pid in pids) / os.sysconf("SC_CLK_TCK")


def test_the_binary_needs_neither_mpi_nor_nccl():
    needed = subprocess.run(["readelf", "-d", QUIRE], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in needed and not re.search("mpi|nccl", needed)


@pytest.mark.parametrize("device", DEVICES)
def test_two_ranks_serve_and_stop(model, device):
    with Server(model, *FLAGS, "--device", device, "-tp", 2) as server:
        expected = reply_of(server)
        pids = processes_in(server.log)
        assert pids[0] == server.process.pid and len(set(pids)) == 2
        before = cpu_seconds(pids)
        time.sleep(1)
        assert cpu_seconds(pids) - before < 0.2, "idle ranks must sleep"
    assert_all_end(pids, time.monotonic())

    speculation = json.dumps({"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1})
    with Server(model, *FLAGS, "--device", device, "-tp", 2, "-pp", 2, "--speculative-config", speculation) as server:
        assert reply_of(server) == expected
        assert server.metric("spec_decode_num_draft_tokens_total") > 0


def test_each_of_two_ranks_holds_half_the_weights(model):
    def weight_bytes(*flags):
        result = run_quire("bench", model, *FLAGS[:2], "--device", "cpu", "--input-len", 4, "--output-len", 0, *flags)
        assert result.returncode == 0, result.stderr
        return result

    whole = json.loads(weight_bytes("--json").stdout)["weight_bytes"]
    shares = [int(size) / whole for size in re.findall(r"\((\d+) bytes\)", weight_bytes("-tp", 2).stderr)]
    assert len(shares) == 2 and all(0.5 <= share <= 0.55 for share in shares), shares


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("serve", ["-tp", 3], "size 3 cannot divide the model, since its down_proj has 512 inputs; the sizes that"),
        ("inspect", ["-tp", 16], "since it has 8 attention heads; the sizes that can are 1, 2, 4, 8\n"),
        ("inspect", ["-pp", 3], "cannot divide the model's 2 layers; the sizes that can are 1 to 2\n"),
        ("serve", ["-tp", 0], "0 is not from 1 to 1024"),
    ],
)
def test_a_size_that_cannot_divide_the_model_is_refused(model, command, flags, message):
    serving = [*FLAGS, "--port", 0] if command == "serve" else []
    result = run_quire(command, model, "--device", "cpu", *serving, *flags)
    assert result.returncode == 1 and message in result.stderr, result.stderr


def lose_a_rank(model, rank, how, *flags):
    """Returns the server, and the last event of a stream that was open."""
    server = Server(model, *FLAGS, "-tp", 2, *flags)
    try:
        pids = processes_in(server.log)
        with server.request("POST", "/v1/completions", json=ENDLESS, stream=True) as response:
            events = read_events(response)
            assert "choices" in next(events)
            os.kill(pids[rank], how)
            start = time.monotonic()
            last = list(events)[-1] if rank > 0 else None
        assert_all_end(pids, start)
        return server, last
    finally:
        server.process.kill()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
@pytest.mark.parametrize("timeout", [["--distributed-timeout-seconds", 3], pytest.param([], marks=pytest.mark.long)])
def test_a_lost_rank_ends_everything(model, how, timeout):
    server, last = lose_a_rank(model, 1, how, *timeout)
    assert "the engine has stopped" in last["error"]["message"] and "rank" in last["error"]["message"]
    assert server.process.wait() == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.long)])
def test_a_lost_leader_ends_everything(model, how):
    server, _ = lose_a_rank(model, 0, how)
    assert server.process.wait() == -signal.SIGKILL


def test_a_rank_that_is_lost_while_idle_is_noticed(model):
    server = Server(model, *FLAGS, "-pp", 2, "--distributed-timeout-seconds", 2)
    try:
        pids = processes_in(server.log)
        os.kill(pids[1], signal.SIGKILL)
        assert_all_end(pids, time.monotonic())
        assert server.process.wait() == 1 and "the engine has stopped" in server.log
    finally:
        server.process.kill()
