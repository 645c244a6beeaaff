"""Writes GGUF files, laid out as llama.cpp's converter and quantiser lay them out."""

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
