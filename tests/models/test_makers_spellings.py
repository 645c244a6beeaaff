"""Families whose makers spell their configs and store their weights otherwise than transformers does."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import oracle
from support.makers_models import MAKERS_MIMO_V2
from support.random_models import CONFIGS, random_model, randomise, save_model

TOKENS = np.random.default_rng(0).integers(3, 331, 150).tolist()
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128], "activation_scheme": "dynamic"}


def logits(folder, *flags):
    return oracle.quire_logits(folder, TOKENS, "--device", "cpu", "--dtype", "float32", *flags)


def assert_near(reference, folder, *flags):
    assert oracle.worst_logprob_error(reference, logits(folder, *flags)) <= oracle.RANDOM_MODEL_TOLERANCE


def respell(folder, remove=(), **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if k not in remove} | changes))


@pytest.mark.parametrize(
    ("architecture", "settings", "modern", "published"),
    [
        (
            "MiMoV2FlashForCausalLM",
            {"rms_norm_eps": 1e-3, "mlp_layer_types": ["sparse", "dense", "sparse"]},
            ["rope_parameters", "layer_types", "mlp_layer_types", "rms_norm_eps", "sliding_window"],
            MAKERS_MIMO_V2 | {"layernorm_epsilon": 1e-3, "moe_layer_freq": [1, 0, 1], "routed_scaling_factor": None},
        ),
        (
            "HYV3ForCausalLM",
            {"mlp_layer_types": ["dense", "dense", "sparse"]},
            ["mlp_layer_types", "moe_intermediate_size"],
            {"first_k_dense_replace": 2, "expert_hidden_dim": 48, "route_norm": True, "qk_norm": True},
        ),
        ("PhimoeForCausalLM", {}, [], {"architectures": ["PhiMoEForCausalLM"]}),
    ],
    ids=["mimo-v2", "hy3", "phi-moe"],
)
def test_a_makers_config_means_what_transformers_does(architecture, settings, modern, published, tmp_path):
    folder = save_model(random_model(architecture, **settings), tmp_path)
    expected = logits(folder)
    respell(folder, modern, **published)
    assert np.array_equal(logits(folder), expected)


def test_step_with_a_tower_as_transformers_saves_it(tmp_path):
    vision = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 56}
    config = transformers.Step3p7Config(text_config=dict(CONFIGS["Step3p5ForCausalLM"]), vision_config=vision)
    model = randomise(transformers.Step3p7ForConditionalGeneration._from_config(config, attn_implementation="eager"))
    assert_near(oracle.transformers_logits(model, TOKENS), save_model(model, tmp_path))


def test_phi_moe_takes_its_long_factors_and_their_scale_for_a_long_context(tmp_path):
    """transformers never leaves the short factors, so the reference has the long ones in their place."""
    rope = CONFIGS["PhimoeForCausalLM"]["rope_scaling"] | {"long_mscale": 0.8}
    folder = save_model(random_model("PhimoeForCausalLM", rope_scaling=rope), tmp_path)
    long = rope | {"short_factor": rope["long_factor"], "short_mscale": rope["long_mscale"]}
    reference = oracle.transformers_logits(random_model("PhimoeForCausalLM", rope_scaling=long), TOKENS)
    assert_near(reference, folder, "--max-model-len", "600")
    assert oracle.worst_logprob_error(reference, logits(folder)) > 0.1


def to_fp8(weight):
    """Codes and scales for a stack of matrices, which is left with the numbers that they stand for."""
    scales = 2 ** torch.empty(*weight.shape[:-2], *(-(-size // 128) for size in weight.shape[-2:])).uniform_(-10, -7)
    each = scales.repeat_interleave(128, -2).repeat_interleave(128, -1)[..., : weight.shape[-2], : weight.shape[-1]]
    codes = (weight / each).to(torch.float8_e4m3fn)
    weight.copy_(codes.float() * each)
    return codes, scales


def assert_fp8_matches(tensors, quantized, folder):
    """`tensors` hold what `quantized` decode to."""
    save_file(tensors, folder / "model.safetensors")
    expected = logits(folder)
    save_file(tensors | quantized, folder / "model.safetensors")
    respell(folder, quantization_config=FP8)
    assert_near(expected, folder)


def test_steps_stacks_of_experts_in_fp8(tmp_path):
    folder = save_model(
        random_model("Step3p5ForCausalLM", hidden_size=256, moe_intermediate_size=256), tmp_path, "float32"
    )
    tensors, quantized = load_file(folder / "model.safetensors"), {}
    for name in tensors:
        if ".moe." in name and name.endswith("_proj.weight"):
            quantized[name], quantized[f"{name}_scale_inv"] = to_fp8(tensors[name])
    assert len(quantized) == 12
    assert_fp8_matches(tensors, quantized, folder)


def test_mimo_v2s_keys_and_values_were_quantised_together_in_shards(tmp_path):
    sizes = {"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 192, "v_head_dim": 128}
    folder = save_model(random_model("MiMoV2FlashForCausalLM", **sizes), tmp_path, "float32")
    tensors, quantized = load_file(folder / "model.safetensors"), {}
    for layer in range(3):
        names = [f"model.layers.{layer}.self_attn.{part}_proj.weight" for part in "kv"]
        shards = torch.cat([tensors[name].unflatten(0, (2, -1)) for name in names], 1)
        codes, scales = to_fp8(shards)
        rows = len(tensors[names[0]]) // 2
        parts = (
            shards.tensor_split([rows], 1),
            codes.tensor_split([rows], 1),
            scales.tensor_split([-(-rows // 128)], 1),
        )
        for name, *stored in zip(names, *parts, strict=True):
            tensors[name], quantized[name], quantized[f"{name}_scale_inv"] = (
                part.flatten(0, 1).contiguous() for part in stored
            )
    assert quantized["model.layers.0.self_attn.k_proj.weight_scale_inv"].shape == (4, 2)
    assert_fp8_matches(tensors, quantized, folder)


@pytest.mark.parametrize(
    ("architecture", "changes", "message"),
    [
        ("PhimoeForCausalLM", {"num_experts_per_tok": 3}, "num_experts_per_tok is 3"),
        ("Step3p5ForCausalLM", {"swiglu_limits": [0, "7", 0]}, 'swiglu_limits has "7" for layer 1'),
        ("Step3p5ForCausalLM", {"moe_layers_enum": "1;2"}, "moe_layers_enum"),
        ("Step3p5ForCausalLM", {"use_rope_layers": [True, False, True]}, "use_rope_layers"),
        ("BailingMoeV3ForCausalLM", {"no_kda_lora": False}, "no_kda_lora is false"),
    ],
)
def test_a_setting_that_quire_lacks_is_refused_by_name(architecture, changes, message, tmp_path):
    respell(save_model(random_model(architecture), tmp_path), **changes)
    assert message in oracle.run_probe(tmp_path, [1], "--device", "cpu").stderr.decode()
