"""Holds the tables of docs/from-vllm.md to the code, in both directions."""

import re
from collections import namedtuple

import pytest
from support.paths import ROOT
from support.server import NAMELESS_MODEL, Server, run_quire

PAGE = (ROOT / "docs/from-vllm.md").read_text()
# Ollama's and llama-server's routes have pages of their own.
API_FILES = [path for path in (ROOT / "src/api").rglob("*.cpp") if path.parent.name not in ("ollama", "llama_server")]
API_SOURCES = "".join(path.read_text() for path in sorted(API_FILES))
HELLO = [{"role": "user", "content": "Hi"}]
BODIES = {
    "/v1/completions": {"prompt": "Hi", "max_tokens": 1},
    "/v1/chat/completions": {"messages": HELLO, "max_tokens": 1},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 1},
    "/v1/messages": {"messages": HELLO, "max_tokens": 1},
}
COMPLETIONS, CHAT, RESPONSES, MESSAGES = BODIES
POOLING_BODIES = {
    "/v1/embeddings": {"input": "Hi"},
    "/pooling": {"input": "Hi"},
    "/v2/embed": {"texts": ["Hi"]},
    "/score": {"text_1": "Hi", "text_2": "Ho"},
    "/rerank": {"query": "Hi", "documents": ["Ho"]},
}
FIELD_TABLES = {
    "embeddings and pooling": ["/v1/embeddings", "/pooling"],
    "pooling": ["/pooling"],
    "Cohere's embeddings": ["/v2/embed"],
    "scores and reranking": ["/score", "/rerank"],
    "scores": ["/score"],
    "reranking": ["/rerank"],
    "every generating route": list(BODIES),
    "completions and chat completions": [COMPLETIONS, CHAT],
    "completions": [COMPLETIONS],
    "every conversation": [CHAT, RESPONSES, MESSAGES],
    "chat completions": [CHAT],
    "responses": [RESPONSES],
    "messages": [MESSAGES],
}

Entry = namedtuple("Entry", ["name", "treatment", "notes"])


def table(heading):
    entries = []
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    for names, status, notes in re.findall(r"^\| (`.*`) \| (.*?) \|(.*)\|$", section, re.MULTILINE):
        assert status in ("same", "different", "refused")
        treatment = "refused" if status == "refused" else "ignored" if "No effect" in notes else "honoured"
        entries += [Entry(name, treatment, notes) for name in re.findall(r"`(.+?)`", names)]
    assert len(entries) == len({entry.name for entry in entries}) > 0
    return entries


def names(heading, *treatments):
    return {entry.name for entry in table(heading) if entry.treatment in treatments}


def test_the_flags_are_those_of_the_help():
    own = re.findall(
        r"`(--[\w-]+)`", "".join(re.findall(r"^\| `--.*?\|", (ROOT / "docs/serving.md").read_text(), re.M))
    )
    ours = run_quire("serve", "--help").stdout.partition("\nllama-server's names:")[0]
    in_help = re.findall(r"^  (?:-\w,)?(--[\w-]+)", ours, re.MULTILINE)
    assert set(in_help) - {"--help"} == names("Flags", "honoured") | set(own)


def test_the_other_flags_and_variables_are_treated_as_listed():
    listing = run_quire("help", "vllm").stdout
    section = PAGE.split("\n## Other flags, and variables\n")[1].split("\n## ")[0]
    for treatment in ["No effect", "Refused"]:
        listed = "".join(re.findall(rf"^{treatment}\. .*\n((?:  .*\n)+)", listing, re.MULTILINE))
        examples = re.findall(r"`(.+?)`", re.search(rf"^\| {treatment}.*\|(.+)\|$", section, re.MULTILINE)[1])
        assert examples and set(examples) <= set(re.findall(r"^  ([^\s,]+)", listed, re.MULTILINE))
    honoured = re.findall(r"^\| `(VLLM_\w+)` \| `(.+?)`", section, re.MULTILINE)
    assert set(honoured) == set(re.findall(r"^  (VLLM_\w+), as (.+)", listing, re.MULTILINE))


def test_a_retired_flag_that_no_recipe_gives_is_unknown():
    for flag in ["--enable-reasoning", "--num-scheduler-steps=8", "--task=embed", "--override-pooler-config={}"]:
        done = run_quire("serve", *NAMELESS_MODEL, flag)
        assert done.returncode == 1 and flag.split("=")[0] in done.stderr and "no MODEL" not in done.stderr


def test_the_routes_are_those_that_answer(scripted_server):
    served = names("Routes", "honoured")
    assert served >= set(
        re.findall(r'Endpoint\{"\w+", "([^"]+)",(?!.*_for_(?:ollama|llama_server)|.*Protocol::ollama)', API_SOURCES)
    )
    for path, treatment, _ in table("Routes"):
        assert ("there is no route" in scripted_server.request("GET", path).text) == (treatment == "refused"), path


@pytest.fixture(scope="module")
def embedder(scripted_model):
    with Server(scripted_model, "--convert", "embed", "--hf-overrides", '{"is_matryoshka": true}') as server:
        yield server


@pytest.mark.parametrize(("heading", "routes"), FIELD_TABLES.items())
def test_each_field_is_treated_as_listed(scripted_server, embedder, heading, routes):
    def treatment_of(route, field):
        # A value that is set, and that hardly any field takes.
        value = {"best_of": 2, "store": True, "chat_template_kwargs": {}}.get(field, [[-1.5]])
        server = scripted_server if route in BODIES else embedder
        response = server.request("POST", route, json=(BODIES | POOLING_BODIES)[route] | {field: value})
        assert response.status_code in (200, 400), response.text
        if f"`{field}` is not supported" in response.text:
            return "refused"
        return "ignored" if response.headers.get("x-quire-ignored-fields") == field else "honoured"

    for route in routes:
        assert treatment_of(route, "no_such_field") == "ignored"
        for field, treatment, _ in table(f"Fields of {heading}"):
            assert treatment_of(route, field) == treatment, (route, field)


def test_every_field_that_the_code_reads_is_listed():
    read = set(re.findall(r'(?:body\.take\(|body\.refuse\(|Refusal\{|GrammarField\{.*, )"(\w+)"', API_SOURCES))
    listed = {entry.name for heading in FIELD_TABLES for entry in table(f"Fields of {heading}")}
    assert len(read) > 70
    of_other_routes = {"return_token_strs", "tokens", "lora_name", "lora_path", "load_inplace"}
    of_speech = {"timestamp_granularities", "chunking_strategy", "language", "languages", "to_language"}
    assert read - listed == of_other_routes | of_speech | {"stream_include_usage", "stream_continuous_usage_stats"}


def test_the_metrics_are_those_that_are_exported(scripted_model):
    with Server(scripted_model, "--enable-lora") as server:
        exported = set(re.findall(r"^# TYPE vllm:(\w+)", server.request("GET", "/metrics").text, re.MULTILINE))
    assert exported == names("Metrics", "honoured")
