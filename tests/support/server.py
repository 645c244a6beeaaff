"""A running `quire serve`, for tests. tests/conftest.py has the servers that tests share."""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import requests

from support.binding import note_answers
from support.paths import QUIRE

TIMEOUT = 300
# With these `quire serve` stops, saying "no MODEL", once it has taken its other flags.
NAMELESS_MODEL = ["--models", "[{}]"]
SAMPLE = re.compile(r"^vllm:(\w+)\{(.*)\} (\S+)$", re.MULTILINE)


def wait_until(condition, what="the condition"):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


def run_quire(*arguments, **options):
    """Runs a command to its end, and returns the process with its output as text."""
    command = [QUIRE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **options)


def read_events(response):
    """Yields the JSON of each server-sent event, up to `[DONE]` where the protocol has one."""
    for line in response.iter_lines():
        if line == b"data: [DONE]":
            return
        if line.startswith(b"data: "):
            yield json.loads(line.removeprefix(b"data: "))


class Server:
    """`with Server(model, "--flag", "value") as server:` serves on a free loopback port, on the CPU by default.

    A model of None names none.
    """

    def __init__(self, model, *flags, env=None):
        self.log_file = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        models = [] if model is None else [model]
        command = [QUIRE, "serve", *map(str, [*models, "--port", 0, "--device", "cpu", *flags])]
        inherited = {name: value for name, value in os.environ.items() if name != "VLLM_API_KEY"}
        self.process = subprocess.Popen(command, stderr=self.log_file, env=inherited | (env or {}))
        try:
            self.name, self.url = wait_until(self._announcement, "the server to start").groups()
        except BaseException:
            self.stop()
            raise

    def _announcement(self):
        assert self.process.poll() is None, f"the server ended with status {self.process.returncode}:\n{self.log}"
        return re.search(r" serving (.+) at (\S+)\n(?s:.*) try: .*\n", self.log)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        status = self.stop()
        assert kind is not None or status == 0, f"the server ended with status {status}:\n{self.log[-4000:]}"

    def stop(self):
        """Returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
            note_answers(self.log)

    @property
    def log(self):
        return Path(self.log_file.name).read_text(errors="replace")

    @property
    def address(self):
        host, port = self.url.split("//")[1].rsplit(":", 1)
        return host, int(port)

    def request(self, method, path, **options):
        """The raw response, whatever its status. `options` are those of `requests`."""
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, timeout=TIMEOUT, **options)

    def get(self, path):
        response = self.request("GET", path)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, path, **body):
        response = self.request("POST", path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def stream(self, path, **body):
        """Every event of the streamed reply."""
        with self.request("POST", path, json=body | {"stream": True}, stream=True) as response:
            assert response.status_code == 200, response.text
            return list(read_events(response))

    def refusal(self, path, status=400, **body):
        """The `error` of a request that must fail with `status`."""
        response = self.request("POST", path, json=body)
        assert response.status_code == status, response.text
        return response.json()["error"]

    def complete(self, prompt, **fields):
        return self.post("/v1/completions", prompt=prompt, **fields)

    def chat(self, messages, **fields):
        """`messages` may be the text of one user's message."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self.post("/v1/chat/completions", messages=messages, **fields)

    def metric(self, name, label=""):
        """The sum of the samples of `vllm:name` whose labels contain `label`."""
        samples = SAMPLE.findall(self.request("GET", "/metrics").text)
        values = [float(value) for found, labels, value in samples if found == name and label in labels]
        assert values, f"there is no metric {name}"
        return sum(values)

    def openai(self, api_key="none"):
        import openai

        return openai.OpenAI(base_url=self.url + "/v1", api_key=api_key, max_retries=0, timeout=TIMEOUT)

    def anthropic(self, api_key="none"):
        import anthropic

        return anthropic.Anthropic(base_url=self.url, api_key=api_key, max_retries=0, timeout=TIMEOUT)
