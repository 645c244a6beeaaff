"""Writes a transformers model as GGUF, with the names, keys and rearrangements that llama.cpp's converter gives it."""

import json
import math
import re
from collections import defaultdict

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Q
from safetensors.numpy import load_file

from support import deepseek_v4_models, gguf_mixtures, mamba_models, sparse_models
from support.gguf_files import LLAMA_KEYS, interleave_heads, quantize, write_gguf
from support.kimi_k3_gguf import as_kimi_linear

# By the stem of transformers' class name.
ARCHITECTURES = {
    **dict.fromkeys(["Llama", "Mistral", "Mixtral"], "llama"),
    **dict.fromkeys(["Glm", "ChatGLM"], "chatglm"),
    **dict.fromkeys(["Olmo2", "Olmo3"], "olmo2"),
    **dict.fromkeys(["DeepseekV2", "DeepseekV3", "Glm4MoeLite"], "deepseek2"),
    **dict.fromkeys(["Bert", "Roberta", "XLMRoberta"], "bert"),
    "Ministral3": "mistral3",
    "Qwen3_5": "qwen35",
    "Qwen3_5Moe": "qwen35moe",
    "MiniMaxM2": "minimax-m2",
    "MiniMaxM3VL": "minimax-m3",
    "DeepseekV32": "deepseek32",
    "GlmMoeDsa": "glm-dsa",
    "GptOss": "gpt-oss",
    "MiMoV2Flash": "mimo2",
    "Step3p5": "step35",
    "HYV3": "hy_v3",
    "BailingMoeV3": "bailingmoe3",
    "Phi": "phi2",
    "Cohere": "command-r",
    "KimiLinear": "kimi-linear",
}
HYBRIDS = ("qwen3next", "qwen35", "qwen35moe")
INTERLEAVED = ("llama", "smollm3", "mistral3", "granite", "minicpm", "internlm2")

# Each key takes the first of these that the config has.
SOURCES = {
    "context_length": "max_position_embeddings n_positions seq_length model_max_length",
    "embedding_length": "hidden_size n_embd",
    "block_count": "num_hidden_layers n_layer num_layers",
    "feed_forward_length": "intermediate_size_mlp intermediate_size ffn_hidden_size",
    "attention.head_count": "num_attention_heads_per_layer num_attention_heads n_head",
    "attention.head_count_kv": "multi_query_group_num num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps layernorm_epsilon",
    "attention.layer_norm_epsilon": "layer_norm_eps layer_norm_epsilon",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.scale": "attention_multiplier",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logit_scale",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "expert_count": "num_local_experts num_experts n_routed_experts",
    "expert_used_count": "num_experts_per_token num_experts_per_tok top_k_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "expert_shared_count": "n_shared_experts num_shared_experts",
    "expert_group_count": "n_group",
    "expert_group_used_count": "topk_group",
    "expert_weights_scale": "routed_scaling_factor moe_routed_scaling_factor",
    "leading_dense_block_count": "first_k_dense_replace",
    "interleave_moe_layer_step": "interleave_moe_layer_step",
    "vocab_size": "vocab_size",
}

# The endings of tensors' names, as the converter changes them before it looks them up.
RESPELLINGS = {
    "dt_bias": "dt_proj.bias",
    "sinks": "sinks.weight",
    "layer_scalar": "layer_scalar.weight",
    "e_score_correction_bias": "e_score_correction.bias",
}
# Those that the gguf package lacks, or gives to another family.
OWN_NAMES = {
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "experts.gate_proj.weight": "ffn_gate_exps.weight",
    "experts.up_proj.weight": "ffn_up_exps.weight",
    "experts.down_proj.weight": "ffn_down_exps.weight",
    "experts.down_proj": "ffn_down_exps.weight",
    "experts.gate_proj.bias": "ffn_gate_exps.bias",
    "experts.up_proj.bias": "ffn_up_exps.bias",
    "experts.down_proj_bias": "ffn_down_exps.bias",
    "experts.e_score_correction.bias": "exp_probs_b.bias",
    "self_attn.g_proj.weight": "attn_gate.weight",
    **sparse_models.GGUF_NAMES,
}


