"""Nemotron-H, Granite 4 and LFM2 as their makers publish them. The common tests cover their arithmetic."""

import json
import math
import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import oracle
from support.llama_cpp import Converter
from support.mamba_models import GRANITE_LAYERS, NEMOTRON_LAYERS, NEMOTRON_UNKNOWN_TO_TRANSFORMERS, PUBLISHED
from support.nemotron_mtp import NemotronMtp
from support.random_models import random_model, save_model

NEMOTRON = "NemotronHForCausalLM"
GRANITE = "GraniteMoeHybridForCausalLM"
TOKENS = np.random.default_rng(0).integers(3, 331, 40).tolist()
# GGUF rounds some settings to float32, and FP8 weights are scaled after their sums.
TOLERANCE = 2e-4


def edit_config(folder, remove=(), **changes):
    path = folder / "config.json"
    config = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps(config | changes))


def logits_of(folder):
    return oracle.quire_logits(folder, TOKENS, "--device", "cpu", "--dtype", "float32")


def test_nemotrons_older_spellings_change_nothing(tmp_path):
    folder = save_model(random_model(NEMOTRON), tmp_path)
    expected = logits_of(folder)
    old = {"hybrid_override_pattern": "ME*EM-", "attention_head_dim": 64, "time_step_limit": [0.0, math.inf]}
    edit_config(folder, remove=["layers_block_type", "head_dim"], **old)
    assert np.array_equal(logits_of(folder), expected)
    # NVIDIA's own code, vLLM and llama.cpp use time_step_min only to draw the first weights.
    edit_config(folder, time_step_limit=[0.0, 1e308], time_step_min=0.7)
    assert np.array_equal(logits_of(folder), expected)

    tensors = load_file(folder / "model.safetensors")
    assert "backbone.embeddings.weight" in tensors
    save_file({name.replace("backbone.", "model."): t for name, t in tensors.items()}, folder / "model.safetensors")
    assert np.array_equal(logits_of(folder), expected)

    for changes, reason in [
        ({"hybrid_override_pattern": "ME*EMX"}, "hybrid_override_pattern must give each layer"),
        ({"time_step_limit": [1, "many"]}, "'time_step_limit' must be two ascending numbers"),
        ({"n_groups": 5}, "12 Mamba heads are not a multiple of its 5 groups"),
        ({"ssm_state_size": 512}, "a state of 512, but Quire takes up to 256"),
    ]:
        assert reason in oracle.run_probe(folder, TOKENS[:4], "--hf-overrides", json.dumps(changes)).stderr.decode()


def test_lfm2s_older_spellings_change_nothing(tmp_path):
    folder = save_model(random_model("Lfm2ForCausalLM"), tmp_path)
    expected = logits_of(folder)
    old = {"full_attn_idxs": [1], "block_ff_dim": 272, "tie_embedding": True, "tie_word_embeddings": False}
    edit_config(folder, remove=["layer_types", "intermediate_size", "rope_parameters"], **old)
    assert np.array_equal(logits_of(folder), expected)


def as_fp8(folder, pattern, axes):
    """Quantises the matching matrices in place, with a scale over `axes`. Gives the logits of what they decode to."""
    file = folder / "model.safetensors"
    decoded = load_file(file)
    stored = dict(decoded)
    for name in filter(re.compile(pattern).search, list(stored)):
        scale = stored[f"{name}_scale"] = stored[name].abs().amax(axes, keepdim=True) / 448
        stored[name] = (stored[name] / scale).to(torch.float8_e4m3fn)
        decoded[name] = stored[name].float() * scale
    assert len(stored) > len(decoded)
    save_file(decoded, file)
    expected = logits_of(folder)
    save_file(stored, file)
    return expected


def test_granites_stacks_of_experts_load_in_fp8(tmp_path):
    folder = save_model(random_model(GRANITE), tmp_path, "float32")
    expected = as_fp8(folder, r"(_linear|_proj)\.weight$", -1)
    weights = {"type": "float", "num_bits": 8, "strategy": "channel", "symmetric": True}
    groups = {"group_0": {"targets": ["Linear", "GraniteMoeHybridParallelExperts"], "weights": weights}}
    settings = {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": groups}
    edit_config(folder, quantization_config=settings)
    assert np.abs(logits_of(folder) - expected).max() <= TOLERANCE


def test_modelopts_rules_find_nemotrons_layers_under_their_published_names(tmp_path):
    folder = save_model(random_model(NEMOTRON), tmp_path, "float32")
    expected = as_fp8(folder, r"(in|out|up|down)_proj\.weight$", (0, 1))
    scales = [name for name in load_file(folder / "model.safetensors") if name.endswith(".weight_scale")]
    layers = {name.removesuffix(".weight_scale"): {"quant_algo": "FP8"} for name in scales}
    settings = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    (folder / "hf_quant_config.json").write_text(json.dumps(settings))
    assert np.abs(logits_of(folder) - expected).max() <= TOLERANCE


@pytest.mark.long
def test_the_converters_other_layouts(tmp_path):
    """llama.cpp's converter gives each of these an architecture or tensors of its own."""
    dense = random_model(NEMOTRON, num_hidden_layers=3, layers_block_type=["mamba", "mlp", "attention"])
    folders = [save_model(dense, tmp_path / "nemotron", "float32")]
    config = json.loads((folders[0] / "config.json").read_text())
    edit_config(
        folders[0],
        remove=["layers_block_type", *(key for key in config if re.search("expert|moe_|^n_group$|topk", key))],
        hybrid_override_pattern="M-*",
        num_hidden_layers=3,
        **NEMOTRON_UNKNOWN_TO_TRANSFORMERS,
    )

    folders.append(NemotronMtp(random_model(NEMOTRON, **PUBLISHED[NEMOTRON])).save(tmp_path))
    edit_config(folders[-1], layers_block_type=NEMOTRON_LAYERS, **NEMOTRON_UNKNOWN_TO_TRANSFORMERS)

    for layers, positions in ((GRANITE_LAYERS, "nope"), (["attention"] * 3, "rope")):
        sizes = {"num_local_experts": 0, "num_experts_per_tok": 0, "layer_types": layers}
        model = random_model(GRANITE, position_embedding_type=positions, **sizes)
        folders.append(save_model(model, tmp_path / positions, "float32"))
        edit_config(folders[-1], layer_types=layers)

    with Converter() as convert:
        for folder in folders:
            file = convert(folder, folder.with_suffix(".gguf"))
            assert np.abs(logits_of(file) - logits_of(folder)).max() <= TOLERANCE, folder.name
