"""Plugins, built outside the checkout against an installed tree, and run by that tree."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support import oracle
from support.adapters import served_logprobs
from support.installing import TINY, TINY_FLAGS, install_and_move, run, run_python
from support.paths import ROOT
from support.random_models import randomise, save_model
from support.server import Server

TOKENS = np.random.default_rng(0).integers(3, 331, 40).tolist()
FLAGS = ["--dtype", "float32", "--threads", 1, "--kv-cache-memory-bytes", "32M", "--skip-tokenizer-init"]
FLAGS += ["--max-logprobs", -1, "--max-model-len", 128]
TOOL = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}}}
TOOLS = [{"type": "function", "function": TOOL}]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install_and_move(tmp_path_factory.mktemp("prefix"))


@pytest.fixture(autouse=True)
def installed_command(prefix, monkeypatch):
    monkeypatch.setattr("support.server.QUIRE", prefix / "bin/quire")


@pytest.fixture(scope="module")
def built(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    source = shutil.copytree(prefix / "share/doc/quire/examples/plugin", folder / "source")
    shutil.copy(Path(__file__).with_name("odd_plugin.cpp"), source)
    with (source / "CMakeLists.txt").open("a") as file:
        file.write("add_library(odd MODULE odd_plugin.cpp)\ntarget_link_libraries(odd PRIVATE quire::plugin)\n")
    strict = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wno-missing-field-initializers -Werror"
    run("cmake", "-S", source, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", strict)
    run("cmake", "--build", folder, "--parallel", 2)
    return folder


@pytest.fixture(scope="module")
def example(built):
    return built / "libexample.so"


@pytest.fixture(scope="module")
def odd(built):
    return built / "libodd.so"


@pytest.fixture(scope="module")
def model():
    sizes = {"vocab_size": 331, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2}
    config = transformers.Starcoder2Config(
        **sizes, num_attention_heads=4, sliding_window=17, bos_token_id=None, eos_token_id=None
    )
    torch.manual_seed(0)
    return randomise(transformers.Starcoder2ForCausalLM._from_config(config, attn_implementation="eager"))


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save_model(model, tmp_path_factory.mktemp("starcoder2"))


def refusal(prefix, *arguments):
    done = subprocess.run([prefix / "bin/quire", "inspect", *arguments], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    return done.stderr


def test_a_plugin_exports_its_entry_point_alone(example):
    assert run("nm", "--dynamic", "--defined-only", "--format=just-symbols", example).split() == ["quire_open_plugin"]


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param([], id="alone"),
        pytest.param(["-tp", 2], id="ranks"),
        pytest.param(["--device", "cuda"], id="cuda", marks=pytest.mark.gpu),
    ],
)
def test_the_examples_family_matches_transformers(example, model, folder, flags):
    with Server(folder, *FLAGS, *flags, "--plugin", example) as server:
        served = served_logprobs(server, None, TOKENS)
    error = oracle.worst_logprob_error(oracle.transformers_logits(model, TOKENS)[:-1], served)
    print(f"worst logprob error {error:.2e}")
    assert error <= oracle.RANDOM_MODEL_TOLERANCE


def test_a_folder_of_models_offers_those_that_a_plugin_runs(example, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "coder")
    with Server(TINY, *FLAGS, "--load-format", "dummy", "--models-dir", tmp_path, "--plugin", example) as server:
        assert server.complete(TOKENS, model="coder", max_tokens=2)["usage"]["completion_tokens"] == 2


def test_the_examples_rule_matches_transformers_with_drafts_and_neighbours(example, model, folder):
    prompt = TOKENS[:6] * 3
    sizes = [0, 1, 2, 3]
    # The bias makes the model repeat itself, so that there are drafts and the rule has work.
    bias = {str(token): 20 for token in prompt}
    settings = {"max_new_tokens": 40, "do_sample": False, "sequence_bias": {(int(token),): 20.0 for token in bias}}
    expected = [
        model.generate(torch.tensor([prompt]), no_repeat_ngram_size=size, **settings)[0, len(prompt) :].tolist()
        for size in sizes
    ]
    assert len(set(map(tuple, expected))) == len(sizes)

    def generate(size):
        fields = {"max_tokens": 40, "temperature": 0, "logit_bias": bias, "return_token_ids": True}
        reply = server.complete(prompt, vllm_xargs={"no_repeat_ngram_size": size or None}, **fields)
        return reply["choices"][0]["token_ids"]

    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "adaptive": False}
    with Server(folder, *FLAGS, "--speculative-config", json.dumps(drafts), "--plugin", example) as server:
        with ThreadPoolExecutor(len(sizes)) as pool:
            assert list(pool.map(generate, sizes)) == expected
        assert server.metric("spec_decode_num_draft_tokens_total") > 0
        body = {"prompt": prompt, "vllm_xargs": {"no_repeat_ngram_size": "many"}}
        assert re.search("no_repeats.*no_repeat_ngram_size", server.refusal("/v1/completions", **body)["message"])
        body = {"prompt": prompt, "vllm_xargs": {"no_repeat_ngram_size": 2}, "use_beam_search": True}
        assert "logits rule no_repeats" in server.refusal("/v1/completions", **body)["message"]


def test_two_plugins_give_a_dialect_a_reasoning_format_and_a_rule(example, odd, scripted_model):
    template = "{{ tools | tojson }} Call with <run NAME>{}</run>.{% for m in messages %}{{ m.content }}{% endfor %}"
    flags = ["--threads", 1, "--chat-template", template, "--reasoning-parser", "muse", "--plugin", example, odd]
    with Server(scripted_model, *flags) as server:
        assert "tool calls: run; reasoning: muse" in server.log
        assert re.search("warning.* this Llama is the plugin's", server.log)
        text = '<muse>Rain?</muse><run weather>{"city": "Oslo"}</run>'
        free = server.chat("Hi", tools=TOOLS, vllm_xargs={"say": text}, max_tokens=len(text))
        assert free["choices"][0]["message"]["reasoning"] == "Rain?"
        # Here the rule narrows what a grammar allows.
        forced = server.chat("Hi", tools=TOOLS, tool_choice="required", vllm_xargs={"say": text}, max_tokens=len(text))
        for reply in (free, forced):
            [call] = reply["choices"][0]["message"]["tool_calls"]
            assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == (
                "weather",
                {"city": "Oslo"},
            )

        for text, cause in [("stray token", "is not a token id"), ("no number", "a bias is nan"), ("throw", "thrown")]:
            error = server.refusal("/v1/completions", 500, prompt="a", vllm_xargs={"say": text})
            assert re.search(f"the logits rule dictate: .*{cause}", error["message"])
        assert server.complete("a", vllm_xargs={"say": "xy"}, max_tokens=5)["choices"][0]["text"] == "xyxyx"


def test_a_plugin_serves_only_the_models_that_name_it_and_is_in_their_fingerprints(
    example, odd, folder, prefix, tmp_path
):
    code = """
