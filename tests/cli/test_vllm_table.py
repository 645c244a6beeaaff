"""vLLM's variables, and its flags that Quire does not define: each is treated as `quire help vllm` lists it."""

import ast
import fnmatch
import os
import re
import subprocess
import sys
import zipfile
from collections import namedtuple

import pytest
from support.server import NAMELESS_MODEL, Server, run_quire

SECRET = "hunter2"
Entry = namedtuple("Entry", ["names", "treatment", "value", "harmless"])


@pytest.fixture(scope="module")
def table():
    entries = []
    listing = run_quire("help", "vllm").stdout
    for treatment, lines in re.findall(r"^(Honoured|No effect|Refused)\. .*\n((?:  .*\n)+)", listing, re.M):
        for names, value, harmless in re.findall(r"^  (\S*[^\s,]) ?([A-Z.]*)(?:, unless (.*))?", lines, re.M):
            entries.append(Entry(names.split(","), treatment, value, harmless.split(" or ") if harmless else []))
    assert len(entries) == len({entry.names[0] for entry in entries}) == listing.count("\n  ") > 400
    return entries


def log_of(*flags, **variables):
    """What `serve` says of its settings. Where it takes them, it goes on to miss its model."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("VLLM_")}
    done = run_quire("serve", *NAMELESS_MODEL, *flags, env=inherited | variables)
    assert done.returncode == 1 and SECRET not in done.stderr
    return done.stderr


def log_with(entries, value=SECRET):
    flags, variables = [], {}
    for entry in entries:
        name = entry.names[-1].replace("*", "X")
        if name.startswith("VLLM_"):
            variables[name] = value
        else:
            given = f'{{"key": "{value}"}}' if entry.value == "JSON" else value
            flags += [name, given] if entry.value or "." in name else [name]
    return log_of(*flags, **variables)


def test_what_has_no_effect_gets_a_notice(table):
    ignored = [entry for entry in table if entry.treatment == "No effect"]
    log = log_with(ignored)
    assert "no MODEL" in log
    assert set(re.findall(r"(\S+) has no effect\. \S", log)) == {entry.names[0].replace("*", "X") for entry in ignored}


def test_what_is_refused_gets_a_reason_and_a_remedy_unless_it_asks_for_nothing(table):
    for entry in table:
        if entry.treatment == "Refused":
            name = entry.names[0].replace("--no-", "--").replace("*", "X").replace(".", ": ")
            assert re.search(rf"{name}: this is not supported.*?\. \S.+\. \S.+\.$", log_with([entry])), entry
            for value in entry.harmless:
                assert "no MODEL" in log_with([entry], value), entry


def test_a_refused_setting_may_be_given_as_off():
    flags = ["--no-enable-sleep-mode", "--enable-tokenizer-info-endpoint", "--tool-server", "None"]
    assert "no MODEL" in log_of(*flags, VLLM_USE_MODELSCOPE="False", VLLM_PLUGINS="")


def test_a_config_file_is_treated_likewise(tmp_path):
    (tmp_path / "c.yaml").write_text(f"moe_backend: triton\nheadless: false\nkv-cache-memory: 1G\nhf-token: {SECRET}\n")
    assert re.search("--moe-backend has no effect(?s:.*)no MODEL", log_of("--config", tmp_path / "c.yaml"))
    (tmp_path / "c.yaml").write_text("nnodes: 2\n")
    assert "--nnodes: this is not supported" in log_of("--config", tmp_path / "c.yaml")


@pytest.mark.parametrize(
    "flags",
    [["--hf-tokn", SECRET], [f"--api-kye={SECRET}"], ["--watermark-config", f'"{SECRET}'], [f"--api-key {SECRET}"]],
)
def test_a_slip_shows_no_secret(flags):
    assert re.split("[= ]", flags[0])[0] in log_of(*flags)


def test_an_unknown_variable_is_named():
    warning = "reads VLLM_APIKEY; did you mean VLLM_API_KEY?"
    log = log_of(VLLM_APIKEY=SECRET)
    assert warning in log and "no MODEL" in log
    assert warning in log_of("--fail-on-environ-validation", VLLM_APIKEY=SECRET).splitlines()[-1]


def test_the_flag_wins_over_the_variable_for_the_logs_level():
    notice = "--swap-space has no effect"
    assert notice not in log_of("--swap-space=1", "--log-level", "error")
    assert notice not in log_of("--swap-space=1", VLLM_LOGGING_LEVEL="ERROR")
    assert notice in log_of("--swap-space=1", "--log-level=info", VLLM_LOGGING_LEVEL="ERROR")
    assert "VLLM_LOGGING_LEVEL: 'loud' is not one of" in log_of(VLLM_LOGGING_LEVEL="loud")


def test_variables_stand_for_flags(scripted_model):
    variables = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}
    with Server(scripted_model, "--enable-lora", env=variables) as server:
        assert re.search(r"KV cache 1(\.00 GiB|02\d\.\d MiB)", server.log) and "has no effect" not in server.log
        assert "is not loaded" in server.request("POST", "/v1/unload_lora_adapter", json={"lora_name": "a"}).text
    assert log_of("--device", "cuda", **variables).count("has no effect") == 2


def read_vllm(wheel):
    """The names of `vllm serve`'s and `vllm run-batch`'s flags, each with whether it is a switch, and its variables."""
    sources = {name: wheel.read(name).decode() for name in wheel.namelist() if name.endswith(".py")}
    commands = ["engine/arg_utils", "entrypoints/common/cli_args", "entrypoints/launchers/run_batch"]
    with_fields = [name for name in sources if name.startswith("vllm/config/")] + [f"vllm/{n}.py" for n in commands[1:]]
    switches, flags = {}, {}
    for kind in (node for name in with_fields for node in ast.parse(sources[name]).body):
        for field in kind.body if isinstance(kind, ast.ClassDef) else []:
            if isinstance(field, ast.AnnAssign):
                name = "--" + field.target.id.replace("_", "-")
                switches[name] = ast.unparse(field.annotation) in ("bool", "bool | None")
                if kind.name.endswith("FrontendArgs"):
                    flags[name] = switches[name]
    for call in (node for name in commands for node in ast.walk(ast.parse(sources[f"vllm/{name}.py"]))):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "add_argument":
            names = [name.value for name in call.args if isinstance(name, ast.Constant) and name.value[0] == "-"]
            has_action = re.search("store_true|BooleanOptionalAction", ast.unparse(call)) is not None
            fields = ["--" + key.replace("_", "-") for key in re.findall(r"_kwargs\['(\w+)'", ast.unparse(call))]
            flags |= dict.fromkeys(names, has_action or any(map(switches.get, fields or names)))
    variables = set(re.findall(r'^    "(VLLM_\w+)":', sources["vllm/envs.py"], re.M))
    return flags, variables | set(re.findall(r'(?:environ\.get\(|getenv\()\s*"(VLLM_\w+)"', "".join(sources.values())))


@pytest.mark.long
def test_the_table_is_that_of_vllms_source(table, tmp_path):
    target = ["--only-binary", ":all:", "--no-deps", "--dest", tmp_path]
    subprocess.run([sys.executable, "-m", "pip", "download", "vllm==0.36.0", *target], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("vllm-*.whl"))) as wheel:
        flags, variables = read_vllm(wheel)
    assert len(flags) > 350 and len(variables) > 330
    for name, is_switch in flags.items():
        # Where the flag is known, the parse goes on to the next.
        log = run_quire("run-batch" if name.endswith("put-file") else "serve", name, "--next").stderr
        assert ("no flag --next" if is_switch or name == "--hf-token" else f"{name} needs a value") in log, log
    listed = {name.split(".")[0].replace("--no-", "--") for entry in table for name in entry.names}
    patterns = {name for name in listed if name.startswith("VLLM_")}
    retired = {"--disable-log-requests", "--swap-space", "--guided-decoding-backend", "--rope-scaling"}
    assert listed - patterns - set(flags) == retired | {"-O"}
    assert [name for name in variables if not any(fnmatch.fnmatch(name, pattern) for pattern in patterns)] == []
    assert [pattern for pattern in patterns if not fnmatch.filter(variables, pattern)] == []


def test_another_loaders_name_means_ours(scripted_model):
    assert run_quire("inspect", scripted_model, "--load-format", "fastsafetensors").returncode == 0
