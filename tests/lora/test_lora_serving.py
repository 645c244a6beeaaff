"""Adapters in a running server: batches, slots, the cache, the routes, and what is refused."""

import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.adapters import adapt
from support.drafter_models import Mtp
from support.mock_hub import REPO, MockHub
from support.random_models import random_model, save_model
from support.server import Server, read_events, run_quire, wait_until

LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
WEIGHTS = "adapter_model.safetensors"
PROMPT = list(range(3, 73))
ADAPTERS = {"a": {"r": 16}, "b": {"r": 3, "target_modules": ["q_proj", "up_proj"]}, "c": {"r": 40}, "d": {"r": 8}}
COMMON = ["--skip-tokenizer-init", "--served-model-name", "base", "--kv-cache-memory-bytes", "64M"]
LORA = ["--enable-lora", "--max-lora-rank", 64]


@pytest.fixture(scope="module")
def model():
    # Every column count is a multiple of 256, which Hopper's own kernels need.
    shape = {"hidden_size": 256, "intermediate_size": 1280, "num_attention_heads": 4, "head_dim": 64}
    return random_model("LlamaForCausalLM", num_hidden_layers=2, **shape)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    save_model(model, folder / "base")
    for seed, (name, settings) in enumerate(ADAPTERS.items()):
        adapt(model, folder / name, seed, **settings)
    return folder


def modules(folder):
    return ["--lora-modules", *(f"{name}={folder / name}" for name in ADAPTERS)]


@pytest.fixture(scope="module")
def server(folder):
    flags = ["--allow-runtime-lora-updating", "--enable-prompt-tokens-details", "--threads", 1]
    with Server(folder / "base", *COMMON, *LORA, *modules(folder), *flags) as server:
        yield server


def generate(server, name, prompt=PROMPT, tokens=12):
    fields = {"seed": 1, "logprobs": 3, "ignore_eos": True, "return_token_ids": True}
    return server.complete(prompt, model=name, max_tokens=tokens, **fields)


def bits(reply):
    return reply["choices"][0]["token_ids"], reply["choices"][0]["logprobs"]["top_logprobs"]


@pytest.mark.parametrize(
    ("device", "ways"),
    [
        ("cpu", [["--threads", 2], ["--cpu-tier", "portable", "--max-loras", 2, "--max-num-batched-tokens", 13]]),
        pytest.param(
            "cuda",
            [[], ["--enforce-eager"], ["--max-loras", 2, "--max-num-batched-tokens", 13]],
            marks=pytest.mark.gpu,
        ),
    ],
)
def test_bits_do_not_depend_on_the_adapters_in_the_batch(folder, device, ways):
    random = np.random.default_rng(0)
    names = ["base", *ADAPTERS]
    count, longest = (20, 40) if device == "cpu" else (120, 300)
    # Some prompts begin alike, so that a page of another adapter would be found if it could be.
    prompts = [
        PROMPT[: i % 3 * 20] + random.integers(3, 331, random.integers(1, longest)).tolist() for i in range(count)
    ]
    requests = [(names[i % len(names)], prompt, 4 + i % 9) for i, prompt in enumerate(prompts)]
    flags = [folder / "base", *COMMON, *LORA, *modules(folder), "--device", device]
    with Server(*flags, "--no-enable-prefix-caching", "--threads", 1) as server:
        alone = [generate(server, *request) for request in requests]
        assert len({json.dumps(bits(generate(server, name))) for name in names}) == len(names)
    for way in ways:
        with Server(*flags, *([] if "--max-loras" in way else ["--max-loras", 4]), *way) as server:
            with ThreadPoolExecutor(len(requests)) as pool:
                together = list(pool.map(lambda request: generate(server, *request), requests))  # noqa: B023
            if "--max-num-batched-tokens" not in way:
                assert server.metric("iteration_tokens_total_count") < sum(tokens for *_, tokens in requests)
            assert (server.metric("lora_loads_total") > len(ADAPTERS)) == ("--max-loras" in way)
        for mine, theirs in zip(alone, together, strict=True):
            assert mine["system_fingerprint"] == theirs["system_fingerprint"] and bits(mine) == bits(theirs)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_drafters_change_no_bit_of_an_adapted_reply(tmp_path, device):
    target = random_model("Qwen3_5ForCausalLM")
    adapt(target, tmp_path / "a", lora_alpha=1)
    base = Mtp(target).save(tmp_path)
    flags = [base, *COMMON, *LORA, "--lora-modules", f"a={tmp_path / 'a'}", "--device", device, "--threads", 1]
    drafts = {"num_speculative_tokens": 2, "adaptive": False}
    replies = []
    small = save_model(random_model("LlamaForCausalLM", num_hidden_layers=1), tmp_path / "small")
    for config in [None, {"method": "mtp"}, {"method": "draft_model", "model": str(small)}]:
        speculation = ["--speculative-config", json.dumps(config | drafts)] if config else []
        with Server(*flags, *speculation) as server, ThreadPoolExecutor(2) as pool:
            replies.append([bits(reply) for reply in pool.map(generate, [server] * 2, ["a", "base"])])
            assert (server.metric("spec_decode_num_draft_tokens_total") > 0) == bool(config)
            assert server.log.count(" adapters: ") == 1
    assert replies[0] == replies[1] == replies[2]


