"""DeepSeek-V4 in the forms that it is published in."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Q
from safetensors.torch import load_file, save_file
from support import oracle
from support.deepseek_v4_models import makers_tensors, save_as_published
from support.deepseek_v4_mtp import DeepseekV4Mtp
from support.llama_cpp import Converter
from support.random_models import random_model, save_model
from support.scripted_model import TURN_END, prompt_of
from support.server import Server
from support.tool_calls import tool

ARCHITECTURE = "DeepseekV4ForCausalLM"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TOKENS = np.random.default_rng(0).integers(3, 331, 270).tolist()
# The published sizes of heads, entries and the window, for the kernels that are written for them.
REAL_HEADS = {
    **{"hidden_size": 256, "num_attention_heads": 16, "head_dim": 512, "qk_rope_head_dim": 64, "q_lora_rank": 128},
    **{"o_lora_rank": 128, "index_n_heads": 64, "index_head_dim": 128, "index_topk": 64, "sliding_window": 128},
    **{"moe_intermediate_size": 256, "compress_ratios": [128, 0, 4]},
}


def error_of(model, source, device, *flags, tokens=TOKENS):
    logits = oracle.quire_logits(source, tokens, "--device", device, "--dtype", "float32", *flags)
    return oracle.worst_logprob_error(oracle.transformers_logits(model, tokens), logits)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("experts", ["fp4", "nvfp4", "fp8"])
def test_a_published_checkpoint_matches_transformers(experts, device, tmp_path):
    model = random_model(ARCHITECTURE)
    folder = DeepseekV4Mtp(model).save(tmp_path, experts=experts)
    assert error_of(model, folder, device, "--max-num-batched-tokens", "67", "--max-num-seqs", "4") <= (
        oracle.RANDOM_MODEL_TOLERANCE
    )


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.long), DEVICES[1]])
def test_heads_of_the_published_size(device, tmp_path):
    model = random_model(ARCHITECTURE, **REAL_HEADS)
    folder = save_as_published(makers_tensors(model), tmp_path, **REAL_HEADS)
    tokens = np.random.default_rng(1).integers(3, 331, 700).tolist()
    assert error_of(model, folder, device, tokens=tokens) <= oracle.RANDOM_MODEL_TOLERANCE
    reference = oracle.transformers_logits(model, tokens)
    divergence = oracle.mean_kl(reference, oracle.quire_logits(folder, tokens, "--device", device))
    peers = oracle.mean_kl(reference, oracle.transformers_logits(model.bfloat16(), tokens))
    print(f"mean KL {divergence:.2e}, and {peers:.2e} for transformers in bfloat16")
    assert divergence <= max(oracle.KL_TOLERANCE, 1.5 * peers)


def test_the_names_in_transformers_memory_load_too(tmp_path):
    model = random_model(ARCHITECTURE)
    folder = save_model(model, tmp_path, save_original_format=False)
    assert "model.layers.0.attn_hc.fn" in load_file(folder / "model.safetensors")
    assert error_of(model, folder, "cpu", tokens=TOKENS[:60]) <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.fixture(scope="module")
def tensors():
    return makers_tensors(random_model(ARCHITECTURE))


def test_it_is_served_in_its_own_format_with_no_template(tensors, scripted_model, tmp_path):
    save_as_published(tensors, tmp_path, eos_token_id=TURN_END)
    shutil.copy(scripted_model / "tokenizer.json", tmp_path)
    hello = [{"role": "user", "content": "Hi"}]
    with Server(tmp_path, "--threads", 1, "--kv-cache-memory-bytes", "64M") as server:
        efforts = ["none", "low", "medium", "high", "xhigh", "max"]
        prompts = [prompt_of(server, "/v1/chat/completions", messages=hello, reasoning_effort=each) for each in efforts]
        assert [prompts.index(prompt) for prompt in prompts] == [0, 1, 1, 3, 4, 4]
        tools = [tool("weather", {"city": {"enum": ["Oslo"]}}, ["city"])]
        choice = {"type": "function", "function": {"name": "weather"}}
        reply = server.chat(hello, tools=tools, tool_choice=choice, thinking_token_budget=8, seed=1, max_tokens=300)
    message = reply["choices"][0]["message"]
    assert message["reasoning"]
    assert [call["function"] for call in message["tool_calls"]] == [
        {"name": "weather", "arguments": '{"city": "Oslo"}'}
    ]


def refusal(folder):
    result = oracle.run_probe(folder, [1], "--device", "cpu")
    assert result.returncode == 1
    return result.stderr.decode()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compress_ratios": [0, 4]}, "compress_ratios has 2 entries for 3 layers"),
        ({"compress_ratios": [0, 4, 2]}, "compress_ratios holds 2"),
        ({"compress_rate_hca": 32}, "compressor.ape"),
        ({"o_groups": 4}, "6 heads do not form o_groups = 4"),
        ({"index_head_dim": 16}, "index_head_dim is 16"),
        ({"expert_dtype": "int4"}, "expert_dtype is 'int4'"),
        ({"scoring_func": "softmax"}, "scoring_func is"),
        ({"num_hash_layers": 2}, "layers.1.mlp.gate.tid2eid is missing"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_by_name(tensors, settings, message, tmp_path):
    config = save_as_published(tensors, tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    assert message in refusal(tmp_path)


@pytest.mark.parametrize("expert", [-1, 7])
def test_a_token_routed_to_no_expert_is_refused(tensors, expert, tmp_path):
    file = save_as_published(tensors, tmp_path) / "model.safetensors"
    stored = load_file(file)
    stored["layers.0.ffn.gate.tid2eid"][330, 2] = expert
    save_file(stored, file)
    assert f"tid2eid names the expert {expert}, but there are 7" in refusal(tmp_path)


@pytest.mark.long
def test_llama_cpps_converter_gives_the_same_model(tmp_path):
    model = random_model(ARCHITECTURE)
    folder = DeepseekV4Mtp(model).save(tmp_path / "folder")
    with Converter() as convert:
        file = convert(folder, tmp_path / "model.gguf")
    # It keeps bfloat16 and FP4 exactly, and rounds FP8 to Q8_0.
    stored = load_file(folder / "model.safetensors")
    for name, weight in makers_tensors(model).items():
        if stored[name].dtype == torch.float8_e4m3fn:
            weight.numpy()[:] = gguf.dequantize(gguf.quantize(weight.numpy(), Q.Q8_0), Q.Q8_0)
    assert error_of(model, file, "cpu") <= oracle.RANDOM_MODEL_TOLERANCE
