"""`quire bench serve`, against Quire and against a server of another make."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from support.server import run_quire
from tokenizers import Tokenizer

ENVIRONMENT = os.environ | {"no_proxy": "*", "OPENAI_API_KEY": "key", "HF_HUB_OFFLINE": "1"}


def bench(url, *flags):
    return run_quire("bench", "serve", "--base-url", url, *flags, env=ENVIRONMENT)


def results(url, *flags):
    done = bench(url, "--json", "--save-detailed", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Other(BaseHTTPRequestHandler):
    """Opens with a role, pauses, writes CRLF, gives no usage, and fails as the prompt says."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.headers, body))
        prompt = body["messages"][0]["content"]
        self.send_response(429 if prompt == "refuse" else 200)
        self.end_headers()
        if prompt == "refuse":
            self.wfile.write(b"slow down")
            return
        self.event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        time.sleep(0.2)
        for text in ["ab", "cde"]:
            self.event({"choices": [{"delta": {"content": text}}]})
        self.event({"error": "broke"} if prompt == "break" else {"choices": [{"delta": {}, "finish_reason": "stop"}]})
        self.wfile.write(b": a comment\r\n\r\ndata:[DONE]\r\n\r\n")

    def event(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\r\n\r\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def other(scripted_model):
    with ThreadingHTTPServer(("127.0.0.1", 0), Other) as server:
        server.seen = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.flags = ["--backend", "openai-chat", "--model", "theirs", "--tokenizer", scripted_model]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_figures_follow_from_each_requests_times(scripted_server):
    before = [scripted_server.metric(name) for name in ["prompt_tokens_total", "generation_tokens_total"]]
    sizes = ["--num-prompts", 24, "--random-input-len", 100, "--random-output-len", 20, "--random-range-ratio", 0.5]
    latencies = ["--percentile-metrics", "ttft,tpot,itl,e2el", "--metric-percentiles", "25, 99.9"]
    result = results(scripted_server.url, *sizes, *latencies, "--max-concurrency", 3, "--goodput", "ttft:1e6")
    after = [scripted_server.metric(name) for name in ["prompt_tokens_total", "generation_tokens_total"]]
    assert [result["total_input_tokens"], result["total_output_tokens"]] == list(np.subtract(after, before))
    assert 50 <= min(result["input_lens"]) < max(result["input_lens"]) <= 150
    assert 10 <= min(result["output_lens"]) < max(result["output_lens"]) <= 30
    assert result["request_goodput"] == result["request_throughput"] == pytest.approx(24 / result["duration"])
    assert result["output_throughput"] == pytest.approx(sum(result["output_lens"]) / result["duration"])

    starts, ttfts, ends = (np.array(result[name]) for name in ["start_times", "ttfts", "latencies"])
    assert max(sum((starts <= start) & (start < starts + ends)) for start in starts) == 3
    tpots = (ends - ttfts) / (np.array(result["output_lens"]) - 1)
    for name, seconds in {"ttft": ttfts, "tpot": tpots, "itl": np.concatenate(result["itls"]), "e2el": ends}.items():
        expected = [np.mean(seconds), np.median(seconds), np.std(seconds), *np.percentile(seconds, [25, 99.9])]
        found = [result[f"{figure}_{name}_ms"] / 1000 for figure in ["mean", "median", "std", "p25", "p99.9"]]
        assert found == pytest.approx(expected)


def test_a_paced_run_with_a_prefix_is_printed_and_saved(scripted_server, tmp_path):
    hits = scripted_server.metric("prefix_cache_hits_total")
    flags = ["--num-prompts", 4, "--input-len", 30, "--output-len", 2, "--random-prefix-len", 200, "--seed", 9]
    flags += ["--request-rate", 20, "--burstiness", "inf", "--metadata", "card=none", "--save-detailed"]
    for _ in range(2):
        done = bench(scripted_server.url, *flags, "--append-result", "--result-filename", tmp_path / "runs.json")
        assert "Total input tokens:                      920\n" in done.stdout and "P99 TTFT (ms):" in done.stdout
    first, second = map(json.loads, (tmp_path / "runs.json").read_text().splitlines())
    assert first["input_lens"] == [230] * 4 and second["card"] == "none"
    assert all(start >= (index + 1) / 20 for index, start in enumerate(first["start_times"]))
    assert scripted_server.metric("prefix_cache_hits_total") - hits >= 7 * 192


def test_random_prompts_have_their_length_in_a_real_vocabulary(chat_server):
    flags = ["--num-prompts", 3, "--random-input-len", 40, "--random-output-len", 1]
    assert results(chat_server.url, *flags)["input_lens"] == [40] * 3


def test_another_servers_stream_is_timed_from_its_first_text(other, scripted_model):
    fields = ["--top-k", 5, "--extra-body", '{"stream_options": null}', "--header", "X-Team=a=b", "--num-warmups", 1]
    result = results(other.url, *other.flags, *fields, "--num-prompts", 2, "--input-len", 12, "--goodput", "ttft:100")
    assert min(result["ttfts"]) >= 0.2 and list(map(len, result["itls"])) == [1, 1]
    assert (result["output_lens"], result["input_lens"], result["request_goodput"]) == ([5, 5], [12, 12], 0)
    assert len(other.seen) == 3
    headers, body = other.seen[0]
    assert (headers["Authorization"], headers["X-Team"]) == ("Bearer key", "a=b")
    tokenizer = Tokenizer.from_file(str(scripted_model / "tokenizer.json"))
    assert len(tokenizer.encode(body.pop("messages")[0]["content"]).ids) == 12
    sent = {"model": "theirs", "stream": True, "ignore_eos": True, "max_completion_tokens": 128}
    assert body == sent | {"top_k": 5, "stream_options": None}


def test_sharegpts_prompts_are_sent_and_failures_counted(other, tmp_path):
    talks = [["hello", "a reply"], ["refuse", "a reply"], ["break", "a reply"], ["lonely"], ["x" * 2000, "too long"]]
    entries = [{"conversations": [{"value": text} for text in talk]} for talk in talks]
    path = tmp_path / "sharegpt.json"
    path.write_text(json.dumps(entries, indent=1), encoding="utf-8-sig", newline="\r\n")
    dataset = ["--dataset-name", "sharegpt", "--dataset-path", path, "--num-prompts", 3]
    done = bench(other.url, *other.flags, *dataset, "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["completed"], result["failed"]) == (1, 1, 2)
    assert "HTTP 429: slow down" in done.stderr and "broke" in done.stderr
    assert {(body["max_completion_tokens"], "ignore_eos" in body) for _, body in other.seen} == {(8, False)}


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--request-rate", 0], "--request-rate"),
        (["--goodput", "itl:5"], "--goodput"),
        (["--metric-percentiles", "50,101"], "--metric-percentiles"),
        (["--dataset-name", "sharegpt"], "--dataset-path"),
        (["--endpoint", "/v1/chat/completions"], "--backend openai-chat"),
        (["--tokenizer", "/missing"], "--tokenizer"),
        (["--num-prompts", 1, "--save-result", "--result-filename", "/missing/result.json"], "cannot write"),
    ],
)
def test_a_mistake_is_named_before_any_load(scripted_server, flags, reason):
    before = scripted_server.metric("prompt_tokens_total")
    done = bench(scripted_server.url, *flags)
    assert done.returncode == 1 and reason in done.stderr
    assert scripted_server.metric("prompt_tokens_total") == before
