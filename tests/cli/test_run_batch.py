"""`quire run-batch`."""

import json
import subprocess

import pytest
from support.paths import QUIRE
from support.server import run_quire, wait_until

HELLO = [{"role": "user", "content": "Grüß dich"}]
# The salts keep cached tokens out of the usage.
BODIES = {
    "/v1/chat/completions": {"messages": HELLO, "max_tokens": 8, "seed": 1, "cache_salt": "chat"},
    "/v1/completions": {"prompt": "Hi", "max_tokens": 8, "seed": 2},
    "/v1/responses": {"input": HELLO, "max_output_tokens": 8, "seed": 3, "cache_salt": "responses"},
    "/v1/messages": {"messages": HELLO, "max_tokens": 8, "seed": 4, "cache_salt": "messages"},
}


def line(custom_id, url="/v1/completions", **body):
    request = {"custom_id": custom_id, "method": "POST", "url": url, "body": BODIES.get(url, {}) | body}
    return json.dumps(request, ensure_ascii=False)


LINES = [line(url, url) for url in BODIES]


def timeless(body):
    return {name: value for name, value in body.items() if name not in ("created", "created_at")}


class Batch:
    def __init__(self, model, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.arguments = ["run-batch", model, "--device", "cpu", "--threads", 1, "-i", self.input, "-o", self.output]

    def attempt(self, *flags):
        return run_quire(*self.arguments, *flags)

    def run(self, text=None, encoding="utf-8"):
        if text is not None:
            self.input.write_bytes(text.encode(encoding))
        done = self.attempt("--served-model-name", "scripted", "--enable-prompt-tokens-details")
        assert done.returncode == 0, done.stderr
        self.log = done.stderr
        return [json.loads(record) for record in self.output.read_text().splitlines()]


@pytest.fixture
def batch(scripted_model, tmp_path):
    return Batch(scripted_model, tmp_path)


def bodies(records):
    return [timeless(record["response"]["body"]) for record in records]


def test_each_route_answers_as_the_server_does(batch, scripted_server):
    records = batch.run("\n".join(LINES))
    assert [record["custom_id"] for record in records] == list(BODIES)
    for record, (url, body) in zip(records, BODIES.items(), strict=True):
        assert record["error"] is None and record["response"]["status_code"] == 200
        served = scripted_server.post(url, request_id=record["id"], **body)
        assert timeless(record["response"]["body"]) == timeless(served)


def test_a_bom_crlf_and_blank_lines_change_nothing(batch):
    clean = batch.run("\n".join(LINES) + "\n")
    batch.output.unlink()
    assert bodies(batch.run("\r\n" + " \r\n\t\r\n ".join(LINES) + "\r\n\r\n", "utf-8-sig")) == bodies(clean)
    batch.run("\n".join(LINES))
    assert "4 were kept" in batch.log


def test_a_bad_line_gets_its_own_error_record(batch):
    bad = {
        '{"custom_id": "cut': "JSON",
        "[]": "object",
        '{"url": "/v1/completions", "body": {}}': "custom_id",
        line("a", "/v1/nothing"): "/v1/nothing",
        line("b", stream=True): "stream",
        line("c", temperature=-1): "temperature",
        line("c"): "earlier line",
    }
    first, *failed, last = batch.run("\n".join([LINES[0], *bad, LINES[1]]))
    assert first["error"] is None and last["error"] is None
    for number, (record, cause) in enumerate(zip(failed, bad.values(), strict=True), 2):
        assert cause in record["error"]["message"] and f"line {number}: " in batch.log
    assert [record["custom_id"] for record in failed] == [None, None, None, "a", "b", "c", "c"]
    assert failed[-2]["response"]["status_code"] == 400


def test_a_killed_run_resumes_and_keeps_what_it_had(batch):
    batch.input.write_text("\n".join(line(str(index), seed=None, max_tokens=400) for index in range(200)))
    with subprocess.Popen([QUIRE, *map(str, batch.arguments), "--max-num-seqs", "1"], stderr=subprocess.DEVNULL) as run:
        try:
            wait_until(lambda: batch.output.exists() and batch.output.read_text().count("\n") >= 3)
        finally:
            run.kill()
    *kept, last = batch.output.read_text().splitlines()
    batch.output.write_text("".join(f"{record}\n" for record in kept) + last[:100])
    records = batch.run()
    assert [record["custom_id"] for record in records] == [str(index) for index in range(200)]
    assert 2 <= len(kept) < 199 and f"{len(kept)} were kept" in batch.log
    assert all(json.loads(record) in records for record in kept)


def test_a_rerun_takes_up_mended_and_added_lines(batch):
    unseeded = line("old", seed=None)
    before = batch.run("\n".join([unseeded, line("mended", n=0)]))
    after = batch.run("\n".join([line("new"), line("mended"), unseeded]))
    assert after[2] == before[0] and [record["error"] for record in after] == [None] * 3


def test_an_output_file_that_belongs_to_something_else_is_left_alone(batch):
    def refused(cause, *flags):
        before = batch.output.read_bytes()
        done = batch.attempt(*flags)
        assert done.returncode == 1 and cause in done.stderr and batch.output.read_bytes() == before

    batch.run(LINES[0])
    refused("fingerprint", "--dtype", "float32")
    batch.input.write_text(LINES[1])
    refused("not in this input")
    batch.output.write_text("My notes")
    refused("is not a batch's result")
    batch.output = batch.input
    refused("is not a batch's result", "-o", batch.input)


def test_results_can_go_to_a_pipe(batch):
    batch.input.write_text("\n".join(LINES))
    assert len(batch.attempt("-o", "/dev/stdout").stdout.splitlines()) == len(LINES)


def test_utf_16_is_named(batch):
    batch.input.write_text(LINES[0], "utf-16")
    done = batch.attempt()
    assert done.returncode == 1 and "UTF-16" in done.stderr
