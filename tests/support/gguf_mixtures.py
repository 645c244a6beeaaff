"""The keys and names that llama.cpp's converter gives MiMo-V2, Step, Hy3 and Ling 3, which the gguf package lacks."""

import re

import numpy as np

# For the tensors of a layer. The first that fits counts.
_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    r"(?:self_attn|attention)\.([qkv]|q_[ab]|[kv]_b)_proj": r"attn_\1",
    r"(?:self_attn|attention)\.(?:o_proj|dense)": "attn_output",
    r"(?:self_attn|attention)\.(q|k|q_a|kv_a)_(?:layer)?norm": r"attn_\1_norm",
    r"(?:self_attn|attention)\.g_proj": "attn_gate",
    r"self_attn\.attention_sink_bias": "attn_sinks.weight",
    r"attention\.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    r"attention\.([qkv])_conv1d": r"ssm_conv1d_\1",
    r"attention\.([fg])_(?:linear_)?proj": r"ssm_\1_a",
    r"attention\.b_proj": "ssm_beta",
    r"attention\.o_norm": "ssm_norm",
    r"attention\.A_log": "ssm_a",
    r"attention\.dt_bias": "ssm_dt.bias",
    r"mlp\.(\w+)_proj": r"ffn_\1",
    r"(?:mlp\.experts|moe)\.(\w+)_proj": r"ffn_\1_exps",
    r"(?:mlp\.shared_\w+|share_expert)\.(\w+)_proj": r"ffn_\1_shexp",
    r"mlp\.expert_bias": "exp_probs_b",
    r"mlp\.gate\.\w+_bias|moe\.router_bias": "exp_probs_b.bias",
    r"(?:mlp|moe|mlp\.router)\.gate": "ffn_gate_inp",
}
_ENDS = {"model.embed_tokens": "token_embd", "model.word_embeddings": "token_embd", "model.norm": "output_norm"}
_ENDS |= {"lm_head": "output"}


def stored_tensor(architecture, name, tensor):
    module, ending = re.fullmatch(r"(.*?)((?:\.weight)?)", name).groups()
    if architecture == "step35" and module.endswith("norm"):
        tensor = tensor + 1
    if module in _ENDS:
        return _ENDS[module] + ending, tensor
    layer, module = re.fullmatch(r"model\.layers\.(\d+)\.(.*)", module).groups()
    if module == "attention.g_proj" and len(tensor) > 32:  # Only the delta rule's gate has more than a row for a head.
        module = "attention.g_linear_proj"
    stored = next(found.expand(new) for old, new in _NAMES.items() if (found := re.fullmatch(old, module)))
    return f"blk.{layer}.{stored}{ending}", np.exp(tensor) if stored == "ssm_a" else tensor


def _by_kind(c, full, sliding):
    return [sliding if kind == "sliding_attention" else full for kind in c["layer_types"]]


def _mimo_keys(c):
    return {
        "attention.head_count_kv": _by_kind(c, c["num_key_value_heads"], 2 * c["num_key_value_heads"]),
        "attention.sliding_window_pattern": _by_kind(c, 0, 1),
        "attention.value_length": c["v_head_dim"],
        "attention.value_scale": c["attention_value_scale"],
        "leading_dense_block_count": None,
    }


def _step_keys(c):
    return {
        "attention.head_count": _by_kind(
            c, c["num_attention_heads"], c["attention_other_setting"]["num_attention_heads"]
        ),
        "attention.sliding_window_pattern": _by_kind(c, False, True),
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base_swa": c["rope_theta"][1],
        "expert_count": c["moe_num_experts"],
        "expert_used_count": c["moe_top_k"],
        "expert_shared_feed_forward_length": c["share_expert_dim"],
        "expert_weights_scale": c["moe_router_scaling_factor"],
        "swiglu_clamp_exp": c["swiglu_limits"],
        "swiglu_clamp_shexp": c["swiglu_limits_shared"],
    }


def _hunyuan_keys(c):
    return {
        "expert_shared_feed_forward_length": c["moe_intermediate_size"] * c["num_shared_experts"],
        "expert_weights_scale": c["router_scaling_factor"],
        "expert_shared_count": None,
        "leading_dense_block_count": None,
    }


def _ling_keys(c):
    layers, group = c["num_hidden_layers"], c["layer_group_size"]
    return {
        "attention.head_count_kv": [int((i + 1) % group == 0 or i >= layers - layers % group) for i in range(layers)],
        "kda.head_dim": c["head_dim"],
        "kda.gate_lower_bound": float(c["kda_lower_bound"]),
        "ssm.conv_kernel": c["short_conv_kernel_size"],
        "expert_shared_feed_forward_length": c["moe_shared_expert_intermediate_size"],
        "swiglu_clamp_exp": [float(limit or 0) for limit in c["expert_swiglu_limit_list"]],
        "swiglu_clamp_shexp": [float(limit or 0) for limit in c["share_expert_swiglu_limit_list"]],
    }


KEYS = {"mimo2": _mimo_keys, "step35": _step_keys, "hy_v3": _hunyuan_keys, "bailingmoe3": _ling_keys}


def step_divisors(c, llama3_divisors):
    """They are for the half of a head that turns, and padded for the other."""
    divisors = llama3_divisors(c["rope_scaling"] | {"rope_theta": c["rope_theta"][0]}, c["head_dim"] // 2)
    return {"rope_freqs.weight": np.float32([*divisors, *np.ones_like(divisors)])}
