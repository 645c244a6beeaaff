"""A small DeepSeek-V4, and its checkpoints as the maker and llama.cpp lay them out."""

import json
import re

import numpy as np
import torch
from safetensors.torch import save_file

from support.gguf_files import write_gguf

# In the maker's spelling. In 300 tokens the indexer drops most entries, and each compressor wraps.
SETTINGS = {
    "vocab_size": 331,
    "hidden_size": 192,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 1,
    "max_position_embeddings": 4096,
    "head_dim": 96,
    "qk_rope_head_dim": 24,
    "q_lora_rank": 64,
    "o_groups": 2,
    "o_lora_rank": 48,
    "sliding_window": 37,
    "compress_ratios": [0, 4, 128, 0],
    "compress_rope_theta": 5e4,
    "rope_theta": 2e4,
    "rope_scaling": {"type": "yarn", "factor": 16, "original_max_position_embeddings": 256},
    "index_n_heads": 16,
    "index_head_dim": 32,
    "index_topk": 12,
    "n_routed_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "num_hash_layers": 1,
    "routed_scaling_factor": 2.5,
    "swiglu_limit": 1.25,
    "hc_sinkhorn_iters": 5,
}

# From transformers' names to the maker's, in order.
_RENAMINGS = [
    (r"^model\.", ""),
    (r"compressor\.indexer\.(scorer\.)?(q_b_proj|weights_proj)", r"indexer.\2"),
    (r"compressor\.indexer", "indexer.compressor"),
    (r"compressor\.kv_norm", "compressor.norm"),
    (r"compressor\.gate_proj", "compressor.wgate"),
    (r"self_attn\.norm", "attn.kv_norm"),
    (r"(attn|ffn)_hc\.", r"hc_\1_"),
    (r"hc_head\.hc_", "hc_head_"),
    (r"(q_a|q_b|kv|o_a|o_b)_proj", r"w\1"),
    *{"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3", "position_bias": "ape", "q_a_norm": "q_norm"}.items(),
    *{"sinks": "attn_sink", "e_score_correction_bias": "bias", "self_attn": "attn", "mlp": "ffn"}.items(),
    *{"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}.items(),
    *{"embed_tokens": "embed", "lm_head": "head", r"attn\.norm": "attn.kv_norm"}.items(),
]


def makers_name(name):
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    return name


def makers_tensors(model):
    """Views of the model's weights, with each expert apart."""
    tensors = {}
    for name, tensor in model.state_dict().items():
        stem, _, last = name.rpartition(".")
        if not stem.endswith(".experts"):
            tensors[makers_name(name)] = tensor
            continue
        for index, expert in enumerate(tensor):
            parts = zip(("w1", "w3"), expert.chunk(2), strict=True) if last == "gate_up_proj" else [("w2", expert)]
            tensors |= {f"{makers_name(stem)}.{index}.{part}.weight": weight for part, weight in parts}
    return tensors


def _exponents(peaks, top):
    return torch.exp2(torch.ceil(torch.log2(peaks / top)))


def _to_fp8(weight):
    rows, columns = weight.shape
    scales = _exponents(torch.nn.functional.max_pool2d(weight.abs()[None], 128, ceil_mode=True)[0], 448)
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :columns]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    weight.copy_(codes.float() * spread)
    return {"weight": codes, "scale": scales.to(torch.float8_e8m0fnu)}


