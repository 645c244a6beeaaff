"""Writes GGUF files, laid out as llama.cpp's converter and quantiser lay them out."""

import math

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Q

LLAMA_KEYS = {
    "context_length": 64,
    "embedding_length": 256,
    "feed_forward_length": 512,
    "block_count": 1,
    "attention.head_count": 4,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
TOP_LEVEL_KEYS = ("general.", "tokenizer.")


def write_gguf(path, tensors, keys=None, architecture="llama", **writer_options):
    """`tensors` maps a name to a float array, or to (bytes by row, type). A key of None is left out."""
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    for key, value in {**LLAMA_KEYS, **(keys or {})}.items():
        name = key if key.startswith(TOP_LEVEL_KEYS) else f"{architecture}.{key}"
        if value is not None:
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(name, value, kind)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def interleave_heads(weight, heads):
    """What the converter does to a llama's queries and keys."""
    return weight.reshape(heads, 2, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)


def _levels(values, step, low, high):
    return np.clip(np.rint(np.divide(values, step, out=np.zeros_like(values), where=step != 0)), low, high)


def _two_level(steps, top):
    """Splits each block's steps into one half-precision scale and integers of at most `top`."""
    scale = (np.abs(steps).max(axis=1, keepdims=True) / top).astype(np.float16)
    return scale, _levels(steps, scale.astype(np.float32), -top, top)


def quantize_q4_k(blocks):
    groups = blocks.reshape(-1, 8, 32)
    low = np.minimum(groups.min(axis=2), 0)
    scale, subscales = _two_level((groups.max(axis=2) - low) / 15, 63)
    minimum, subminimums = _two_level(-low, 63)
    codes = _levels(groups + (minimum * subminimums)[..., None], (scale * subscales)[..., None], 0, 15).astype(np.uint8)
    s, m = subscales.astype(np.uint8), subminimums.astype(np.uint8)
    six_bits = [s[:, :4] | s[:, 4:] >> 4 << 6, m[:, :4] | m[:, 4:] >> 4 << 6, s[:, 4:] & 15 | m[:, 4:] << 4]
    nibbles = (codes[:, 0::2] | codes[:, 1::2] << 4).reshape(-1, 128)
    return np.hstack([scale.view(np.uint8), minimum.view(np.uint8), *six_bits, nibbles])


def quantize_q6_k(blocks):
    groups = blocks.reshape(-1, 16, 16)
    extreme = np.take_along_axis(groups, np.abs(groups).argmax(axis=2)[..., None], axis=2)[..., 0]
    scale, subscales = _two_level(extreme / -32, 127)
    codes = (_levels(groups, (scale * subscales)[..., None], -32, 31) + 32).astype(np.uint8).reshape(-1, 2, 4, 32)
    low = (codes[:, :, :2] & 15 | codes[:, :, 2:] << 4).reshape(-1, 128)
    high = np.bitwise_or.reduce([codes[:, :, i] >> 4 << 2 * i for i in range(4)]).reshape(-1, 64)
    return np.hstack([low, high, subscales.astype(np.int8).view(np.uint8), scale.view(np.uint8)])


def quantize(weight, kind):
    """The gguf package lacks the K-quants' quantisers; ours round to nearest."""
    ours = {Q.Q4_K: quantize_q4_k, Q.Q6_K: quantize_q6_k}.get(kind)
    return ours(weight.reshape(-1, 256)).reshape(len(weight), -1) if ours else gguf.quantize(weight, kind)


def q4_k_m(name, columns):
    """The mix of types in a Q4_K_M file, with its substitutes for rows that 256 does not divide."""
    part = name.split(".")
    wide = part[0] in ("token_embd", "output") or (part[-2] in ("attn_v", "ffn_down") and int(part[1]) % 2 == 1)
    if columns % 256 == 0:
        return Q.Q6_K if wide else Q.Q4_K
    return Q.Q8_0 if wide else Q.Q5_0


MIXES = {"Q8_0": lambda name, columns: Q.Q8_0, "Q4_K_M": q4_k_m}


def llama3_divisors(rope, head_dim):
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    smooth = np.clip((rope["original_max_position_embeddings"] / wavelengths - low) / (high - low), 0, 1)
    return (1 / ((1 - smooth) / rope["factor"] + smooth)).astype(np.float32)


def _model_keys(config):
    keys = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "vocab_size": config.vocab_size,
        "tokenizer.ggml.model": "none",
    }
    if config.model_type == "gpt2":
        return keys | {
            "feed_forward_length": config.n_inner or 4 * config.n_embd,
            "attention.layer_norm_epsilon": config.layer_norm_epsilon,
            "attention.layer_norm_rms_epsilon": None,
        }
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return keys | {
        "feed_forward_length": config.intermediate_size,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": head_dim,
        "attention.value_length": head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(config.rope_parameters["rope_theta"]),
    }


def _stored_views(model):
    """Each parameter under its name in the file, as [outputs][inputs]. Writing to one changes the model."""
    config = model.config
    architecture = next(arch for arch, name in gguf.MODEL_ARCH_NAMES.items() if name == config.model_type)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for source, parameter in model.named_parameters():
        name = names.get_name(source, try_suffixes=(".weight", ".bias"))
        is_conv1d = config.model_type == "gpt2" and ".c_" in source and parameter.ndim == 2
        yield name, parameter.detach().numpy().T if is_conv1d else parameter.detach().numpy()


def _row_order(model, name, rows):
    """For each of the file's rows, the model's."""
    if model.config.model_type == "llama" and (".attn_q." in name or ".attn_k." in name):
        return interleave_heads(np.arange(rows), rows // model.config.head_dim)
    return slice(None)


def dequantize_into(model, path):
    """Gives a float32 transformers model the numbers that the gguf package reads from the file."""
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, weight in _stored_views(model):
        stored = tensors[name]
        weight[_row_order(model, name, len(weight))] = gguf.dequantize(stored.data, stored.tensor_type)


def convert(model, path, type_of=lambda name, columns: Q.F32):
    """Writes a float32 transformers model as GGUF, and leaves in the model the numbers that the file decodes to."""
    config = model.config
    tensors = {}
    for name, weight in _stored_views(model):
        is_matrix = weight.ndim == 2 and not name.startswith("position_embd")
        kind = type_of(name, weight.shape[1]) if is_matrix else Q.F32
        tensors[name] = (quantize(np.ascontiguousarray(weight[_row_order(model, name, len(weight))]), kind), kind)
    if config.model_type == "llama" and config.rope_parameters["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = llama3_divisors(config.rope_parameters, config.head_dim)
    dequantize_into(model, write_gguf(path, tensors, _model_keys(config), config.model_type))
    return path
