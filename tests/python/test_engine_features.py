"""Adapters and speculation, which keyword arguments turn on as flags do."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.installing import TINY, TINY_FLAGS
from support.server import Server

FIELDS = {"seed": 1, "max_tokens": 12, "ignore_eos": True, "logprobs": 0}


def write_adapter(folder, seed):
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    name = "base_model.model.model.layers.0.self_attn.o_proj.lora_{}.weight"
    numbers = np.random.default_rng(seed).standard_normal((2, 256), np.float32)
    tensors = {name.format("A"): numbers[0].reshape(4, 64), name.format("B"): numbers[1].reshape(64, 4)}
    save_file(tensors, folder / "adapter_model.safetensors")
    return str(folder)


def logprobs(result):
    [output] = result.outputs
    return [position[token].logprob for token, position in zip(output.token_ids, output.logprobs, strict=True)]


def load(quire, **arguments):
    return quire.LLM(TINY, load_format="dummy", device="cpu", threads=1, **arguments)


def test_each_prompt_runs_with_its_own_adapter(quire, tmp_path):
    from quire.lora.request import LoRARequest

    first, second = write_adapter(tmp_path / "a,b", 1), write_adapter(tmp_path / "second", 2)
    with Server(TINY, *TINY_FLAGS, "--enable-lora", "--lora-modules", f"a={first}", f"b={second}") as server:
        replies = [server.complete("abc", model=name, **FIELDS) for name in ("a", None, "b")]
    a, base, b = (reply["choices"][0]["logprobs"]["token_logprobs"] for reply in replies)
    assert a != base != b != a

    llm = load(quire, enable_lora=True, max_loras=2)
    params = quire.SamplingParams(**FIELDS)
    adapters = [LoRARequest("a,b", 1, first), None, LoRARequest("a,b", 1, second)]
    results = llm.generate(["abc"] * 3, params, lora_request=adapters)
    assert list(map(logprobs, results)) == [a, base, b]
    assert [result.lora_request for result in results] == adapters
    assert [result.system_fingerprint for result in results] == [reply["system_fingerprint"] for reply in replies]

    write_adapter(tmp_path / "a,b", 2)
    again = [adapters[0], LoRARequest("a,b", 2, first), LoRARequest("a,b", 1, first, load_inplace=True)]
    assert [logprobs(llm.generate("abc", params, lora_request=adapter)[0]) for adapter in again] == [a, b, b]

    with pytest.raises(ValueError, match="/no/such/adapter"):
        llm.generate("abc", lora_request=LoRARequest("c", 3, "/no/such/adapter"))
    with pytest.raises(ValueError, match="enable_lora=True"):
        load(quire).generate("abc", lora_request=adapters[0])


def test_speculation_changes_no_bit(quire, capfd):
    params = quire.SamplingParams(**FIELDS | {"max_tokens": 200})
    plain = load(quire).generate("abcabcabc", params)[0]
    capfd.readouterr()
    llm = load(quire, speculative_config={"method": "ngram", "num_speculative_tokens": 3})
    assert "ngram" in capfd.readouterr().err
    assert logprobs(llm.generate("abcabcabc", params)[0]) == logprobs(plain)
