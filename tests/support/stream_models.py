"""Small configs of the families whose layers do more than add to one residual stream."""

from support.kimi_k3 import KimiK3ForCausalLM

# What each config adds to the common sizes.
DECODERS = {
    "KimiK3ForCausalLM": {
        "num_hidden_layers": 5,
        "attn_res_block_size": 2,
        "rms_norm_eps": 1e-3,
        "num_key_value_heads": 6,
        "kv_lora_rank": 48,
        "q_lora_rank": 56,
        "qk_nope_head_dim": 24,
        "qk_rope_head_dim": 16,
        "v_head_dim": 40,
        "mla_use_nope": True,
        "mla_use_output_gate": True,
        "linear_attn_config": {"kda_layers": [1, 3, 4], "full_attn_layers": [2, 5], "num_heads": 6, "head_dim": 24}
        | {"short_conv_kernel_size": 4, "gate_lower_bound": -0.7, "use_full_rank_gate": True},
        "hidden_act": "situ",
        "activation_situ_beta": 1.2,
        "activation_situ_linear_beta": 1.7,
        "first_k_dense_replace": 1,
        "num_experts": 7,
        "num_experts_per_token": 3,
        "num_shared_experts": 2,
        "moe_intermediate_size": 64,
        "moe_renormalize": True,
        "moe_router_activation_func": "sigmoid",
        "routed_scaling_factor": 1.5,
        "routed_expert_hidden_size": 96,
        "latent_moe_use_norm": True,
    },
}

# Each makes a model from its settings, where transformers has no class of the architecture's name.
MAKERS = {"KimiK3ForCausalLM": KimiK3ForCausalLM}