import json, shutil, sys
from quire import LLM, SamplingParams
tiny, starcoder2, example, odd, copy = sys.argv[1:]
def load(model=tiny, **options):
    return LLM(model, device="cpu", threads=1, kv_cache_memory_bytes=2**25, **options)
def reply(extra_args=None, **options):
    params = SamplingParams(temperature=0, max_tokens=4, logprobs=0, extra_args=extra_args)
    [result] = load(load_format="dummy", **options).generate("abc", params, use_tqdm=False)
    return result.system_fingerprint, result.outputs[0].cumulative_logprob, result.outputs[0].text
def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ValueError as error:
        return str(error)
shutil.copy(example, copy)
results = [reply(), reply(plugin=odd), reply(plugin=example), reply(plugin=[copy, example]), reply()]
results += [reply({"say": "ba"}, plugin=odd)[2], refusal(reply, {"say": "ba"})]
load(starcoder2, skip_tokenizer_init=True, plugin=example)
results += [refusal(load, starcoder2, skip_tokenizer_init=True)]
shutil.move(shutil.copy(odd, copy + ".new"), copy)
print(json.dumps(results + [refusal(reply, plugin=copy)]))
"""
    site = install_and_move(tmp_path, "--component", "python")
    printed = run_python(site, code, TINY, folder, example, odd, tmp_path / "copy.so")
    plain, replaced, unused, copied, again, said, no_rule, no_family, changed = json.loads(printed)
    assert plain == again and unused == copied and len({plain[0], replaced[0], unused[0]}) == 3
    assert unused[1] == plain[1] != replaced[1] and said == "baba"
    assert "no plugin has a logits rule" in no_rule and "Starcoder2ForCausalLM is not supported" in no_family
    assert "copy.so has changed since this process loaded it" in changed


@pytest.mark.parametrize("library", ["libquire.so", "libquire.a"])
def test_the_c_libraries_load_a_plugin(prefix, example, tmp_path, library):
    flags = run("pkg-config", "--static", "--libs-only-l", prefix / "lib/pkgconfig/quire.pc").split()
    flags = [prefix / "lib" / library, *(flag for flag in flags if flag != "-lquire"), f"-Wl,-rpath,{prefix}/lib"]
    run("cc", "-I", prefix / "include", ROOT / "examples/generate.c", *flags, "-o", tmp_path / "generate")
    command = [tmp_path / "generate", TINY, "abc", *TINY_FLAGS, "--device=cpu"]
    command += ['--hf-overrides={"architectures": ["Starcoder2ForCausalLM"], "num_key_value_heads": 1}']
    assert "is not supported" in subprocess.run(command, capture_output=True, text=True).stderr
    assert run(*command, "--plugin", example.name, cwd=example.parent).startswith("abc")


def test_what_is_not_a_plugin_for_this_quire_is_refused_by_name(prefix, example, odd, folder, tmp_path, monkeypatch):
    whole = example.read_bytes()
    [stamp] = re.findall(rb"quire-plugin-interface: \S+ \(headers \w+\)", whole)
    version = stamp.split()[1]
    other = re.sub(rb"\d", b"9", version)
    files = {
        f"was built for Quire {other.decode()} .* this is Quire {version.decode()} ": whole.replace(
            stamp, stamp.replace(version, other)
        ),
        r"was built for Quire \S+ \(headers \w+z\)": whole.replace(stamp, stamp[:-2] + b"z)"),
        "is cut short": whole[: len(whole) // 2],
        "is not a shared library": (ROOT / "examples/plugin/example.cpp").read_bytes(),
        "is not a plugin of Quire's": Path(shutil.which("true")).read_bytes(),
    }
    for cause, content in files.items():
        (tmp_path / "bad.so").write_bytes(content)
        assert re.search(f"--plugin: .*bad.so {cause}", refusal(prefix, folder, "--plugin", tmp_path / "bad.so"))
    assert "cannot open absent.so" in refusal(prefix, folder, "--plugin", "absent.so")
    assert "a MODEL goes before --plugin" in refusal(prefix, "--plugin", example, folder)
    monkeypatch.setenv("ODD_PLUGIN_IS_BROKEN", "1")
    assert "libodd.so has a tool dialect without" in refusal(prefix, folder, "--plugin", odd)


def test_ranks_with_different_plugins_do_not_start(prefix, example, odd, folder):
    command = [prefix / "bin/quire", "bench", folder, "--device", "cpu", "--threads", "1", "-tp", "2", "--plugin"]
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "1"]
    words = [*launcher, *command, example, ":", "-n", "1", *command, example, odd]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0 and "differ in their plugins" in done.stderr
