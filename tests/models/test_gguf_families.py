"""Every family's GGUF gives the logits of its safetensors."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Q
from support import oracle, stream_models
from support.gguf_models import convert_folder
from support.random_models import CONFIGS, ENCODERS, PUBLISHED, random_model, save_model

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# Longer than the windows, and than the original context of the scaled RoPEs.
TOKENS = np.random.default_rng(0).integers(3, 331, 150).tolist()
# GGUF rounds some settings and derived numbers to float32.
TOLERANCE = 2e-4

LONGROPE = {"rope_type": "longrope", "short_factor": np.linspace(1, 2, 16).tolist(), "long_factor": [3.0] * 16}

# Quire reads these only from safetensors.
NOT_AS_GGUF = ("OPTForCausalLM", "DistilBertModel", "ModernBertModel", "NomicBertModel", "GteModel")
NOT_AS_GGUF += stream_models.NOT_AS_GGUF
NOT_AS_GGUF += ("MPNetModel", "MiMoForCausalLM")  # llama.cpp has no converter for them.
VARIANTS = {name: (name, {}) for name in CONFIGS | ENCODERS if name not in NOT_AS_GGUF} | {
    "llama-biases": ("LlamaForCausalLM", {"attention_bias": True, "mlp_bias": True}),
    "phi3-longrope": ("Phi3ForCausalLM", {"rope_scaling": LONGROPE, "original_max_position_embeddings": 256}),
    "stablelm-parallel": ("StableLmForCausalLM", {"qk_layernorm": True, "use_parallel_residual": True}),
    "laguna-wide-gates": ("LagunaForCausalLM", {"gating": "per-element"}),
    "roberta-classifier": ("XLMRobertaModel", {"head": "XLMRobertaForSequenceClassification", "num_labels": 1}),
    "gemma4-mixture": (
        "Gemma4ForCausalLM",
        {"enable_moe_block": True, "num_experts": 7, "top_k_experts": 3, "moe_intermediate_size": 48}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_kv_shared_layers": 0}
        | {"hidden_size_per_layer_input": 0},
    ),
}


def save_variant(variant, folder, **overrides):
    architecture, settings = VARIANTS[variant]
    return save_model(
        random_model(architecture, **PUBLISHED.get(architecture, {}) | settings | overrides), folder, "float32"
    )


def difference(first, second, device, *first_flags):
    flags = ["--device", device, "--dtype", "float32"]
    expected = oracle.quire_logits(first, TOKENS, *flags, *first_flags)
    return np.abs(oracle.quire_logits(second, TOKENS, *flags) - expected).max()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_gguf_gives_the_logits_of_its_safetensors(tmp_path, variant, device):
    folder = save_variant(variant, tmp_path / "folder")
    assert difference(folder, convert_folder(folder, tmp_path / "model.gguf"), device) <= TOLERANCE


@pytest.mark.parametrize("device", DEVICES)
def test_quantised_stacks_and_dealt_heads(tmp_path, device):
    """Heads of whole blocks round alike in either order, so quantising at load gives the same numbers."""
    sizes = {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 96, "linear_value_head_dim": 32}
    folder = save_variant("Qwen3_5MoeForCausalLM", tmp_path / "folder", **sizes)
    file = convert_folder(folder, tmp_path / "model.gguf", type_of=lambda name, columns: Q.Q8_0)
    assert difference(folder, file, device, "--quantization", "q8_0") <= TOLERANCE
    assert difference(folder, file, device) > 10 * TOLERANCE