def architecture_of(class_name):
    stem = re.sub(r"(ForCausalLM|LMHeadModel|ForSequenceClassification|Model)$", "", class_name)
    return ARCHITECTURES.get(stem, stem.lower())


def _llama3_divisors(rope, head_dim):
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    smooth = np.clip((rope["original_max_position_embeddings"] / wavelengths - low) / (high - low), 0, 1)
    return 1 / ((1 - smooth) / rope["factor"] + smooth)


def _rope(c, size):
    """The keys and the tensors."""
    every = c.get("rope_parameters") or {"rope_theta": c.get("rope_theta", 1e4 * c.get("rope_ratio", 1))}
    rope, kind = (rope := every.get("full_attention", every)), rope.get("rope_type")
    share = rope.get("partial_rotary_factor", 0.5 if "kv_channels" in c else 1)
    keys = {"rope.freq_base": float(rope["rope_theta"]), "rope.dimension_count": int(size * share)}
    if "qk_rope_head_dim" in c:
        keys["rope.dimension_count"] = size
    tensors = {}
    if sliding := every.get("sliding_attention"):
        keys["rope.freq_base_swa"] = float(sliding["rope_theta"])
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": rope["factor"]}
        keys["rope.scaling.yarn_log_multiplier"] = 0.1 * rope.get("mscale_all_dim", 0) or None
    if "llama_4_scaling_beta" in rope:
        keys["attention.temperature_scale"] = rope["llama_4_scaling_beta"]
    if c.get("model_type") == "ministral3":
        keys["rope.scaling.yarn_log_multiplier"] = rope["mscale_all_dim"]
    if kind in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = trained = rope["original_max_position_embeddings"]
    if kind == "longrope":
        keys["rope.scaling.attn_factor"] = math.sqrt(math.log(c["max_position_embeddings"], trained))
        tensors = {f"rope_factors_{length}.weight": rope[f"{length}_factor"] for length in ("long", "short")}
    if kind == "llama3":
        tensors["rope_freqs.weight"] = _llama3_divisors(rope, size)
    if kind == "proportional":
        tensors["rope_freqs.weight"] = np.where(np.arange(0, size, 2) < keys["rope.dimension_count"], 1, 1e30)
        keys["rope.dimension_count"] = size
    return keys, {name: np.float32(numbers) for name, numbers in tensors.items()}


def _gemma4_keys(c):
    slides = [kind == "sliding_attention" for kind in c["layer_types"]]
    full = c | list(c["per_layer_config"].values())[-1]
    wide = range(len(slides) - c["num_kv_shared_layers"] * c["use_double_wide_mlp"], len(slides))
    return {
        "attention.sliding_window_pattern": slides,
        "attention.head_count_kv": [(c if sliding else full)["num_key_value_heads"] for sliding in slides],
        "feed_forward_length": [c["intermediate_size"] * (1 + (i in wide)) for i in range(len(slides))],
        **{f"attention.{part}_length": full["head_dim"] for part in ("key", "value")},
        **{f"attention.{part}_length_swa": c["head_dim"] for part in ("key", "value")},
    }


def _latent_keys(architecture, c):
    key_size = c["qk_nope_head_dim"] + c["qk_rope_head_dim"]
    if architecture == "minicpm3":
        return {"attention.key_length": key_size, "attention.value_length": None}
    keys = {
        "attention.head_count_kv": 1,
        "attention.key_length": c["kv_lora_rank"] + c["qk_rope_head_dim"],
        "attention.value_length": c["kv_lora_rank"],
        "attention.key_length_mla": key_size,
        "attention.value_length_mla": c["v_head_dim"],
    }
    if architecture == "kimi-linear":
        keys["attention.head_count_kv"] = [int(kind == "full_attention") for kind in c["layer_types"]]
        keys |= {"kda.head_dim": c["linear_head_dim"], "ssm.conv_kernel": c["linear_conv_kernel_dim"]}
    return keys