def test_the_base_model_keeps_its_bits(server, folder):
    with Server(folder / "base", *COMMON) as plain:
        assert bits(generate(plain, "base")) == bits(generate(server, "base"))
        assert "lora" not in plain.request("GET", "/metrics").text


def test_adapters_are_listed_and_named_in_replies(server, folder):
    listed = {entry["id"]: (entry["root"], entry["parent"]) for entry in server.get("/v1/models")["data"]}
    assert listed.pop("base")[1] is None
    assert listed == {name: (str(folder / name), "base") for name in ADAPTERS}
    base, first, second = (generate(server, name) for name in ("base", "a", "b"))
    assert (base["model"], first["model"]) == ("base", "a")
    assert re.fullmatch(base["system_fingerprint"] + "-lora-[0-9a-f]{16}", first["system_fingerprint"])
    assert first["system_fingerprint"] != second["system_fingerprint"]
    assert server.refusal("/v1/completions", 404, model="e", prompt=PROMPT)["code"] == "model_not_found"


def test_the_cache_follows_an_adapters_content_and_not_its_name(server, folder):
    prompt = PROMPT[::-1]

    def cached_and_bits(name):
        reply = generate(server, name, prompt)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 0, bits(reply)

    server.post(LOAD, lora_name="mine", lora_path=str(folder / "a"))
    assert not cached_and_bits("base")[0]
    hit, first = cached_and_bits("mine")
    assert not hit and cached_and_bits("a") == (True, first)

    assert "already been loaded" in server.refusal(LOAD, lora_name="mine", lora_path=str(folder / "d"))["message"]
    server.post(LOAD, lora_name="mine", lora_path=str(folder / "d"), load_inplace=True)
    hit, second = cached_and_bits("mine")
    assert not hit and second != first and cached_and_bits("d") == (True, second)

    server.refusal(LOAD, 404, lora_name="mine", lora_path=str(folder / "base"), load_inplace=True)
    assert cached_and_bits("mine") == (True, second)
    server.post(UNLOAD, lora_name="mine")
    server.refusal(UNLOAD, 404, lora_name="mine")
    server.refusal("/v1/completions", 404, model="mine", prompt=prompt)


def test_an_open_request_keeps_its_adapter_and_shows_in_the_metric(server, folder):
    def labels():
        text = server.request("GET", "/metrics").text
        found, value = re.search(r"^vllm:lora_requests_info\{(.*)\} (\d+)$", text, re.MULTILINE).groups()
        assert abs(int(value) - time.time()) < 300
        return found

    server.post(LOAD, lora_name='go"ne', lora_path=str(folder / "a"))
    body = {"prompt": PROMPT, "seed": 1, "ignore_eos": True, "return_token_ids": True, "stream": True}
    with ThreadPoolExecutor(1) as pool:
        with server.request(
            "POST", "/v1/completions", json=body | {"model": 'go"ne', "max_tokens": 4000}, stream=True
        ) as r:
            server.post(UNLOAD, lora_name='go"ne')
            waiting = pool.submit(generate, server, "b")
            wanted = r'max_lora="1",running_lora_adapters="go\"ne",waiting_lora_adapters="b"'
            wait_until(lambda: wanted in labels())
            events = read_events(r)
            tokens = [token for _ in range(100) for token in next(events)["choices"][0]["token_ids"]]
        assert bits(waiting.result()) == bits(generate(server, "b"))
    assert tokens == bits(generate(server, "a", tokens=len(tokens)))[0]
    assert 'running_lora_adapters="",waiting_lora_adapters=""' in labels()


