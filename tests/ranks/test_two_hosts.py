"""One model under mpirun on two hosts, which are network namespaces with names of their own. It needs root."""

import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from support.paths import QUIRE
from support.ranks import ENDLESS, FLAGS, assert_all_end, processes_in, write_config
from support.server import TIMEOUT, Server, wait_until

ADDRESSES = ["10.77.0.1", "10.77.0.2"]
PREFIX = f"quire{os.getpid()}"

# Stands in for ssh: `enter ADDRESS COMMAND...`.
ENTER = f"""#!/bin/sh
host={PREFIX}-${{1##*.}}
shift
exec ip netns exec $host unshare --uts sh -c "hostname $host; exec env $*"
"""


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


@pytest.fixture
def hosts():
    """Two namespaces that reach each other and nothing else."""
    names = [f"{PREFIX}-1", f"{PREFIX}-2"]
    try:
        for name in names:
            ip("netns", "add", name)
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            for link in ["wire", "lo"]:
                ip("-n", name, "link", "set", link, "up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def call(path, method, route, body=None):
    connection = http.client.HTTPConnection("localhost", timeout=TIMEOUT)
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(str(path))
    connection.request(method, route, body and json.dumps(body), {"Content-Type": "application/json"})
    return connection.getresponse()


def is_healthy(path):
    try:
        return call(path, "GET", "/health").status == 200
    except OSError:
        return False


def test_two_hosts_serve_one_model_until_a_rank_is_killed(tmp_path, hosts):
    model = write_config(tmp_path)
    request = {"prompt": [5, 6, 7] * 20, "max_tokens": 20, "seed": 1, "logprobs": 1}
    with Server(model, *FLAGS, "-tp", 2) as local:
        expected = local.post("/v1/completions", **request)

    enter = tmp_path / "enter"
    enter.write_text(ENTER)
    enter.chmod(0o755)
    log = tmp_path / "log"
    with tempfile.TemporaryDirectory() as folder, log.open("w") as output:
        path = Path(folder) / "quire.sock"
        mpirun = f"mpirun --allow-run-as-root --enable-recovery -n 2 --host {','.join(ADDRESSES)} --bind-to none"
        serve = [QUIRE, "serve", model, *FLAGS, "--device", "cpu", "--uds", path, "-tp", 2]
        command = [enter, ADDRESSES[0], mpirun, "--mca", "plm_rsh_agent", enter, *serve]
        job = subprocess.Popen([*map(str, command), "--distributed-timeout-seconds", "3"], stderr=output)
        try:
            wait_until(lambda: job.poll() is not None or is_healthy(path), "the server to start")
            assert job.poll() is None, log.read_text()
            wait_until(lambda: " try: " in log.read_text())
            assert all(f" on {host};" in log.read_text() for host in hosts)
            reply = json.load(call(path, "POST", "/v1/completions", request))
            assert reply["system_fingerprint"] == expected["system_fingerprint"]
            assert reply["choices"] == expected["choices"]

            stream = call(path, "POST", "/v1/completions", ENDLESS)
            assert b'"choices"' in stream.readline()
            pids = processes_in(log.read_text())
            os.kill(pids[1], signal.SIGKILL)
            start = time.monotonic()
            events = [json.loads(line[6:]) for line in stream if line.startswith(b"data: {")]
            assert "the engine has stopped" in events[-1]["error"]["message"]
            assert not is_healthy(path)
            assert_all_end([*pids, job.pid], start)
        finally:
            job.terminate()
            job.wait(TIMEOUT)