def _keys(architecture, c):
    keys = dict.fromkeys(LLAMA_KEYS) | {"tokenizer.ggml.model": "none"}
    for key, names in SOURCES.items():
        keys[key] = next((c[name] for name in names.split() if c.get(name) is not None), None)
    if architecture not in ("llama", "qwen2", "qwen3", "qwen3moe"):
        keys["attention.sliding_window"] = c.get("sliding_window")
    if "kv_lora_rank" in c:
        keys |= _latent_keys(architecture, c)
    if architecture in ("deepseek2", "mistral4", "glm4moe"):
        keys["expert_weights_norm"] = c["norm_topk_prob"]
    if architecture in sparse_models.GGUF_ARCHITECTURES:
        keys |= sparse_models.gguf_keys(c)
    if "mlp_layer_types" in c:
        keys["leading_dense_block_count"] = c["mlp_layer_types"].count("dense")
    if architecture in HYBRIDS:
        sizes = {"conv_kernel": "conv_kernel_dim", "state_size": "key_head_dim", "group_count": "num_key_heads"}
        keys |= {f"ssm.{key}": c[f"linear_{name}"] for key, name in sizes.items()}
        keys["ssm.time_step_rank"] = c["linear_num_value_heads"]
        keys["ssm.inner_size"] = c["linear_num_value_heads"] * c["linear_value_head_dim"]
    match architecture:
        case "gpt2":
            keys["feed_forward_length"] = c["n_inner"] or 4 * c["n_embd"]
        case "bert":
            keys |= {"attention.causal": False, "attention.head_count_kv": None}
            keys["context_length"] -= _unused_positions(c)
        case "granite":
            keys["logit_scale"] = c["logits_scaling"]
        case "minicpm":
            keys["embedding_scale"] = float(c["scale_emb"])
            keys["residual_scale"] = c["scale_depth"] / math.sqrt(c["num_hidden_layers"])
            keys["logit_scale"] = c["hidden_size"] / c["dim_model_base"]
        case "olmo2" if "layer_types" in c:
            keys["attention.sliding_window_pattern"] = [kind == "sliding_attention" for kind in c["layer_types"]]
        case "gemma4":
            keys |= _gemma4_keys(c)
        case "llama4":
            keys["expert_feed_forward_length"] = c["intermediate_size"]
        case "laguna":
            share = c["rope_parameters"]["sliding_attention"].get("partial_rotary_factor", 1)
            keys["rope.dimension_count_swa"] = int(c["head_dim"] * share)
    return keys


def _unused_positions(c):
    return c["pad_token_id"] + 1 if "roberta" in c["model_type"] else 0


def _stacked(tensors):
    """Joins each list of experts, or of heads' norms, into one tensor."""
    lists = defaultdict(dict)
    for name, tensor in tensors.items():
        if found := re.fullmatch(r"(.*?)(\.experts|\.norms)\.(\d+)(\..*)", name):
            part = found[4].replace(".w1", ".gate_proj").replace(".w3", ".up_proj").replace(".w2", ".down_proj")
            lists[found[1] + found[2].removeprefix(".norms") + part][int(found[3])] = tensor
        else:
            yield name, tensor
    for name, items in lists.items():
        yield name, np.stack([items[index] for index in range(len(items))])


def _grouped(tensor, groups, sizes):
    """Takes apart rows that repeat the runs `sizes` for each group."""
    parts = np.split(tensor.reshape(groups, -1, tensor.shape[-1]), np.cumsum(sizes)[:-1], axis=1)
    return [part.reshape(-1, tensor.shape[-1]) for part in parts]


