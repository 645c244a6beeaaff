"""Small configs of the families whose layers do more than add to one residual stream."""

import transformers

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
    # With fewer heads in an indexer, many scores would tie at 0.
    "Glm5NextForCausalLM": {
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention", "full_attention", "full_attention", "linear_attention"],
        "indexer_types": ["full", "full", "shared", "full"],
        "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"],
        "num_key_value_heads": 6,
        "kv_lora_rank": 48,
        "q_lora_rank": 56,
        "qk_nope_head_dim": 24,
        "v_head_dim": 40,
        "index_n_heads": 16,
        "index_head_dim": 32,
        "index_topk": 48,
        "index_kpool": 4,
        "linear_attn_config": {"num_heads": 4, "head_dim": 24, "gate_lower_bound": -0.7},
        "n_routed_experts": 7,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 40,
        "routed_scaling_factor": 1.5,
        "swiglu_limit": 0.9,
        "rms_norm_eps": 1e-3,
        "hc_eps": 1e-3,
        "hc_sinkhorn_iters": 3,
    },
    "Qwen4ExpForCausalLM": {
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "head_dim": 64,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25},
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 24,
        "output_gate_type": "sigmoid",
        "num_experts": 7,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 48,
        "shared_expert_intermediate_size": 56,
        "hc_lowrank": 40,
        "indexer_n_heads": 16,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 24,
        "indexer_budget": 48,
        "indexer_compress_ratio": 4,
        "ple_layer_ids": [1, 3],
        "ple_embed_dim": 128,
        "heads_per_ngram": 2,
        "ngram_vocab_size_base": 90,
        "make_ngram_vocab_size_divisible_by": 8,
        "split_ngram_parts": 4,
        "eos_token_id": 2,
    },
}


def _glm5_next(settings):
    tower = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16, "patch_size": 2}
    tower |= {"out_hidden_size": settings["hidden_size"], "projection_intermediate_size": 16}
    config = transformers.Glm5NextConfig(text_config=settings, vision_config=tower)
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    return transformers.Glm5NextForConditionalGeneration._from_config(config, **eager)


# Each makes a model from its settings, where transformers has no class of the architecture's name.
MAKERS = {"KimiK3ForCausalLM": KimiK3ForCausalLM, "Glm5NextForCausalLM": _glm5_next}
# llama.cpp's converter lacks these.
NOT_AS_GGUF = ("Glm5NextForCausalLM", "Qwen4ExpForCausalLM")
