"""Small Nemotron-H, Granite 4 and LFM2 models, and their GGUF files as llama.cpp's converter lays them out."""

import re

import gguf
import numpy as np

from support.gguf_files import interleave_heads, write_gguf

# The layers have the names of the published configs, which transformers changes as it reads them.
NEMOTRON_LAYERS = ["mamba", "moe", "attention", "moe", "mamba"]
GRANITE_LAYERS = ["mamba", "attention", "mamba"]
_LFM = {"layer_types": ["conv", "full_attention", "conv"]}

DECODERS = {
    "NemotronHForCausalLM": {
        "num_hidden_layers": 6,
        "layers_block_type": [*NEMOTRON_LAYERS, "mlp"],
        "head_dim": 64,
        "mamba_num_heads": 12,
        "mamba_head_dim": 16,
        "n_groups": 3,
        "ssm_state_size": 128,
        "chunk_size": 24,
        "n_routed_experts": 12,
        "num_experts_per_tok": 3,
        "n_group": 3,
        "topk_group": 2,
        "moe_intermediate_size": 40,
        "moe_shared_expert_intermediate_size": 56,
        "moe_latent_size": 72,
        "routed_scaling_factor": 1.5,
    },
    "GraniteMoeHybridForCausalLM": {
        "layer_types": GRANITE_LAYERS,
        "position_embedding_type": "nope",
        "mamba_n_heads": 8,
        "mamba_d_state": 20,
        "mamba_chunk_size": 24,
        "intermediate_size": 48,
        "shared_intermediate_size": 80,
        "num_local_experts": 7,
        "num_experts_per_tok": 3,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.6,
        "attention_multiplier": 0.1,
        "logits_scaling": 1.5,
    },
    "Lfm2ForCausalLM": _LFM | {"block_multiple_of": 16, "block_ffn_dim_multiplier": 1.3},
    "Lfm2MoeForCausalLM": _LFM
    | {"num_dense_layers": 1, "num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 48},
}

# llama.cpp's converter reads Nemotron's config through transformers where it can, and then misses the layers' names.
NEMOTRON_UNKNOWN_TO_TRANSFORMERS = {"model_type": "nemotron_h_of_its_makers"}

# A GGUF file of Nemotron has MLPs or experts, but not both.
PUBLISHED = {"NemotronHForCausalLM": {"num_hidden_layers": 5, "layers_block_type": NEMOTRON_LAYERS}}

ORACLE_VARIANTS = {
    "nemotron-biases": (
        "NemotronHForCausalLM",
        {"num_hidden_layers": 3, "layers_block_type": ["mamba", "mlp", "attention"]}
        | {"use_bias": True, "mlp_bias": True, "use_conv_bias": False, "conv_kernel": 3},
    ),
    "nemotron-wide-experts": ("NemotronHForCausalLM", {"moe_latent_size": None}),
    "granite-4-dense": (
        "GraniteMoeHybridForCausalLM",
        {"num_local_experts": 0, "position_embedding_type": "rope", "time_step_limit": [0.5, 0.9]},
    ),
    "lfm2-biases": ("Lfm2ForCausalLM", {"conv_bias": True, "conv_L_cache": 4}),
}


def _lfm_width(c):
    if not c.get("block_auto_adjust_ff_dim"):
        return c["intermediate_size"]
    width = int(c["block_ffn_dim_multiplier"] * (2 * c["intermediate_size"] // 3))
    return -(-width // c["block_multiple_of"]) * c["block_multiple_of"]


def _ssm_keys(heads, size, groups, state, taps):
    names = ("time_step_rank", "inner_size", "group_count", "state_size", "conv_kernel")
    keys = {f"ssm.{name}": value for name, value in zip(names, (heads, heads * size, groups, state, taps), strict=True)}
    return keys | {"rope.scaling.finetuned": False}


def _nemotron_keys(c):
    names = ("mamba_num_heads", "mamba_head_dim", "n_groups", "ssm_state_size", "conv_kernel")
    return _ssm_keys(*(c[name] for name in names)) | {
        "attention.layer_norm_rms_epsilon": None,
        "attention.layer_norm_epsilon": c["layer_norm_epsilon"],
        "attention.key_length": c["head_dim"],
        "feed_forward_length": [c["moe_intermediate_size"] * ("moe" in kind) for kind in c["layers_block_type"]],
        "expert_count": c["n_routed_experts"],
        "expert_shared_feed_forward_length": c["moe_shared_expert_intermediate_size"],
        "expert_group_count": c["n_group"],
        "expert_group_used_count": c["topk_group"],
        "expert_weights_norm": c["norm_topk_prob"],
        "expert_weights_scale": c["routed_scaling_factor"],
        "moe_latent_size": c["moe_latent_size"],
        "nextn_predict_layers": c["num_nextn_predict_layers"] or None,
    }


def _granite_keys(c):
    return _ssm_keys(*(c[f"mamba_{name}"] for name in ("n_heads", "d_head", "n_groups", "d_state", "d_conv"))) | {
        "feed_forward_length": c["intermediate_size"],
        "expert_count": c["num_local_experts"],
        "expert_shared_feed_forward_length": c["shared_intermediate_size"],
        "attention.scale": c["attention_multiplier"],
        "embedding_scale": c["embedding_multiplier"],
        "residual_scale": c["residual_multiplier"],
        "logit_scale": c["logits_scaling"],
    }


def _lfm_keys(c):
    return {
        "feed_forward_length": _lfm_width(c),
        "rope.freq_base": c["rope_parameters"]["rope_theta"],
        "shortconv.l_cache": c["conv_L_cache"],
        "expert_count": c.get("num_experts"),
        "leading_dense_block_count": c.get("num_dense_layers"),
    }


# By model_type: GGUF's architecture, and the keys that are its own.
GGUF_FAMILIES = {
    "nemotron_h": (gguf.MODEL_ARCH.NEMOTRON_H_MOE, _nemotron_keys),
    "granitemoehybrid": (gguf.MODEL_ARCH.GRANITE_HYBRID, _granite_keys),
    "lfm2": (gguf.MODEL_ARCH.LFM2, _lfm_keys),
    "lfm2_moe": (gguf.MODEL_ARCH.LFM2MOE, _lfm_keys),
}

_ENDINGS = {
    "dt_bias": "ssm_dt.bias",
    "expert_bias": "exp_probs_b.bias",
    "e_score_correction_bias": "exp_probs_b.bias",
    ".experts.gate_proj.weight": "ffn_gate_exps.weight",
    ".experts.up_proj.weight": "ffn_up_exps.weight",
    ".experts.down_proj.weight": "ffn_down_exps.weight",
}
_HALVES = {"shared_mlp.input_linear.weight": "shexp", "block_sparse_moe.input_linear.weight": "exps"}


def _stored(c, names, name, tensor):
    layer = re.search(r"layers\.(\d+)\.", name)
    block = f"blk.{layer[1]}." if layer else ""
    for ending, kind in _HALVES.items():
        if name.endswith(ending):
            gate, up = np.split(tensor, 2, axis=-2)
            return {f"{block}ffn_gate_{kind}.weight": gate, f"{block}ffn_up_{kind}.weight": up}
    if re.search(r"\.[qk]_proj\.", name) and not c["model_type"].startswith("lfm2"):
        tensor = interleave_heads(tensor, c["num_attention_heads" if "q_proj" in name else "num_key_value_heads"])
    own = next((block + stored for ending, stored in _ENDINGS.items() if name.endswith(ending)), None)
    stored = own or names.get_name(name, try_suffixes=(".weight", ".bias"))
    assert stored, f"{name} has no name in GGUF"
    return {stored: -np.exp(tensor) if name.endswith("A_log") else tensor}


def write_as_gguf(c, tensors, path, more_tensors=None):
    """`tensors` are pairs of a published name and float32 numbers, with each layer's experts in stacks."""
    architecture, own_keys = GGUF_FAMILIES[c["model_type"]]
    kinds = c.get("layers_block_type") or c["layer_types"]
    attends = [kind.startswith(("full_attention", "attention")) for kind in kinds]
    keys = {
        "tokenizer.ggml.model": "none",
        "context_length": c["max_position_embeddings"],
        "embedding_length": c["hidden_size"],
        "block_count": len(kinds),
        "attention.head_count": c["num_attention_heads"],
        "attention.head_count_kv": [c["num_key_value_heads"] * has_attention for has_attention in attends],
        "attention.layer_norm_rms_epsilon": c.get("rms_norm_eps", c.get("norm_eps")),
        "expert_used_count": c.get("num_experts_per_tok"),
        "expert_feed_forward_length": c.get("moe_intermediate_size"),
    }
    names = gguf.get_tensor_name_map(architecture, len(kinds))
    stored = dict(more_tensors or {})
    for name, tensor in tensors:
        stored |= _stored(c, names, name, tensor)
    stored = {name: np.ascontiguousarray(tensor) for name, tensor in stored.items()}
    return write_gguf(path, stored, keys | own_keys(c), gguf.MODEL_ARCH_NAMES[architecture])