def _deal_value_heads(c, name, tensor):
    """Qwen3.5's value heads go from [key head][member] to [member][key head]."""
    if name.endswith("norm.weight"):
        return tensor
    if "out_proj" in name:
        return _deal_value_heads(c, "", tensor.T).T
    key_heads, value_heads = c["linear_num_key_heads"], c["linear_num_value_heads"]
    first = 2 * key_heads * c["linear_key_head_dim"] if "qkv" in name or "conv1d" in name else 0
    values = tensor[first:].reshape(key_heads, value_heads // key_heads, -1).swapaxes(0, 1)
    return np.concatenate([tensor[:first], values.reshape(tensor[first:].shape)])


def _pieces(architecture, c, name, tensor):
    """The tensors that one becomes, still under names of transformers' kind."""
    stem = name.rpartition(".")[0]
    if name.endswith("wqkv.weight"):
        size = tensor.shape[1] // c["num_attention_heads"]
        groups = c["num_key_value_heads"]
        parts = _grouped(tensor, groups, [tensor.shape[1] // groups, size, size])
        layer = name.removesuffix(".attention.wqkv.weight")
        return {f"{layer}.self_attn.{letter}_proj.weight": part for letter, part in zip("qkv", parts, strict=True)}
    if name.endswith("in_proj_qkvz.weight"):
        groups = c["linear_num_key_heads"]
        values = c["linear_value_head_dim"] * c["linear_num_value_heads"] // groups
        *qkv, z = _grouped(tensor, groups, [c["linear_key_head_dim"]] * 2 + [values] * 2)
        return {name.replace("qkvz", "qkv"): np.concatenate(qkv), name.replace("qkvz", "z"): z}
    if name.endswith("kv_b_proj.weight") and architecture != "minicpm3":
        heads = tensor.reshape(c["num_attention_heads"], -1, tensor.shape[1])
        keys, values = np.split(heads, [c["qk_nope_head_dim"]], axis=1)
        return {name.replace("kv_b", "k_b"): keys.mT, name.replace("kv_b", "v_b"): values}
    if architecture in ("gpt-oss", "llama4") and stem.endswith(".experts"):
        part, tensor = ("bias", tensor) if name.endswith("bias") else ("weight", tensor.mT)
        if "down_proj" in name:
            return {name: tensor}
        halves = (tensor[:, 0::2], tensor[:, 1::2]) if architecture == "gpt-oss" else np.split(tensor, 2, axis=1)
        return {f"{stem}.gate_proj.{part}": halves[0], f"{stem}.up_proj.{part}": halves[1]}
    if architecture == "minimax-m3":
        return sparse_models.unfused(name.replace(".indexer.", ".index_"), tensor)
    if architecture == "kimi-linear":
        # transformers saves the dense layers' MLPs under the mixture's name.
        return {re.sub(r"block_sparse_moe(?=\.\w+_proj)", "mlp", name): tensor}
    if architecture == "bert":
        name = re.sub(r"^(ro)?berta?\.", "", name)
        tensor = tensor[_unused_positions(c) :] if "position_embeddings" in name else tensor
        return {} if name.startswith("pooler") else {name: tensor}
    return {name: tensor}


def _rearranged(architecture, c, name, tensor):
    adds_one = architecture in ("gemma", "gemma2", "gemma3", "minimax-m3", *HYBRIDS) and "linear_attn" not in name
    if adds_one and name.endswith("norm.weight"):
        return tensor + 1
    if architecture in INTERLEAVED and re.search(r"\.[qk]_proj\.", name):
        return interleave_heads(tensor, c["num_attention_heads" if "q_proj" in name else "num_key_value_heads"])
    if architecture == "gpt2" and ".c_" in name:
        return tensor.T
    if architecture.startswith("qwen35") and "linear_attn" in name:
        tensor = _deal_value_heads(c, name, tensor)
    return -np.exp(tensor) if name.endswith("A_log") else tensor


def _gguf_name(architecture, name, layers):
    name = re.sub(r"\w+$", lambda last: RESPELLINGS.get(last[0], last[0]), name)
    for ending, own in OWN_NAMES.items():
        if name.endswith(f".{ending}"):
            return f"blk.{re.search(r'[0-9]+', name)[0]}.{own}"
    known = {"laguna": "dots1", "deepseek32": "deepseek2", "minimax-m3": "dots1"}.get(architecture, architecture)
    member = next(member for member, spelling in gguf.MODEL_ARCH_NAMES.items() if spelling == known)
    name = name.removeprefix("transformer.") if architecture == "chatglm" else name
    found = gguf.get_tensor_name_map(member, layers).get_name(name, try_suffixes=(".weight", ".bias"))
    assert found, f"{name} has no name in GGUF"
    return found


def _file_tensors(architecture, config, tensors, layers):
    for name, tensor in _stacked(tensors):
        for piece, numbers in _pieces(architecture, config, name, tensor).items():
            if architecture in gguf_mixtures.KEYS:
                yield gguf_mixtures.stored_tensor(architecture, piece, numbers)
            else:
                yield _gguf_name(architecture, piece, layers), _rearranged(architecture, config, piece, numbers)


def write_model(config, tensors, path, type_of=None, more_keys=None, more_tensors=None, stored_as=None):
    """`tensors` are float32, under their published names. `type_of(name, columns)` gives each matrix's type. The rest
    are GGUF's own keys, tensors and architecture, for what the gguf package has no names for."""
    if config.get("model_type") in mamba_models.GGUF_FAMILIES:
        return mamba_models.write_as_gguf(config, _stacked(tensors), path)
    architecture = architecture_of(config["architectures"][0])
    keys = _keys(architecture, config)
    stored = {}
    if architecture == "step35":
        keys["rope.freq_base"], stored = config["rope_theta"][0], gguf_mixtures.step_divisors(config, _llama3_divisors)
    elif architecture not in ("gpt2", "bert"):
        size = config.get("qk_rope_head_dim") or keys["attention.key_length"]
        rope_keys, stored = _rope(config, size or config["hidden_size"] // config["num_attention_heads"])
        keys |= rope_keys
    if architecture in gguf_mixtures.KEYS:
        keys |= gguf_mixtures.KEYS[architecture](config)
    for name, tensor in _file_tensors(architecture, config, tensors, keys["block_count"]):
        is_matrix = tensor.ndim > 1 and not re.search("position_embd|gate_inp|conv1d|norm|ssm_a$|bias$", name)
        kind = type_of(name, tensor.shape[-1]) if type_of and is_matrix else Q.F32
        stored[name] = (quantize(np.ascontiguousarray(tensor), kind), kind)
    return write_gguf(path, stored | (more_tensors or {}), keys | (more_keys or {}), stored_as or architecture)


def convert_folder(folder, path, **options):
    config = json.loads((folder / "config.json").read_text())
    if config["architectures"] == ["DeepseekV4ForCausalLM"]:
        return deepseek_v4_models.write_as_gguf(config, load_file(folder / "model.safetensors"), path)
    if config.get("model_type") == "kimi_k3":
        config, tensors, more = as_kimi_linear(config, load_file(folder / "model.safetensors"))
        return write_model(config, tensors, path, **more | options)
    return write_model(config, load_file(folder / "model.safetensors"), path, **options)


def _parameters(model):
    return {name: parameter.detach().numpy() for name, parameter in model.named_parameters()}


def dequantize_into(model, path):
    """Gives a dense float32 Llama, Qwen or GPT-2 the numbers that the gguf package reads from the file."""
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    architecture, config = architecture_of(type(model).__name__), model.config.to_dict()
    for name, weight in _parameters(model).items():
        places = _rearranged(architecture, config, name, np.arange(weight.size).reshape(weight.shape))
        tensor = stored[_gguf_name(architecture, name, model.config.num_hidden_layers)]
        weight.reshape(-1)[places] = gguf.dequantize(tensor.data, tensor.tensor_type)


def convert(model, path, type_of):
    """Writes such a model, and leaves in it the numbers that the file decodes to."""
    config = model.config.to_dict() | {"architectures": [type(model).__name__]}
    dequantize_into(model, write_model(config, _parameters(model), path, type_of))
    return path
