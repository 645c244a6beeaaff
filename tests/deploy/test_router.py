"""vLLM's own router, on loopback, in front of two servers."""

import contextlib
import socket
import subprocess
import sys

import pytest
import requests
from support.server import Server, wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Router(Server):
    """Takes the calls that a server does."""

    def __init__(self, workers, *flags):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "vllm_router.launch_router", "--host", "127.0.0.1", "--port", port]
        command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port(), "--log-level", "error"]
        command += ["--worker-startup-check-interval", 1, "--worker-urls", *(each.url for each in workers), *flags]
        self.process = subprocess.Popen(list(map(str, command)))

    def __enter__(self):
        def is_up():
            assert self.process.poll() is None, "the router has ended"
            with contextlib.suppress(requests.ConnectionError):
                return self.request("GET", "/health").ok

        try:
            wait_until(is_up, "the router")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def workers(scripted_model):
    flags = [scripted_model, "--served-model-name", "scripted", "--threads", 2, "--data-parallel-size", 2]
    with Server(*flags) as first, Server(*flags) as second:
        yield first, second


def test_replies_are_a_servers_own_and_outlive_one_server(workers):
    def sample(server):
        fields = {"model": "scripted", "seed": 5, "max_tokens": 8, "logprobs": True}
        reply = server.chat("Hi", **fields)
        events = server.stream("/v1/chat/completions", messages=[{"role": "user", "content": "Hi"}], **fields)
        streamed = "".join(each["choices"][0]["delta"].get("content", "") for each in events)
        assert streamed == reply["choices"][0]["message"]["content"]
        return reply["choices"], reply["system_fingerprint"]

    with Router(workers, "--policy", "round_robin", "--intra-node-data-parallel-size", 2) as router:
        assert router.get("/v1/models")["data"][0]["id"] == "scripted"
        samples = [sample(router), sample(router)]
        engines = [(worker, f'engine="{engine}"') for worker in workers for engine in range(2)]
        assert [worker.metric("request_success_total", label) for worker, label in engines] == [1] * 4
        assert workers[0].stop() == 0
        samples += [sample(router), sample(router)]
    assert samples == [sample(workers[1])] * 4


def test_the_cache_aware_policy_keeps_a_prefix_on_its_server(workers):
    with Router(workers, "--policy", "cache_aware") as router:
        for ending in "abcd":
            router.complete("A long opening. " * 40 + ending, model="scripted", max_tokens=1)
    assert sorted(worker.metric("request_success_total") for worker in workers) == [0, 4]
