"""Whole models in ternary, in GPTQ of 2 and 3 bits, and in the NVFP4 that llama.cpp's converter writes."""

import json
import re

import numpy as np
import pytest
import tokenizers
import torch
from gguf import GGMLQuantizationType as Q
from gguf import GGUFReader
from safetensors.torch import load_file, save_file
from support import oracle
from support.gguf_models import convert
from support.llama_cpp import Converter
from support.quantized_layers import compress, floats, pack_words
from support.random_models import random_model, save_model

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TOKENS = np.random.default_rng(0).integers(0, 331, 40).tolist()
SHAPE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_hidden_layers": 2}


def rewrite(folder, is_quantised, parts_of, settings):
    tensors = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        module, _, part = name.rpartition(".")
        parts = parts_of(name, tensor) if is_quantised(name) else {part: tensor}
        tensors |= {f"{module}.{part}": tensor.contiguous() for part, tensor in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return folder


def save_gptq(model, folder, bits, group=64):
    """Rounds to nearest, and leaves in the model the numbers that the files decode to."""
    top = (1 << bits) - 1

    def parts_of(name, weight):
        groups = weight.reshape(len(weight), -1, group)
        low = groups.amin(dim=2, keepdim=True)
        scales = ((groups.amax(dim=2, keepdim=True) - low) / top).half()
        zeros = (-low / scales).round().clamp(1, top).long()
        codes = ((groups / scales).round().long() + zeros).clamp(0, top)
        model.state_dict()[name].copy_((scales.float() * (codes - zeros)).flatten(1))
        packed = {"qweight": pack_words(codes.flatten(1), bits).T, "qzeros": pack_words(zeros[..., 0].T - 1, bits)}
        return packed | {"scales": scales[..., 0].T}

    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": False}
    return rewrite(save_model(model, folder, "float32"), lambda name: "_proj.weight" in name, parts_of, settings)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scheme", ["ternary", 2, 3])
def test_a_model_matches_transformers_over_the_same_numbers(scheme, device, tmp_path):
    model = random_model("Qwen3ForCausalLM", **SHAPE)
    if scheme == "ternary":
        kinds = {"blk.0": Q.TQ1_0, "blk.1": Q.TQ2_0}
        path = convert(
            model, tmp_path / "m.gguf", lambda name, columns: Q.F16 if columns % 256 else kinds.get(name[:5], Q.F16)
        )
        assert set(kinds.values()) <= {tensor.tensor_type for tensor in GGUFReader(path).tensors}
    else:
        path = save_gptq(model, tmp_path, scheme)
    reference = oracle.transformers_logits(model, TOKENS)
    error = oracle.worst_logprob_error(
        reference, oracle.quire_logits(path, TOKENS, "--device", device, "--dtype", "float32")
    )
    divergence = oracle.mean_kl(reference, oracle.quire_logits(path, TOKENS, "--device", device))
    print(f"worst logprob error {error:.2e}, mean KL {divergence:.2e}")
    assert error <= oracle.RANDOM_MODEL_TOLERANCE and divergence <= oracle.KL_TOLERANCE


@pytest.fixture(scope="module")
def converter():
    with Converter() as converter:
        yield converter


# Reordered rows, stacks of experts, reordered columns, and scales that the converter merges.
NVFP4_MODELS = {
    "LlamaForCausalLM": {},
    "Qwen3MoeForCausalLM": {"moe_intermediate_size": 64, "mlp_only_layers": []},
    "Qwen3_5ForCausalLM": {"linear_value_head_dim": 32},
    "Gemma4ForCausalLM": {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64},
}


@pytest.mark.long
@pytest.mark.parametrize("architecture", NVFP4_MODELS)
def test_converted_nvfp4_gives_the_logits_of_its_safetensors(converter, architecture, tmp_path):
    model = random_model(architecture, intermediate_size=256, **NVFP4_MODELS[architecture])
    folder = save_model(model, tmp_path / "folder", "float32")
    words = {f"t{index}": index for index in range(331)}
    tokenizers.Tokenizer(tokenizers.models.BPE(words, [])).save(str(folder / "tokenizer.json"))
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("experts.gate_up_proj")]:
        stem = name.removesuffix(".gate_up_proj")
        for i, (both, down) in enumerate(zip(tensors.pop(name), tensors.pop(f"{stem}.down_proj"), strict=True)):
            parts = zip(["gate", "up", "down"], [*both.chunk(2), down], strict=True)
            tensors |= {f"{stem}.{i}.{part}_proj.weight": weight.clone() for part, weight in parts}
    save_file(tensors, folder / "model.safetensors")
    arguments = floats(4, "tensor_group", group_size=16, scale_dtype=torch.float8_e4m3fn, zp_dtype=torch.float8_e4m3fn)

    def parts_of(name, weight):
        stored, _ = compress(weight, "nvfp4-pack-quantized", arguments)
        scales = {"weight_scale_2": 1 / stored["weight_global_scale"][0], "input_scale": torch.tensor(0.5)}
        return scales | {"weight": stored["weight_packed"], "weight_scale": stored["weight_scale"]}

    def is_quantised(name):
        return re.search(r"(_proj|in_proj_qkv|in_proj_z)\.weight$", name) and tensors[name].shape[1] % 64 == 0

    rewrite(folder, is_quantised, parts_of, {"quant_method": "modelopt", "quant_algo": "NVFP4"})
    file = converter(folder, tmp_path / "model.gguf", *(["--no-nextn"] if "Qwen3_5" in architecture else []))
    assert Q.NVFP4 in {tensor.tensor_type for tensor in GGUFReader(file).tensors}
    expected, logits = (
        oracle.quire_logits(path, TOKENS, "--device", "cpu", "--dtype", "float32") for path in (folder, file)
    )
    assert np.abs(logits - expected).max() <= 2e-4
