"""The families whose indexers choose keys. Each keeps far fewer than a test's tokens."""

import json
import re

import numpy as np
from safetensors.numpy import load_file, save_file

# With fewer heads many scores are exactly zero, and torch.topk breaks such ties as it likes.
INDEXER = {"index_n_heads": 24, "index_head_dim": 32, "index_topk": 70}
SHARED_INDEXERS = {"indexer_types": ["full", "shared", "full"]}
MINIMAX_M3 = {
    "head_dim": 64,
    "rotary_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e6, "partial_rotary_factor": 0.5},
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "intermediate_size": 80,
    "dense_intermediate_size": 272,
    "shared_intermediate_size": 56,
    "swiglu_limit": 1.0,
    "mlp_layer_types": ["dense", "sparse", "sparse"],
    "layer_types": ["full_attention", "minimax_m3_sparse", "minimax_m3_sparse"],
    "index_n_heads": 2,
    "index_head_dim": 32,
    "index_block_size": 32,
    "index_topk_blocks": 3,
}

_MAKERS_INDEXER_KEYS = {
    "index_n_heads": "sparse_num_index_heads",
    "index_head_dim": "sparse_index_dim",
    "index_block_size": "sparse_block_size",
    "index_topk_blocks": "sparse_topk_blocks",
    "index_local_blocks": "sparse_local_block",
}


def unfused(name, tensor):
    if not name.endswith("gate_up_proj.weight"):
        return {name: tensor}
    halves = zip(("gate", "up"), np.split(tensor, 2), strict=True)
    return {name.replace("gate_up", part): half for part, half in halves}


def _minimax_tensors(name, tensor):
    """What the maker stores in place of one of transformers' tensors."""
    name = name.replace(".indexer.", ".index_").replace("mlp.gate.e_score", "mlp.e_score")
    name = re.sub(r"mlp(?=\.(gate\.|e_score|experts|shared_experts))", "block_sparse_moe", name)
    stem = name.rpartition(".")[0]
    if name.endswith("experts.down_proj"):
        return {f"{stem}.{index}.w2.weight": own for index, own in enumerate(tensor)}
    if name.endswith("experts.gate_up_proj"):
        halves = zip(("w1", "w3"), np.split(tensor, 2, axis=1), strict=True)
        return {f"{stem}.{index}.{part}.weight": own for part, half in halves for index, own in enumerate(half)}
    return unfused(name, tensor)


def _minimax_m3_as_published(config, tensors):
    config = config | {"architectures": ["MiniMaxM3SparseForCausalLM"], "hidden_act": "swigluoai"}
    config |= {"n_shared_experts": 1, "scoring_func": "sigmoid"}
    config["moe_layer_freq"] = [int(kind == "sparse") for kind in config.pop("mlp_layer_types")]
    sparse = {makers: config.pop(key) for key, makers in _MAKERS_INDEXER_KEYS.items()}
    sparse["sparse_attention_freq"] = [int(kind != "full_attention") for kind in config.pop("layer_types")]
    pieces = (piece for name, tensor in tensors.items() for piece in _minimax_tensors(name, tensor).items())
    return config | {"sparse_attention_config": sparse}, {name: np.ascontiguousarray(own) for name, own in pieces}


def publish_minimax_m3(folder):
    """Rewrites a float32 checkpoint."""
    config, weights = folder / "config.json", folder / "model.safetensors"
    settings, tensors = _minimax_m3_as_published(json.loads(config.read_text()), load_file(weights))
    config.write_text(json.dumps(settings))
    save_file(tensors, weights)
    return folder


GGUF_ARCHITECTURES = ("deepseek32", "glm-dsa", "minimax-m3")


def gguf_keys(c):
    keys = {"attention.indexer.head_count": c["index_n_heads"], "attention.indexer.key_length": c["index_head_dim"]}
    keys["expert_weights_norm"] = c.get("norm_topk_prob", True)
    if "indexer_types" in c:
        keys["attention.indexer.types"] = [kind == "full" for kind in c["indexer_types"]]
    if "index_topk" in c:
        return keys | {"attention.indexer.top_k": c["index_topk"]}
    return keys | {
        "attention.indexer.top_k": c["index_topk_blocks"],
        "attention.indexer.block_size": c["index_block_size"],
        "attention.indexer.local_blocks": c["index_local_blocks"],
    }


# The gguf package has no names for these.
GGUF_NAMES = {
    "indexer.wq_b.weight": "indexer.attn_q_b.weight",
    "indexer.wk.weight": "indexer.attn_k.weight",
    "indexer.weights_proj.weight": "indexer.proj.weight",
    **{f"indexer.k_norm.{part}": f"indexer.k_norm.{part}" for part in ("weight", "bias")},
    **{f"index_{part}.weight": f"indexer.{part}.weight" for part in ("q_proj", "k_proj", "q_norm", "k_norm")},
}
