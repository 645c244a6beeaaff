"""The command line: help, vLLM's syntax, and --config."""

import re
import subprocess

import pytest
from support.paths import QUIRE
from support.server import Server, run_quire

HELLO = [{"role": "user", "content": "Hi"}]
SHOW_VARIABLES = "{{ a | tojson }} {{ b | tojson }}"
CONFIG = f"""\
# Settings
served-model-name: [one, two]
max_model_len: 1K
enable-prefix-caching: false
chat-template: "{SHOW_VARIABLES}"
default-chat-template-kwargs:
  a: {{x: [1, "2"]}}
  b: off
trust-remote-code: true
"""


def settings(server):
    """What the flags of CONFIG come to, as a client sees it."""
    models = server.get("/v1/models")["data"]
    prompt = bytes(server.post("/tokenize", messages=HELLO)["tokens"]).decode()
    caching = re.search(r'enable_prefix_caching="(\w+)"', server.request("GET", "/metrics").text)[1]
    return [model["id"] for model in models], models[0]["max_model_len"], caching, prompt


EXPECTED = ["one", "two"], 1024, "False", '{"x": [1, "2"]} false'


def test_each_command_has_help_with_an_example():
    commands = re.findall(r"^  (\S+(?: \S+)?)  ", run_quire("--help").stdout, re.MULTILINE)
    assert {"serve", "chat", "run-batch", "pull", "bench", "bench serve"} <= set(commands)
    for command in commands:
        done = run_quire(*command.split(), "--help")
        assert done.returncode == 0 and f"Example:\n  quire {command}" in done.stdout
        assert run_quire("help", *command.split()).stdout == done.stdout
    assert run_quire("help").stdout == run_quire("--help").stdout
    assert run_quire("version").stdout == run_quire("--version").stdout
    assert re.fullmatch(r"quire \d+\.\d+\.\d+\n", run_quire("--version").stdout)


def test_the_binary_needs_only_libraries_that_every_distribution_has():
    dynamic = subprocess.run(["readelf", "--dynamic", QUIRE], capture_output=True, text=True, check=True).stdout
    common = {"c", "m", "stdc++", "gcc_s", "curl", "ssl", "crypto", "pcre2-8", "xxhash"}
    assert set(re.findall(r"\[lib(.+?)\.so", dynamic)) <= common


def test_minus_one_lifts_a_limit(scripted_model):
    with Server(scripted_model, "--max-model-len", -1, "--max-logprobs", -1) as server:
        [choice] = server.chat("Hi", max_tokens=1, logprobs=True, top_logprobs=100)["choices"]
        assert len(choice["logprobs"]["content"][0]["top_logprobs"]) == 100


def test_vllms_syntax(scripted_model):
    flags = "--served_model one two --max-model-len=1K --no-enable_prefix -tp 1 -O3 -ep --hf-token -n1"
    dotted = '--default-chat-template-kwargs.a.x+ 1,"2" --default_chat_template_kwargs.b=false'
    with Server(
        f"--model={scripted_model}", *flags.split(), *dotted.split(), "--chat-template", SHOW_VARIABLES
    ) as server:
        assert settings(server) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_config_file_as_editors_save_it(scripted_model, tmp_path, encoding, newline):
    (tmp_path / "c.yaml").write_text(f"{CONFIG}model: {scripted_model}\n", encoding, newline=newline)
    with Server(f"--config={tmp_path / 'c.yaml'}") as server:
        assert settings(server) == EXPECTED