def test_the_routes_are_off_by_default(folder):
    with Server(folder / "base", *COMMON, *LORA, *modules(folder)) as server:
        for route in (LOAD, UNLOAD):
            refusal = server.refusal(route, 404, lora_name="a", lora_path=str(folder / "b"), load_inplace=True)
            assert "--allow-runtime-lora-updating" in refusal["message"]
        assert len(server.get("/v1/models")["data"]) == 1 + len(ADAPTERS)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"trainable_token_indices": [4]}, "trainable_token_indices"),
        ({"init_lora_weights": "olora"}, "olora, which changes the base"),
        ({"alora_invocation_tokens": [4, 5], "task_type": "CAUSAL_LM"}, "activated LoRA"),
        ({"r": 65}, "rank 65, but --max-lora-rank is 64"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_is_more_than_lora_is_refused_by_name(server, model, tmp_path, settings, cause):
    adapt(model, tmp_path, **settings)
    assert re.search(cause, server.refusal(LOAD, lora_name="new", lora_path=str(tmp_path))["message"])


def edit_config(copy, **changes):
    file = copy / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_tensors(copy, edit):
    edited = (edit(name, tensor) for name, tensor in load_file(copy / WEIGHTS).items())
    save_file({name: tensor.contiguous() for name, tensor in edited if name}, copy / WEIGHTS)


def renamed(old, new):
    return lambda copy: edit_tensors(copy, lambda name, tensor: (name.replace(old, new), tensor))


FAULTS = {
    "peft_type is IA3": lambda copy: edit_config(copy, peft_type="IA3"),
    "the rank 4, but its lora_A has 3": lambda copy: edit_config(copy, r=4),
    "no valid regular expression": lambda copy: edit_config(copy, alpha_pattern={"(": 1}),
    "has no lora_B": lambda copy: edit_tensors(copy, lambda name, t: ("lora_B" not in name and name, t)),
    "this model's is": lambda copy: edit_tensors(copy, lambda name, t: (name, t[:, 1:] if "lora_A" in name else t)),
    "not finite": lambda copy: edit_tensors(copy, lambda name, tensor: (name, tensor / 0)),
    "must be a matrix of": lambda copy: edit_tensors(copy, lambda name, tensor: (name, tensor.to(torch.int8))),
    "layers.7.* is not a projection of this model": renamed("layers.1", "layers.7"),
    "lacks LoRA on experts": renamed("up_proj", "experts.0.up_proj"),
    "lacks LoRA on routers": renamed("up_proj", "gate"),
    "lacks LoRA on latent attention's kv_b_proj": renamed("q_proj", "kv_b_proj"),
    "lacks LoRA on modules outside the layers": renamed("model.layers.1.mlp.up_proj", "score"),
    "embed_tokens as a projection": renamed("layers.1.mlp.up_proj", "embed_tokens"),
    "only towers": renamed("model.layers", "vision_tower.layers"),
    "is truncated": lambda copy: (copy / WEIGHTS).write_bytes((copy / WEIGHTS).read_bytes()[:-9]),
    "a pickle": lambda copy: (copy / WEIGHTS).rename(copy / "adapter_model.bin"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_adapter_is_refused_with_its_cause(server, folder, tmp_path, cause):
    copy = shutil.copytree(folder / "b", tmp_path / "copy")
    FAULTS[cause](copy)
    assert re.search(cause, server.refusal(LOAD, lora_name="new", lora_path=str(copy))["message"])


def test_bad_names_and_paths_are_refused(server, folder):
    for name, cause in [("", "must not be empty"), ("a,b", "comma"), ("base", "name of the base model")]:
        assert cause in server.refusal(LOAD, lora_name=name, lora_path=str(folder / "a"))["message"]
    assert server.refusal(LOAD, lora_name="new")["param"] == "lora_path"
    assert "no existing file" in server.refusal(LOAD, 404, lora_name="new", lora_path=str(folder / "e"))["message"]


def test_other_spellings_of_an_adapter_are_the_same_adapter(server, folder, tmp_path):
    """As a multimodal model's adapter is saved, with a config that an editor on Windows has saved."""
    copy = shutil.copytree(folder / "b", tmp_path / "copy")
    renamed("model.layers", "model.language_model.layers")(copy)
    tower = {f"base_model.model.model.vision_tower.layers.0.q_proj.lora_{x}.weight": torch.ones(3, 3) for x in "AB"}
    save_file(load_file(copy / WEIGHTS) | tower, copy / WEIGHTS)
    config = copy / "adapter_config.json"
    config.write_bytes(config.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    server.post(LOAD, lora_name="copy", lora_path=str(copy))
    assert generate(server, "copy")["system_fingerprint"] == generate(server, "b")["system_fingerprint"]
    server.post(UNLOAD, lora_name="copy")


def test_an_adapter_comes_from_the_hub_and_runs_on_every_engine(server, folder, tmp_path):
    hub = MockHub()
    hub.files = {file.name: file.read_bytes() for file in (folder / "a").iterdir()}
    entry = json.dumps({"name": "far", "path": REPO, "base_model_name": "base"})
    flags = ["--lora-modules", entry, "--download-dir", tmp_path, "--data-parallel-size", 2, "--threads", 2]
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path), "HF_TOKEN": ""}
    try:
        with Server(folder / "base", *COMMON, *LORA, *flags, env=env) as other, ThreadPoolExecutor(6) as pool:
            prompts = [PROMPT[first:] for first in range(6)]
            replies = list(pool.map(lambda prompt: bits(generate(other, "far", prompt)), prompts))
        assert hub.downloads() == ["adapter_config.json", WEIGHTS]
    finally:
        hub.close()
    assert replies == [bits(generate(server, "a", prompt)) for prompt in prompts]


def test_a_batch_resumes_only_with_the_same_adapters(folder, tmp_path):
    body = {"model": "mine", "prompt": PROMPT, "max_tokens": 2}
    (tmp_path / "in").write_text(
        json.dumps({"custom_id": "1", "method": "POST", "url": "/v1/completions", "body": body})
    )

    def run(name):
        flags = [
            "--device",
            "cpu",
            "--lora-modules",
            f"mine={folder / name}",
            "-i",
            tmp_path / "in",
            "-o",
            tmp_path / "out",
        ]
        return run_quire("run-batch", folder / "base", *COMMON, *LORA, *flags)

    assert run("a").returncode == 0 and run("a").returncode == 0
    assert "choose another --output-file" in run("b").stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--lora-modules", "a=/a"], "--lora-modules needs --enable-lora"),
        (["--allow-runtime-lora-updating"], "needs --enable-lora"),
        (["--enable-lora", "--lora-modules", "/a"], "neither NAME=PATH nor"),
        (["--enable-lora", "--max-loras", 0], "--max-loras is 0"),
        (["--enable-lora", "--max-lora-rank", 513], "--max-lora-rank is 513"),
    ],
)
def test_bad_flags_are_named(folder, flags, cause):
    assert cause in run_quire("serve", folder / "base", *COMMON, "--device", "cpu", "--port", 0, *flags).stderr
