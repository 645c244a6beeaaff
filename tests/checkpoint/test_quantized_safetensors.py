"""Quantised safetensors, held to compressed-tensors, to transformers, or to the format's formula."""

import json
import shutil

import numpy as np
import pytest
import torch
from support.checkpoint_probe import LoadError, probe, write_folder, write_json
from support.paths import DATA
from support.quantized_layers import compress, compressed_config, floats, integers, pack_words

UP = "model.layers.0.mlp.up_proj"
WEIGHT = f"{UP}.weight"
ROWS = 200
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def check(folder, parts, quantization, expected, dtype="bfloat16"):
    """Asserts exact values, that nothing is left over, and that dummy weights agree. Returns the encoding."""
    tensors = {f"{UP}.{part}": tensor for part, tensor in parts.items()}
    write_folder(folder, tensors, {"dtype": dtype, "quantization_config": quantization})
    shapes = {WEIGHT: tuple(expected.shape)}
    reply = probe(folder, shapes, contains=[WEIGHT])
    np.testing.assert_array_equal(reply["values"][WEIGHT], expected)
    assert (reply["unused"], reply["contains"]) == ([], [True])
    encoding = reply["encodings"][WEIGHT]
    assert probe(folder, shapes, dummy_weights=True)["encodings"][WEIGHT] == encoding | {"reordered": False}
    return encoding


def random_scales(*shape):
    return torch.rand(shape) * 0.01 + 0.001


def gptq_layer(columns, bits, group, symmetric, version=1, act_order=False):
    """w[k, n] = scales[g_idx[k], n] * (q[k, n] - zeros[g_idx[k], n]); version 1 stores each zero less one."""
    groups = torch.arange(columns) // (group if group > 0 else columns)
    if act_order:
        groups = groups[torch.randperm(columns)]
    rows = ROWS if bits >= 4 else 224
    shape = (int(groups.max()) + 1, rows)
    offset = 1 if version == 1 else 0
    zeros = torch.full(shape, 1 << bits - 1) if symmetric else torch.randint(1 << bits, shape) + offset
    codes, scales = torch.randint(1 << bits, (columns, rows)), random_scales(*shape).half()
    parts = {
        "qweight": pack_words(codes.T, bits).T,
        "qzeros": pack_words(zeros - offset, bits),
        "scales": scales,
        "g_idx": groups.int(),
        "bias": torch.zeros(rows).half(),
    }
    return parts, (scales.float()[groups] * (codes - zeros[groups])).T


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(
    ("columns", "group", "symmetric", "version", "act_order"),
    [
        (256, 128, True, 1, False),
        (256, 128, True, 2, True),
        (256, 32, False, 1, True),
        (256, 64, False, 2, False),
        (256, -1, True, 1, True),
        (256, -1, False, 1, False),
        (576, 128, False, 1, True),
    ],
)
def test_gptq(tmp_path, bits, columns, group, symmetric, version, act_order):
    parts, expected = gptq_layer(columns, bits, group, symmetric, version, act_order)
    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": symmetric, "desc_act": act_order}
    encoding = check(tmp_path, parts, config | ({"checkpoint_format": "gptq_v2"} if version == 2 else {}), expected)
    assert (encoding["zero_points"], encoding["reordered"]) == (not symmetric, act_order and group > 0)
    assert encoding["encoding"] == f"INT{bits}"


def test_gptq_believes_its_zero_points_over_its_config(tmp_path):
    parts, expected = gptq_layer(256, 4, 128, symmetric=False)
    write_folder(tmp_path, {f"{UP}.{part}": tensor for part, tensor in (parts | {"bias": torch.ones(ROWS)}).items()})
    write_json(tmp_path / "quantize_config.json", {"bits": 4, "group_size": 128, "sym": True})
    reply = probe(tmp_path, {WEIGHT: (ROWS, 256)}, quantization="gptq_marlin", digest=True)
    np.testing.assert_array_equal(reply["values"][WEIGHT], expected)
    assert reply["unused"] == [f"{UP}.bias"]

    write_json(tmp_path / "quantize_config.json", {"bits": 4, "group_size": 128, "checkpoint_format": "gptq_v2"})
    assert probe(tmp_path, digest=True)["digest"] != reply["digest"]
    for method in ("awq", "fp8"):
        with pytest.raises(LoadError, match=f"--quantization {method} does not match .* already quantised with gptq"):
            probe(tmp_path, quantization=method)