def test_the_command_line_wins_over_the_config_file(scripted_model, tmp_path):
    (tmp_path / "c.yaml").write_text(f"model: /nowhere\n{CONFIG}")
    flags = ["--max-model-len", "1k", "--config", tmp_path / "c.yaml", "--enable-prefix-caching"]
    with Server(scripted_model, *flags) as server:
        assert settings(server)[:3] == (["one", "two"], 1000, "True")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prot: 1", "there is no flag --prot"),
        ("port: [1, 2]", "port must be one value"),
        ("port: many", "--port: 'many' is not an integer"),
        ("enforce-eager: maybe", "enforce-eager must be true or false"),
        ("port: 1\nport: 2", "port is set twice"),
        ("port: 1\n---\nport: 2", "more than one document"),
        ("- port", "must be a map"),
        ("port: [", "line 1"),
    ],
)
def test_a_bad_config_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    done = run_quire("serve", "--config", tmp_path / "c.yaml")
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--frobnicate", "--frobnicate"),
        ("--port 70000", "--port"),
        ("--dtype int3", "int3"),
        ("--max-model-len 99999", "--max-model-len"),
        ("--hf-overrides {", "--hf-overrides"),
        ("--tool-call-parser nobody", "nobody"),
        ("--override-generation-config.num_beams 2", "num_beams"),
        ("--structured-outputs-config.backend outlines", "outlines"),
        ("--chat-template no/such/file.jinja", "no/such/file.jinja"),
    ],
)
def test_a_bad_flag_is_named(scripted_model, arguments, cause):
    done = run_quire("serve", scripted_model, "--port", 0, *arguments.split())
    assert done.returncode == 1 and cause in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("command", ["serve", "run-batch", "bench serve"])
def test_no_flag_takes_the_next_flag_for_its_value(command):
    usage = run_quire(*command.split(), "--help").stdout
    flags = re.findall(r"^  (?:-\w,)?(--[\w-]+)(?!\S*--no-)\S* [A-Z]", usage, re.MULTILINE)
    assert len(flags) > 20
    for flag in flags:
        done = run_quire(*command.split(), flag, "--help")
        assert done.returncode == 1 and f"{flag} needs a value" in done.stderr, flag


@pytest.mark.parametrize("following", ["-tp", "-O3", "--max_model_len=1", "--chat-template=a b", "--misspelt", "--"])
def test_a_flag_is_known_in_each_spelling(following):
    assert "--tokenizer needs a value" in run_quire("serve", "--tokenizer", following, "1").stderr


def test_a_value_may_start_with_a_dash(scripted_model):
    flags = ["--served-model-name=--a_b", "-1", "--root-path=", "--seed", "-5", "--chat-template", "--- {{ 1 }}"]
    with Server(scripted_model, *flags) as server:
        assert settings(server)[::3] == (["--a_b", "-1"], "--- 1")


@pytest.mark.parametrize(("arguments", "cause"), [([], "Usage"), (["serv"], "'serv'"), (["chat"], "no MODEL")])
def test_a_missing_command_or_model_is_named(arguments, cause):
    done = run_quire(*arguments)
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sevre", "there is no command 'sevre'; did you mean serve?"),
        ("help chta", "did you mean chat?"),
        ("serve --prot 1", "there is no flag --prot; did you mean --port?"),
        ("serve --no-enforce-eagre", "did you mean --no-enforce-eager?"),
        ("serve -quantization fp8", "did you mean --quantization?"),
        ("serve --first 1 --second 2", "there is no flag --first; --help lists them"),
        ("serve -fitt 99", "there is no flag -fitt"),
        ("serve -ngl 20", "a model runs on one device"),
        ("chat -help", "there is no flag -help"),
        ("serve --max-num-queued 1", "--max-num-queued could be --max-num-queued-reqs or --max-num-queued-tokens"),
        ("chat one two three", "no flag takes 'two three'"),
        ("serve --port.a 1", "--port does not take JSON"),
        ("serve --spec-tokens 2 -sc.num_speculative_tokens 3", "num_speculative_tokens is given twice"),
        ("serve --spec-method ngram --spec-tokens 99", "`num_speculative_tokens` must be an integer from 1 to 32"),
        ("serve --tokenizer-revision v2", "quire pull MODEL --revision v2"),
        ("serve --tokenizer-revision v2 --revision v2 --models [{}]", "no MODEL"),
    ],
)
def test_a_slip_is_named_with_what_may_be_meant(arguments, cause):
    done = run_quire(*arguments.split())
    assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr
