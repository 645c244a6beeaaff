"""Quantises matrices and models with the compressed-tensors package."""

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

from support.checkpoint_probe import write_folder


def integers(bits, strategy, group=None, symmetric=True):
    return {"type": "int", "num_bits": bits, "strategy": strategy, "group_size": group, "symmetric": symmetric}


def floats(bits, strategy, **more):
    return {"type": "float", "num_bits": bits, "strategy": strategy, **more}


def pack_words(codes, bits, order=None):
    """Packs the last axis into int32, lowest bits first."""
    if bits == 3:
        # GPTQ puts 32 codes in three words, with the eleventh and the twenty-second split between two.
        codes = codes.reshape(*codes.shape[:-1], -1, 32)
        tens = [(codes[..., 11 * i : 11 * i + 10] << torch.arange(i, 30, 3)).sum(dim=-1) for i in range(3)]
        first, second = codes[..., 10], codes[..., 21]
        words = [tens[0] | (first & 3) << 30, first >> 2 | tens[1] | (second & 1) << 31, second >> 1 | tens[2]]
        return torch.stack(words, dim=-1).flatten(-2).to(torch.int32)
    per_word = 32 // bits
    grouped = codes.reshape(*codes.shape[:-1], -1, per_word)[..., order or list(range(per_word))]
    return (grouped << torch.arange(0, 32, bits)).sum(dim=-1).to(torch.int32)


def _ranges(weight, arguments):
    if arguments.strategy == "tensor":
        return weight.amin().reshape(1), weight.amax().reshape(1)
    height, width = arguments.block_structure or (1, arguments.group_size or weight.shape[1])
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[1] % width, 0, -weight.shape[0] % height))
    tiles = padded.reshape(padded.shape[0] // height, height, -1, width)
    return tiles.amin(dim=(1, 3)), tiles.amax(dim=(1, 3))


def compress(weight, storage, weights):
    """The stored tensors for the format `storage` and the arguments `weights`, and their numbers in float32."""
    arguments = QuantizationArgs(**weights)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    low, high = _ranges(weight, arguments)
    state = {"weight": weight}
    if arguments.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(low.min(), high.max())
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        low, high, arguments, state.get("weight_global_scale")
    )
    compressor = BaseCompressor.get_value_from_registry(storage)
    stored = compressor.compress(state, scheme)
    return stored, _decompress(compressor, stored, scheme)


def _decompress(compressor, stored, scheme):
    """The package computes in the scales' type, and in bfloat16 for FP4; this keeps its steps in float32."""
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization.lifecycle.forward import dequantize

    if (scheme.weights.type, scheme.weights.num_bits) != ("float", 4):
        return compressor.decompress(stored | {"weight_scale": stored["weight_scale"].float()}, scheme)["weight"]
    rows, width = stored["weight_packed"].shape
    levels = unpack_fp4_from_uint8(stored["weight_packed"], rows, 2 * width, torch.float32)
    scale = compressor.decompress(stored, scheme)["weight_scale"].detach().float()
    return dequantize(levels, scale, args=scheme.weights, global_scale=stored.get("weight_global_scale"))


def compressed_config(storage, weights, input_activations=None, **more):
    weights = {key: str(value) if isinstance(value, torch.dtype) else value for key, value in weights.items()}
    group = {"targets": ["Linear"], "weights": weights, "input_activations": input_activations}
    return {
        "quant_method": "compressed-tensors",
        "format": storage,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head"],
        **more,
    }


def save_compressed(model, folder, storage, weights, activations=None):
    """Writes a float32 transformers model with its projections quantised and the rest in bfloat16, and leaves in the
    model the numbers that the files decode to."""
    tensors = {}
    for name, parameter in model.named_parameters():
        numbers = parameter.detach().bfloat16()
        parts = {name.rpartition(".")[2]: numbers}
        if name.endswith("_proj.weight"):
            parts, numbers = compress(numbers, storage, weights)
        tensors |= {f"{name.rpartition('.')[0]}.{part}": tensor for part, tensor in parts.items()}
        parameter.detach().copy_(numbers)
    settings = {"dtype": "bfloat16", "quantization_config": compressed_config(storage, weights, activations)}
    return write_folder(folder, tensors, model.config.to_dict() | settings)