def test_gptq_with_mixed_precision(tmp_path):
    parts, expected = gptq_layer(256, 8, 32, symmetric=True)
    dynamic = {r"-:.*\.down_proj": {}, r"+:model\.layers\.0\..*up_proj": {"bits": 8, "group_size": 32}}
    check(tmp_path, parts, {"quant_method": "gptq", "bits": 4, "group_size": 128, "dynamic": dynamic}, expected)
    shapes = {f"model.layers.1.mlp.{name}_proj.weight": (8, 256) for name in ("up", "down")}
    encodings = probe(tmp_path, shapes, dummy_weights=True)["encodings"].values()
    assert [encoding["encoding"] for encoding in encodings] == ["INT4", "BF16"]


@pytest.mark.parametrize("group", [32, 128, -1])
def test_awq(tmp_path, group):
    width = group if group > 0 else 256
    codes, zeros = torch.randint(16, (256, ROWS)), torch.randint(16, (256 // width, ROWS))
    scales = random_scales(*zeros.shape).half()
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    parts = {"qweight": pack_words(codes, 4, order), "qzeros": pack_words(zeros, 4, order), "scales": scales}
    expected = (codes - zeros.repeat_interleave(width, 0)) * scales.float().repeat_interleave(width, 0)
    check(tmp_path, parts, {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM"}, expected.T)


NVFP4 = floats(4, "tensor_group", group_size=16, scale_dtype=torch.float8_e4m3fn, zp_dtype=torch.float8_e4m3fn)
MXFP4 = floats(4, "group", group_size=32, scale_dtype=torch.uint8, zp_dtype=torch.uint8)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize(
    ("storage", "weights", "activations", "name"),
    [
        ("pack-quantized", integers(4, "group", 128), None, "INT4 unquantized"),
        ("pack-quantized", integers(4, "group", 32, symmetric=False), None, "INT4 unquantized"),
        ("pack-quantized", integers(4, "channel", symmetric=False), None, "INT4 unquantized"),
        ("pack-quantized", integers(4, "tensor", symmetric=False), None, "INT4 unquantized"),
        ("pack-quantized", integers(8, "channel"), None, "INT8 unquantized"),
        ("pack-quantized", integers(8, "group", 64, symmetric=False), None, "INT8 unquantized"),
        ("int-quantized", integers(8, "channel"), integers(8, "token"), "INT8 int8"),
        ("int-quantized", integers(8, "channel", symmetric=False), integers(8, "token"), "INT8 int8"),
        ("int-quantized", integers(8, "tensor"), integers(8, "tensor"), "INT8 int8"),
        ("float-quantized", floats(8, "tensor"), floats(8, "tensor"), "FP8 fp8"),
        ("float-quantized", floats(8, "channel"), None, "FP8 unquantized"),
        ("float-quantized", floats(8, "block", block_structure=[128, 128]), floats(8, "group"), "FP8 fp8"),
        ("nvfp4-pack-quantized", NVFP4, floats(4, "tensor_group"), "NVFP4 fp4"),
        ("mxfp4-pack-quantized", MXFP4, None, "MXFP4 unquantized"),
    ],
)
def test_compressed_tensors(tmp_path, dtype, storage, weights, activations, name):
    weight = (torch.randn(ROWS + 3, 384) * 0.02).to(getattr(torch, dtype))
    parts, expected = compress(weight, storage, weights)
    assert (expected - weight).std() < 0.005
    encoding = check(tmp_path, parts, compressed_config(storage, weights, activations), expected, dtype)
    assert f"{encoding['encoding']} {encoding['activations']}" == name
    assert encoding["packed_bytes"] <= 1.03 * sum(part.nbytes for part in parts.values()) + 8 * len(weight)


def test_compressed_tensors_with_act_order(tmp_path):
    weights = integers(4, "group", 64)
    codes, scales = torch.randint(16, (ROWS, 256)), random_scales(ROWS, 4).bfloat16()
    groups = torch.randperm(256) // 64
    parts = {"weight_packed": pack_words(codes, 4), "weight_scale": scales, "weight_g_idx": groups.int()}
    check(tmp_path, parts, compressed_config("pack-quantized", weights), (codes - 8) * scales.float()[:, groups])


def test_compressed_tensors_with_mixed_precision(tmp_path):
    groups = {
        "rest": {"targets": ["Linear"], "weights": integers(4, "group", 32)},
        "attention": {"targets": ["re:.*self_attn"], "weights": floats(8, "channel")},
        "one": {"targets": ["model.layers.0.self_attn.o_proj"], "weights": integers(8, "channel")},
    }
    config = {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ["lm_head", "re:.*down_proj$"]}
    layers = {
        UP: ("INT4", "pack-quantized", "rest"),
        "model.layers.0.self_attn.q_proj": ("FP8", "float-quantized", "attention"),
        "model.layers.0.self_attn.o_proj": ("INT8", "pack-quantized", "one"),
        "model.layers.0.mlp.down_proj": ("BF16", None, None),
        "lm_head": ("BF16", None, None),
    }
    tensors, expected = {"model.layers.0.self_attn.k_scale": torch.ones(1)}, {}
    for module, (_, storage, group) in layers.items():
        weight = torch.randn(16, 64).bfloat16()
        parts, numbers = (
            compress(weight, storage, groups[group]["weights"]) if storage else ({"weight": weight}, weight)
        )
        tensors |= {f"{module}.{part}": tensor for part, tensor in parts.items()}
        expected[f"{module}.weight"] = numbers.float()
    write_folder(tmp_path, tensors, {"dtype": "bfloat16", "quantization_config": config})
    shapes = dict.fromkeys(expected, (16, 64))
    real, dummy = (probe(tmp_path, shapes, dummy_weights=dummy) for dummy in (False, True))
    for name, numbers in expected.items():
        np.testing.assert_array_equal(real["values"][name], numbers)
    assert [encoding["encoding"] for encoding in real["encodings"].values()] == [layer[0] for layer in layers.values()]
    assert dummy["encodings"] == real["encodings"]
    assert real["unused"] == [] and "KV-cache scales are not used" in real["log"]


def random_fp8(*shape):
    return (torch.randn(shape) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("config", "scale_shape"),
    [
        ({"quant_method": "fp8", "activation_scheme": "static"}, ()),
        ({"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}, (ROWS, 1)),
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, ()),
        ({"quant_method": "modelopt", "quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, (ROWS,)),
    ],
)
def test_fp8_with_tensor_and_channel_scales(tmp_path, config, scale_shape):
    codes, scales = random_fp8(ROWS, 96), random_scales(*scale_shape)
    parts = {"weight": codes, "weight_scale": scales, "input_scale": torch.tensor(0.5)}
    assert check(tmp_path, parts, config, codes.float() * scales.reshape(-1, 1))["activations"] == "fp8"


@pytest.mark.parametrize("scale_type", [torch.float32, torch.bfloat16, torch.float8_e8m0fnu])
@pytest.mark.parametrize("columns", [64, 192, 256])
def test_fp8_with_block_scales(tmp_path, columns, scale_type):
    codes, scales = random_fp8(ROWS, columns), random_scales(2, -(-columns // 128)).to(scale_type)
    expected = codes.float() * torch.kron(scales.float(), torch.ones(128, 128))[:ROWS, :columns]
    config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    check(tmp_path, {"weight": codes, "weight_scale_inv": scales}, config, expected)


@pytest.mark.parametrize(
    ("settings", "activations"),
    [
        ({"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["model.layers.0.self_attn*"]}, "fp4"),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {"model.layers.0.mlp": {"quant_algo": "W4A16_NVFP4"}},
            },
            "unquantized",
        ),
    ],
)
def test_modelopt_nvfp4(tmp_path, settings, activations):
    """w = e2m1(code) * (weight_scale * weight_scale_2), with even columns in the low nibbles."""
    codes, scales, second = torch.randint(16, (ROWS, 80)), random_fp8(ROWS, 5), torch.tensor(3e-5)
    parts = {"weight": (codes[:, ::2] | codes[:, 1::2] << 4).byte(), "weight_scale": scales, "weight_scale_2": second}
    write_json(tmp_path / "hf_quant_config.json", {"producer": {"name": "modelopt"}, "quantization": settings})
    expected = E2M1[codes] * (scales.float() * second).repeat_interleave(16, dim=1)
    assert check(tmp_path, parts, None, expected)["activations"] == activations
    query = "model.layers.0.self_attn.q_proj.weight"
    assert probe(tmp_path, {query: (8, 32)}, dummy_weights=True)["encodings"][query]["encoding"] == "BF16"


@pytest.mark.parametrize(
    ("part", "wrong", "message"),
    [
        ("scales", None, "scales is missing"),
        ("scales", torch.ones(4, ROWS), r"scales .* has the shape \[4, 200\], but the config implies \[2, 200\]"),
        ("qweight", torch.ones(64, ROWS).int(), r"qweight .* but the config implies \[32, 200\]"),
        ("qzeros", torch.ones(2, 25), "qzeros .* has the type F32, but the config implies I32"),
    ],
)
def test_parts_that_disagree_with_the_config(tmp_path, part, wrong, message):
    parts, expected = gptq_layer(256, 4, 128, symmetric=True)
    parts = {name: tensor for name, tensor in (parts | {part: wrong}).items() if tensor is not None}
    with pytest.raises(LoadError, match=message):
        check(tmp_path, parts, {"quant_method": "gptq", "bits": 4, "group_size": 128}, expected)


PACKED = integers(4, "group", 128)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"quant_method": "bitsandbytes"}, "'bitsandbytes'"),
        ({"quant_method": "gptq", "bits": 5}, "5-bit GPTQ"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 16}, "groups of 16"),
        ({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}, "'marlin'"),
        ({"quant_method": "awq", "bits": 4, "version": "gemv"}, "'gemv'"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "'e5m2'"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
        (compressed_config("marlin-24", PACKED), "'marlin-24'"),
        (compressed_config("pack-quantized", integers(3, "group", 128)), "int3 weights"),
        (
            compressed_config("float-quantized", floats(8, "group", group_size=32)),
            "float8 weights with scales by group",
        ),
        (compressed_config("pack-quantized", PACKED, integers(4, "token")), "int4 activations"),
        (compressed_config("pack-quantized", PACKED, transform_config={"config_groups": {}}), "transform_config"),
        (compressed_config("dense", PACKED, sparsity_config={"format": "sparse-24-bitmask"}), "'sparse-24-bitmask'"),
    ],
)
def test_a_scheme_that_we_lack_is_refused_by_name(tmp_path, config, named):
    write_json(tmp_path / "config.json", {"quantization_config": config})
    with pytest.raises(LoadError, match=f"does not support .*{named}") as refusal:
        probe(tmp_path, dummy_weights=True)
    assert refusal.value.kind == "unsupported"


@pytest.mark.corpus
def test_every_published_config(tmp_path):
    """Each is read, and quantises a middle layer's projections exactly when it has a scheme."""
    refused = {}
    modules = ["self_attn.q_proj", "mlp.up_proj", "mlp.experts.0.up_proj", "block_sparse_moe.experts.0.w1"]
    modules += ["ffn.experts.0.w1", "mixer.experts.0.up_proj"]
    stems = ["model", "model.language_model", "language_model.model", "backbone"]
    shapes = {f"{stem}.layers.10.{module}.weight": (1, 128) for stem in stems for module in modules}
    paths = sorted((DATA / "configs").glob("*.json"))
    assert len(paths) > 90
    for path in paths:
        folder = tmp_path / path.stem
        folder.mkdir()
        shutil.copy(path, folder / "config.json")
        if (side := path.parent / "hf_quant_config" / path.name).exists():
            shutil.copy(side, folder / "hf_quant_config.json")
        try:
            reply = probe(folder, shapes, dummy_weights=True)
        except LoadError as error:
            refused[path.stem] = str(error).rpartition("Quire does not support ")[2]
            continue
        config = json.loads(path.read_text())
        has_scheme = side.exists() or "quantization_config" in config | config.get("text_config", {})
        found = {encoding["encoding"] for encoding in reply["encodings"].values()} - {"F32", "F16", "BF16"}
        assert bool(found) == has_scheme, path.stem
    assert refused == {}