def _fp4_codes(weight, scales):
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    spread = scales.repeat_interleave(weight.shape[1] // scales.shape[1], 1)
    codes = ((weight / spread)[..., None] - levels).abs().argmin(-1)
    weight.copy_(levels[codes] * spread)
    return (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8)


def _to_mxfp4(weight):
    scales = _exponents(weight.unflatten(1, (-1, 32)).abs().amax(-1), 6)
    return {"weight": _fp4_codes(weight, scales).view(torch.int8), "scale": scales.to(torch.float8_e8m0fnu)}


def _to_nvfp4(weight):
    second = torch.tensor(2.0**-10)
    scales = (weight.unflatten(1, (-1, 16)).abs().amax(-1) / 6 / second).to(torch.float8_e4m3fn)
    codes = _fp4_codes(weight, scales.float() * second)
    return {"weight": codes, "weight_scale": scales, "weight_scale_2": second, "input_scale": torch.tensor(1.0)}


def save_as_published(tensors, folder, experts="fp4", fp8=True, **settings):
    """`experts` are "fp4", "nvfp4" or "fp8". `tensors` are left with the numbers that the files decode to."""
    stored = {}
    for name, tensor in tensors.items():
        module = name.removesuffix(".weight")
        if ".experts." in name:
            kind = "fp4" if experts == "nvfp4" and name.startswith("mtp.") else experts
            parts = {"fp4": _to_mxfp4, "nvfp4": _to_nvfp4, "fp8": _to_fp8}[kind](tensor)
        elif fp8 and re.search(r"(wq_[ab]|wo_[ab]|attn\.wkv|w[123]|[eh]_proj)$", module):
            parts = _to_fp8(tensor)
        else:
            is_narrow = name.endswith(".weight")
            stored[name] = tensor.bfloat16() if is_narrow else tensor.clone()
            continue
        stored |= {f"{module}.{part}": numbers for part, numbers in parts.items()}

    config = {"architectures": ["DeepseekV4ForCausalLM"], "model_type": "deepseek_v4", "torch_dtype": "bfloat16"}
    config |= {"hc_mult": 4, "hc_eps": 1e-6, "rms_norm_eps": 1e-6, "n_shared_experts": 1, "norm_topk_prob": True}
    config |= {"scoring_func": "sqrtsoftplus", "num_nextn_predict_layers": 1} | SETTINGS | settings
    scheme = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
    if experts != "fp8":  # SGLang's FP8 copies do not say.
        config["expert_dtype"] = "fp4"
    if experts == "nvfp4":
        layers = [f"layers.{layer}.ffn.experts" for layer in range(config["num_hidden_layers"])]
        scheme["quantized_layers"] = dict.fromkeys(layers, {"group_size": 16, "quant_algo": "NVFP4"})
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": scheme}))
    save_file(stored, folder / "model.safetensors")
    return folder


# From the maker's names to llama.cpp's, in order.
_GGUF_RENAMINGS = {
    r"^layers": "blk",
    r"^embed\.": "token_embd.",
    r"^head\.": "output.",
    r"^norm\.": "output_norm.",
    r"^hc_head": "output_hc",
    r"attn\.indexer\.wq_b": "indexer.attn_q_b",
    r"attn\.indexer\.weights_proj": "indexer.proj",
    r"(attn\.)?(attn|indexer)\.compressor\.w?": r"\2_compressor_",
    r"attn\.wo_": "attn_output_",
    r"attn\.w": "attn_",
    r"attn\.q_norm": "attn_q_a_norm",
    r"attn\.kv_norm": "attn_kv_a_norm",
    r"attn\.attn_sink": "attn_sinks",
    r"ffn\.gate\.weight": "ffn_gate_inp.weight",
    r"ffn\.gate\.bias": "exp_probs_b.bias",
    r"ffn\.gate\.": "ffn_gate_",
    **{rf"ffn\.shared_experts\.w{n}": f"ffn_{part}_shexp" for n, part in enumerate(("gate", "down", "up"), 1)},
    **{rf"ffn\.experts\.\d+\.w{n}": f"ffn_{part}_exps" for n, part in enumerate(("gate", "down", "up"), 1)},
    r"(?<!weight)(?<!bias)$": ".weight",
}
_GGUF_KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.sliding_window": "sliding_window",
    "attention.output_group_count": "o_groups",
    "attention.output_lora_rank": "o_lora_rank",
    "attention.compress_rope_freq_base": "compress_rope_theta",
    "attention.indexer.head_count": "index_n_heads",
    "attention.indexer.key_length": "index_head_dim",
    "attention.indexer.top_k": "index_topk",
    "hyper_connection.count": "hc_mult",
    "hyper_connection.sinkhorn_iterations": "hc_sinkhorn_iters",
    "hyper_connection.epsilon": "hc_eps",
    "expert_count": "n_routed_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_shared_count": "n_shared_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_weights_scale": "routed_scaling_factor",
}


def write_as_gguf(config, tensors, path):
    """In float32, from what transformers saved of a model with SETTINGS."""
    stacks = {}
    for name in sorted(tensors, key=lambda name: [int(number) for number in re.findall(r"\d+", name)]):
        stored = makers_name(name)
        for pattern, replacement in _GGUF_RENAMINGS.items():
            stored = re.sub(pattern, replacement, stored)
        stacks.setdefault(stored, []).append(tensors[name].astype(np.int32 if "tid2eid" in name else np.float32))
    scaling = SETTINGS["rope_scaling"]
    keys = {key: config[name] for key, name in _GGUF_KEYS.items()} | {
        "tokenizer.ggml.model": "none",
        "attention.compress_ratios": SETTINGS["compress_ratios"],
        "hash_layer_count": SETTINGS["num_hash_layers"],
        "swiglu_clamp_exp": [config["swiglu_limit"]] * config["num_hidden_layers"],
        "rope.dimension_count": SETTINGS["qk_rope_head_dim"],
        "rope.freq_base": SETTINGS["rope_theta"],
        "rope.scaling.type": scaling["type"],
        "rope.scaling.factor": scaling["factor"],
        "rope.scaling.original_context_length": scaling["original_max_position_embeddings"],
    }
    arrays = {name: np.stack(items) if "_exps" in name else items[0] for name, items in stacks.items()}
    return write_gguf(path, arrays, keys, "deepseek4")
