"""The lm:// connector, against LMCache's own server and against servers that misbehave."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.kv_traffic import ask, misses, prompt_of, serve, settle
from support.paths import ROOT
from support.server import wait_until

GET = 2


def lmcache_flags(port, role="kv_both"):
    extra = {"lmcache.remote_url": f"lm://127.0.0.1:{port}"}
    config = {"kv_connector": "LMCacheConnectorV1", "kv_role": role, "kv_connector_extra_config": extra}
    return ["--kv-transfer-config", json.dumps(config)]


def test_lmcaches_own_server_carries_a_prefix_between_two_servers(scripted_model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "lmcache.v1.server", "127.0.0.1", str(port)]
    env = os.environ | {"PYTHONPATH": str(ROOT / ".venv" / "lmcache"), "LMCACHE_TRACK_USAGE": "false"}
    log = tmp_path / "lmcache.log"
    with log.open("w") as output:
        lmcache = subprocess.Popen(command, env=env, stdout=output, stderr=output)
    try:
        wait_until(lambda: "Server started" in log.read_text() or lmcache.poll() is not None)
        assert lmcache.poll() is None, log.read_text()
        prompt = prompt_of(0, 256)
        with (
            serve(scripted_model, *lmcache_flags(port, "kv_producer")) as producer,
            serve(scripted_model, *lmcache_flags(port, "kv_consumer")) as consumer,
        ):
            computed, cached = ask(producer, prompt)
            settle(producer)
            assert (cached, producer.metric("kv_connector_stored_pages_total", 'connector="lmcache"')) == (0, 256)
            assert ask(consumer, prompt) == (computed, 256)
            assert consumer.metric("external_prefix_cache_hits_total") == 4096

            assert ask(consumer, prompt_of(1))[1] == 0
            assert (misses(consumer, "absent"), misses(producer, "absent")) == (1, 0)
            assert consumer.metric("kv_connector_stored_pages_total") == 0

            lmcache.kill()
            lmcache.wait()
            assert ask(consumer, prompt, cache_salt="after") == (computed, 0)
            assert misses(consumer, "unavailable") == 1
    finally:
        lmcache.kill()


def reply(code, length=0):
    return struct.pack("9i", code, length, 1, 2, 0, 0, 0, 0, 0)


@contextlib.contextmanager
def mock_server(answer):
    """Sends `answer(command)` for each request of a client that only reads, and hangs up where that is None."""

    def run(listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client, contextlib.suppress(OSError):
                    while (request := client.recv(186, socket.MSG_WAITALL)) and (
                        data := answer(request[0])
                    ) is not None:
                        client.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=run, args=[listener], daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def slowly(_):
    time.sleep(0.1)
    return reply(200)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda _: None, "unavailable"),
        (lambda _: b"HTTP/1.1 400 Bad Request\r\n\r\n".ljust(36), "corrupt"),
        (lambda command: reply(200, 4224) + bytes(4224) if command == GET else reply(200), "corrupt"),
        (lambda command: reply(200, 2**31 - 1 if command == GET else 0), "foreign"),
        (lambda command: reply(400 if command == GET else 200), "absent"),
        (lambda _: b"", "timeout"),
        (lambda command: reply(200, 4224 if command == GET else 0), "timeout"),
        (slowly, "timeout"),
    ],
)
def test_a_bad_server_is_a_counted_miss(scripted_model, scripted_server, answer, cause):
    timeout = 0.3 if cause == "timeout" else 300
    with (
        mock_server(answer) as port,
        serve(scripted_model, *lmcache_flags(port, "kv_consumer"), timeout=timeout) as server,
    ):
        assert ask(server, prompt_of(0)) == (ask(scripted_server, prompt_of(0))[0], 0)
        assert misses(server, cause) == server.metric("kv_connector_misses_total") == 1


def test_others_go_ahead_of_a_request_that_waits_and_a_server_may_come_back(scripted_model):
    go = threading.Event()
    with (
        mock_server(lambda _: reply(400) if go.is_set() else go.wait() and None) as port,
        serve(scripted_model, *lmcache_flags(port, "kv_consumer")) as server,
        ThreadPoolExecutor() as pool,
    ):
        waiting = pool.submit(ask, server, prompt_of(0))
        try:
            wait_until(lambda: server.metric("num_requests_waiting_by_reason", "deferred") == 1)
            assert server.complete("short", max_tokens=3)["usage"]["completion_tokens"] == 3
            assert not waiting.done()
        finally:
            go.set()
        assert waiting.result()[1] == 0
        assert misses(server, "unavailable") == 1
        wait_until(lambda: ask(server, prompt_of(0, 1), cache_salt=os.urandom(8).hex()) and misses(server, "absent"))


def test_a_dead_server_holds_up_neither_replies_nor_the_folder_nor_a_stop(scripted_model, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        flags = [*lmcache_flags(unheard.getsockname()[1]), "--kv-offloading-dir", tmp_path]
        with serve(scripted_model, *flags) as server:
            computed, _ = ask(server, prompt_of(0))
            settle(server)
            assert server.metric("kv_connector_failed_stores_total", "lmcache") == 8
            assert "Connection refused" in server.log
        with serve(scripted_model, *flags) as server:
            assert ask(server, prompt_of(0)) == (computed, 8)
