"""Small random checkpoints, written by transformers."""

import copy

import torch
import transformers

from support import deepseek_v4_models, makers_models, mamba_models, plain_models, stream_models
from support.sparse_models import INDEXER, MINIMAX_M3, SHARED_INDEXERS

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 50000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}

_DECODER = {
    "vocab_size": 331,
    "hidden_size": 192,
    "intermediate_size": 272,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}

_WINDOWS = {"sliding_window": 37, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_YARN = {"rope_type": "yarn", "rope_theta": 2e4, "factor": 32.0, "original_max_position_embeddings": 128}
_MSCALED_YARN = _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}
_GROWING_YARN = _MSCALED_YARN | {"llama_4_scaling_beta": 0.4}
_QWEN_EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 48}
_MIXTRAL_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 80}
_DEEPSEEK_EXPERTS = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 3,
    "topk_group": 2,
    "n_shared_experts": 2,
    "moe_intermediate_size": 40,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 1.5,
}
_LATENT = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 48,
    "q_lora_rank": 56,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "v_head_dim": 40,
}
_DELTA_NET = {
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
}
_SHARED_EXPERT = {"shared_expert_intermediate_size": 56}

# What each decoder's config adds to the common sizes.
_DECODERS = {
    "LlamaForCausalLM": {"head_dim": 64, "rope_parameters": LLAMA3_ROPE},
    "MistralForCausalLM": {"head_dim": 40, "sliding_window": 37},
    "Ministral3ForCausalLM": {"head_dim": 64, "rope_parameters": _GROWING_YARN},
    "Mistral4ForCausalLM": _LATENT | _DEEPSEEK_EXPERTS | {"rope_parameters": _GROWING_YARN},
    "GraniteForCausalLM": {
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.6,
        "attention_multiplier": 0.1,
        "logits_scaling": 1.5,
    },
    **mamba_models.DECODERS,
    "MiniCPMForCausalLM": {"scale_emb": 3, "scale_depth": 1.4, "dim_model_base": 128, "rms_norm_eps": 1e-5},
    "MiniCPM3ForCausalLM": _LATENT | {"scale_emb": 3, "dim_model_base": 128},
    "Qwen2ForCausalLM": {"tie_word_embeddings": True},
    "Qwen3ForCausalLM": {"head_dim": 128, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    "Qwen3MoeForCausalLM": _QWEN_EXPERTS | {"head_dim": 64, "norm_topk_prob": True, "mlp_only_layers": [1]},
    "Qwen3NextForCausalLM": _DELTA_NET | _QWEN_EXPERTS | _SHARED_EXPERT,
    "Qwen3_5ForCausalLM": _DELTA_NET,
    "Qwen3_5MoeForCausalLM": _DELTA_NET | _QWEN_EXPERTS | _SHARED_EXPERT,
    "MixtralForCausalLM": _MIXTRAL_EXPERTS,
    "MiniMaxM2ForCausalLM": _MIXTRAL_EXPERTS | {"head_dim": 64},
    "MiniMaxM3VLForCausalLM": MINIMAX_M3,
    "GptOssForCausalLM": _MIXTRAL_EXPERTS | _WINDOWS | {"rope_parameters": _YARN | {"truncate": False}},
    "GemmaForCausalLM": {"head_dim": 256},
    "Gemma2ForCausalLM": _WINDOWS
    | {"head_dim": 64, "query_pre_attn_scalar": 48, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0},
    "Gemma3ForCausalLM": _WINDOWS
    | {"head_dim": 64, "query_pre_attn_scalar": 200, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "Gemma4ForCausalLM": {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 37,
        "head_dim": 16,
        "global_head_dim": 32,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 24,
        "vocab_size_per_layer_input": 331,
        "final_logit_softcapping": 4.0,
    },
    "PhiForCausalLM": {"qk_layernorm": True},
    "Phi3ForCausalLM": {"sliding_window": 37},
    "GlmForCausalLM": {"head_dim": 64},
    "Glm4ForCausalLM": {"head_dim": 64},
    "Glm4MoeForCausalLM": _DEEPSEEK_EXPERTS | {"head_dim": 64, "use_qk_norm": True, "attention_bias": True},
    "Glm4MoeLiteForCausalLM": _LATENT | _DEEPSEEK_EXPERTS,
    "Olmo2ForCausalLM": {},
    "Olmo3ForCausalLM": _WINDOWS | {"rope_scaling": _YARN},
    "CohereForCausalLM": {"use_qk_norm": True, "logit_scale": 0.5},
    "Cohere2ForCausalLM": _WINDOWS | {"logit_scale": 0.5},
    "StableLmForCausalLM": {"use_qkv_bias": True},
    "InternLM2ForCausalLM": {"bias": False, "rope_theta": 1e6, "rms_norm_eps": 1e-5},
    "OPTForCausalLM": {"ffn_dim": 272},
    **makers_models.DECODERS,
    "DeepseekV2ForCausalLM": _LATENT
    | _DEEPSEEK_EXPERTS
    | {
        "q_lora_rank": None,
        "topk_method": "group_limited_greedy",
        "rope_parameters": _YARN | {"mscale": 0.9, "mscale_all_dim": 0.707},
    },
    "DeepseekV3ForCausalLM": _LATENT | _DEEPSEEK_EXPERTS,
    "DeepseekV32ForCausalLM": _LATENT | _DEEPSEEK_EXPERTS | INDEXER | {"rope_parameters": _MSCALED_YARN},
    "GlmMoeDsaForCausalLM": _LATENT | _DEEPSEEK_EXPERTS | INDEXER | SHARED_INDEXERS,
    "KimiLinearForCausalLM": _LATENT
    | {
        "q_lora_rank": None,
        "model_max_length": 4096,
        "num_experts": 7,
        "num_experts_per_token": 3,
        "moe_intermediate_size": 40,
        "linear_attn_config": {"kda_layers": [1, 3], "full_attn_layers": [2], "num_heads": 3, "head_dim": 24},
    },
    **stream_models.DECODERS,
    "Llama4ForCausalLM": _MIXTRAL_EXPERTS
    | {
        "head_dim": 64,
        "intermediate_size_mlp": 272,
        "moe_layers": [0, 2],
        "no_rope_layer_interval": 2,
        "attention_chunk_size": 50,
        "floor_scale": 30,
    },
    "LagunaForCausalLM": _QWEN_EXPERTS
    | _SHARED_EXPERT
    | _WINDOWS
    | {
        "head_dim": 64,
        "num_attention_heads_per_layer": [6, 4, 8],
        "moe_routed_scaling_factor": 1.5,
        "moe_router_logit_softcapping": 2.0,
    },
}

# For each architecture, a config whose sizes are uneven and all different.
CONFIGS = {architecture: _DECODER | settings for architecture, settings in _DECODERS.items()} | {
    "DeepseekV4ForCausalLM": deepseek_v4_models.SETTINGS,
    "GPT2LMHeadModel": {"vocab_size": 331, "n_embd": 192, "n_layer": 3, "n_head": 3, "n_positions": 4096},
    "ChatGLMModel": {
        "padded_vocab_size": 331,
        "hidden_size": 192,
        "ffn_hidden_size": 272,
        "num_layers": 3,
        "num_attention_heads": 6,
        "multi_query_attention": True,
        "multi_query_group_num": 2,
        "kv_channels": 64,
        "add_qkv_bias": True,
        "rope_ratio": 5,
        "layernorm_epsilon": 1e-5,
        "seq_length": 4096,
    },
}


# GGUF cannot record every setting, so these take the values of the published models.
PUBLISHED = {
    "MistralForCausalLM": {"sliding_window": None},
    **mamba_models.PUBLISHED,
    "MiniCPM3ForCausalLM": {"scale_emb": 12, "dim_model_base": 256, "v_head_dim": 32},
    "Qwen3MoeForCausalLM": {"mlp_only_layers": []},
    "MiniMaxM3VLForCausalLM": {"swiglu_limit": 7.0},
    "Gemma2ForCausalLM": {"query_pre_attn_scalar": 64},
    "Gemma3ForCausalLM": {"query_pre_attn_scalar": 64, "num_hidden_layers": 6, "layer_types": None},
    "PhiForCausalLM": {"qk_layernorm": False, "intermediate_size": 768, "num_key_value_heads": 6},
    "GlmForCausalLM": {"head_dim": 32, "rms_norm_eps": 1e-5},
    "ChatGLMModel": {"kv_channels": 32},
    "Cohere2ForCausalLM": {"num_hidden_layers": 4, "layer_types": None},
    "DeepseekV2ForCausalLM": {
        "rope_parameters": CONFIGS["DeepseekV2ForCausalLM"]["rope_parameters"] | {"mscale": 0.707}
    },
    "Llama4ForCausalLM": {"num_hidden_layers": 4, "moe_layers": None, "interleave_moe_layer_step": 2}
    | {"no_rope_layer_interval": 4, "attention_chunk_size": 8192, "floor_scale": 8192},
    "LagunaForCausalLM": {
        "moe_router_logit_softcapping": 0.0,
        "layer_types": ["full_attention", "sliding_attention", "sliding_attention"],
    },
}

_ENCODER = _DECODER | {"max_position_embeddings": 320}
_UNGROUPED = {key: value for key, value in _ENCODER.items() if key != "num_key_value_heads"}
ENCODERS = {
    "BertModel": _ENCODER,
    "RobertaModel": _ENCODER | {"pad_token_id": 1},
    "XLMRobertaModel": _ENCODER | {"pad_token_id": 1, "type_vocab_size": 1},
    "MPNetModel": _ENCODER | {"pad_token_id": 1},
    "DistilBertModel": {"vocab_size": 331, "dim": 192, "hidden_dim": 272, "n_layers": 3, "n_heads": 6}
    | {"max_position_embeddings": 320},
    "ModernBertModel": _UNGROUPED | {"local_attention": 74, "pad_token_id": 0},
    "NomicBertModel": _UNGROUPED | {"pad_token_id": 0},
    "GteModel": _UNGROUPED | {"type_vocab_size": 2, "rope_theta": 2e4, "rope_scaling": {"type": "ntk", "factor": 8.0}},
}


def _distribution(name, tensor):
    """The mean and deviation of a parameter."""
    if name.endswith("A_log"):
        return -2, 1
    if "conv1d" in name:
        return 0, 0.4
    if name.endswith("bias"):
        return 0, 0.2
    if tensor.dim() > 1 and "norm" not in name.lower():
        return 0, 0.06
    # A norm that adds 1 to its weight starts at zero.
    return int(tensor.any()), 0.2


def _new_model(architecture, settings):
    if hasattr(plain_models, architecture):
        return getattr(plain_models, architecture)(settings)
    if hasattr(makers_models, architecture):
        return getattr(makers_models, architecture)(settings)
    if architecture in stream_models.MAKERS:
        return stream_models.MAKERS[architecture](settings)
    model_class = getattr(transformers, architecture)
    config = model_class.config_class(**settings)
    # The fused kernels leave out soft caps and sinks.
    return model_class._from_config(config, attn_implementation="eager", experts_implementation="eager")


def randomise(model, dtype="bfloat16"):
    """Draws weights that `dtype` holds exactly. Norms and biases are random too: ones and zeros would hide a missing
    term."""
    for name, tensor in model.state_dict().items():
        if name.endswith("tid2eid"):  # Each token's experts, with repeats.
            tensor.random_(model.config.n_routed_experts)
        elif tensor.is_floating_point():
            tensor.copy_(tensor.normal_(*_distribution(name, tensor)).to(getattr(torch, dtype)))
    return model.eval()


def random_model(architecture, dtype="bfloat16", seed=0, head=None, **overrides):
    """A model in fp32. `head` names another of the family's classes."""
    special_tokens = {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
    settings = special_tokens | (CONFIGS | ENCODERS)[architecture] | overrides
    torch.manual_seed(seed)
    return randomise(_new_model(head or architecture, copy.deepcopy(settings)), dtype)


def save_model(model, folder, dtype="bfloat16", **options):
    """Writes safetensors and a config, but no tokenizer. `model` is left as it was."""
    copy.deepcopy(model).to(getattr(torch, dtype)).save_pretrained(folder, **options)
    return folder
