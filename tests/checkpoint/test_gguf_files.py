"""GGUF files, held to the gguf package."""

import os
import subprocess

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Q
from support.checkpoint_probe import LoadError, probe
from support.gguf_files import interleave_heads, quantize, write_gguf
from support.paths import BUILD, DATA

rng = np.random.default_rng(0)
EMBEDDING = {"token_embd.weight": np.zeros((8, 256), np.float32)}
UP = "model.layers.0.mlp.up_proj.weight"
QUERY = "model.layers.0.self_attn.q_proj"
TYPES = [Q.F32, Q.F16, Q.BF16, Q.MXFP4, Q.NVFP4, Q.TQ1_0, Q.TQ2_0] + [
    kind for kind in Q if kind.name.startswith(("Q", "IQ")) and kind not in (Q.Q1_0, Q.Q8_1, Q.Q8_K)
]


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def random_blocks(rows, columns, kind):
    """Random bytes, which reach every field's whole range, less the blocks that decode to infinity or NaN."""
    width, size = gguf.GGML_QUANT_SIZES[kind]
    count = rows * columns // width
    blocks = rng.integers(0, 256, (2 * count, size), np.uint8)
    if kind == Q.NVFP4:
        blocks[:, :4] &= 0x7F  # Its scales have no sign.
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)
    return blocks[finite][:count].reshape(rows, -1)


def test_every_type_that_loads_is_among_those_decoded_here():
    ids = subprocess.check_output([BUILD / "registry_probe", "gguf-types"], text=True).split()
    assert sorted(map(int, ids)) == sorted(TYPES)


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_type_decodes_exactly_and_keeps_its_size(tmp_path, kind):
    data = random_blocks(256, 1024, kind)
    tensors = {"blk.0.ffn_up.weight": (data, kind), "blk.0.attn_q.weight": (interleave_heads(data, 4), kind)}
    shapes = {UP: (256, 1024), f"{QUERY}.weight": (256, 1024)}
    reply = probe(write_gguf(tmp_path / "m.gguf", EMBEDDING | tensors), shapes)
    for name in shapes:
        np.testing.assert_array_equal(reply["values"][name], gguf.dequantize(data, kind))
    assert reply["encodings"][UP]["encoding"] == kind.name
    # Five ternary digits to a byte become four, and each row of NVFP4 gains a float.
    grown = {Q.TQ1_0: data.size * 66 // 54, Q.NVFP4: data.size + 4 * len(data)}
    assert reply["encodings"][UP]["packed_bytes"] == grown.get(kind, data.size)


def test_nvfp4_takes_the_scales_that_the_converter_writes_beside_it(tmp_path):
    up, experts = random_blocks(8, 256, Q.NVFP4), random_blocks(24, 256, Q.NVFP4).reshape(3, 8, -1)
    scales = np.float32([0.25, 2**-9, 4])
    tensors = {"blk.0.ffn_up.weight": (up, Q.NVFP4), "blk.0.ffn_down_exps.weight": (experts, Q.NVFP4)}
    for part in ("scale", "input_scale"):
        tensors |= {f"blk.0.ffn_up.{part}": scales[:1], f"blk.0.ffn_down_exps.{part}": scales}
    expected = {UP: gguf.dequantize(up, Q.NVFP4) * scales[0]}
    for i, scale in enumerate(scales):
        expected[f"model.layers.0.mlp.experts.{i}.down_proj.weight"] = gguf.dequantize(experts[i], Q.NVFP4) * scale
    shapes = dict.fromkeys(expected, (8, 256))
    reply = probe(write_gguf(tmp_path / "m.gguf", EMBEDDING | tensors), shapes)
    for name, numbers in expected.items():
        np.testing.assert_array_equal(reply["values"][name], numbers)
    assert reply["unused"] == ["token_embd.weight (model.embed_tokens.weight)"]
    for bad, cause in [(scales[:2], "ffn_up.scale"), (np.float32([np.inf]), "holds the scale inf")]:
        with pytest.raises(LoadError, match=cause):
            probe(write_gguf(tmp_path / "bad.gguf", EMBEDDING | tensors | {"blk.0.ffn_up.scale": bad}), shapes)


@pytest.mark.parametrize(("kind", "error"), [(Q.Q4_K, 0.09), (Q.Q6_K, 0.025)])
def test_the_tests_own_quantisers_are_close(kind, error):
    weight = normal(16, 512)
    assert (gguf.dequantize(quantize(weight, kind), kind) - weight).std() < error


def test_metadata_becomes_a_transformers_config(tmp_path):
    bias, divisors = normal(256), np.linspace(1, 8, 32, dtype=np.float32)
    tensors = {
        "blk.0.attn_q.bias": interleave_heads(bias, 4),
        "blk.0.ffn_up.weight": (quantize(normal(512, 256), Q.BF16), Q.BF16),
        "rope_freqs.weight": divisors,
        "blk.0.mystery.weight": normal(4),
    }
    keys = {
        "attention.head_count_kv": 2,
        "rope.freq_base": 5e5,
        "expert_count": 0,
        "attention.causal": True,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.eot_token_id": 5,
        "tokenizer.ggml.eom_token_id": 2,
        "general.sampling.top_k": 20,
    }
    path = write_gguf(tmp_path / "m.gguf", EMBEDDING | tensors, keys)
    reply = probe(path, {f"{QUERY}.bias": (256,), UP: (512, 256)}, contains=[UP, "lm_head.weight"])
    assert reply["config"] == {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "max_position_embeddings": 64,
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "rms_norm_eps": float(np.float32(1e-5)),
        "rope_parameters": {
            "rope_type": "divisors",
            "rope_theta": 5e5,
            "partial_rotary_factor": 1,
            "divisors": divisors.tolist(),
        },
        "attention_bias": True,
        "mlp_bias": False,
        "vocab_size": 8,
        "tie_word_embeddings": True,
        "eos_token_id": [2, 5],
        "dtype": "bfloat16",
    }
    assert reply["generation_config"] == {"top_k": 20}
    assert reply["contains"] == [True, False]
    assert reply["unused"] == [
        "blk.0.mystery.weight (model.layers.0.mystery.weight)",
        "token_embd.weight (model.embed_tokens.weight)",
    ]
    np.testing.assert_array_equal(reply["values"][f"{QUERY}.bias"], bias)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"rope.scale_linear": 4.0}, {"rope_type": "linear", "factor": 4}),
        ({"rope.scaling.type": "none", "rope.scaling.factor": 4.0}, {"rope_type": "default"}),
        (
            {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 16},
            {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 16},
        ),
    ],
)
def test_rope_scaling(tmp_path, keys, expected):
    config = probe(write_gguf(tmp_path / "m.gguf", EMBEDDING, keys, "qwen2"))["config"]
    assert config["rope_parameters"] == {"rope_theta": 10000, "partial_rotary_factor": 1, **expected}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("expert_count", 8),
        ("attention.causal", False),
        ("pooling_type", 4),
        ("attention.scale", 0.5),
        ("attention.value_length", 32),
        ("rope.dimension_count", 32),
        ("rope.scaling.type", "longrope"),
        ("rope.scaling.attn_factor", 1.2),
    ],
)
def test_metadata_with_no_translation_is_refused(tmp_path, key, value):
    with pytest.raises(LoadError, match=f"does not support 'llama.{key}'"):
        probe(write_gguf(tmp_path / "m.gguf", EMBEDDING, {key: value}))


def test_pooling_type(tmp_path):
    for number, mode in enumerate([None, "mean", "cls", "lasttoken"]):
        path = write_gguf(tmp_path / "m.gguf", EMBEDDING, {"pooling_type": number}, "qwen3")
        assert probe(path)["config"].get("pooling_mode") == mode


def test_older_layouts(tmp_path):
    fused, whole, bias = normal(768, 256), normal(128, 32), normal(768)
    path = write_gguf(
        tmp_path / "m.gguf", EMBEDDING | {"blk.0.attn_qkv.weight": fused, "blk.0.attn_qkv.bias": bias}, {}, "phi2"
    )
    key = "model.layers.0.self_attn.k_proj"
    values = probe(path, {f"{key}.weight": (256, 256), f"{key}.bias": (256,)})["values"]
    np.testing.assert_array_equal(values[f"{key}.weight"], fused[256:512])
    np.testing.assert_array_equal(values[f"{key}.bias"], bias[256:512])

    keys = {"attention.key_length": 24, "attention.value_length": 16, "rope.dimension_count": 8}
    keys |= {"attention.kv_lora_rank": 32, "expert_count": 4, "expert_used_count": 2}
    name = "model.layers.0.self_attn.kv_b_proj.weight"
    reply = probe(write_gguf(path, EMBEDDING | {"blk.0.attn_kv_b.weight": whole}, keys, "deepseek2"), {name: (128, 32)})
    np.testing.assert_array_equal(reply["values"][name], whole)
    assert (reply["config"]["qk_nope_head_dim"], reply["config"]["v_head_dim"]) == (16, 16)
    assert "does not say whether its experts form groups" in reply["log"]


def test_other_kinds_of_file_are_refused(tmp_path):
    with pytest.raises(LoadError, match="architecture 'mamba'"):
        probe(write_gguf(tmp_path / "m.gguf", EMBEDDING, architecture="mamba"))
    with pytest.raises(LoadError, match="is not a model.*adapter"):
        probe(write_gguf(tmp_path / "m.gguf", EMBEDDING, {"general.type": "adapter"}))


@pytest.mark.corpus
def test_a_vocabulary_alone_is_no_model():
    with pytest.raises(LoadError, match="token_embd.weight is missing"):
        probe(DATA / "tokenizers/gguf/ggml-vocab-llama-spm.gguf")


def test_metadata_is_passed_on_whole(tmp_path):
    keys = {"tokenizer.chat_template": "{{ é }}", "tokenizer.ggml.tokens": ["a", "▁b"], "general.nested": [[1], [2, 3]]}
    metadata = probe(write_gguf(tmp_path / "m.gguf", EMBEDDING, keys), metadata=True)["metadata"]
    assert {key: metadata[key] for key in keys} == keys


def test_dummy_weights_need_only_the_header(tmp_path):
    path = write_gguf(
        tmp_path / "m.gguf", EMBEDDING | {"blk.0.ffn_up.weight": (random_blocks(512, 256, Q.Q4_K), Q.Q4_K)}
    )
    os.truncate(path, gguf.GGUFReader(path).data_offset)
    reply = probe(path, {UP: (512, 256)}, dummy_weights=True, digest=True)
    assert reply["encodings"][UP]["encoding"] == "Q4_K"
    assert reply["config"]["dtype"] == "float16"
    assert reply["unused"] == []


class TestSplit:
    SHAPES = {UP: (512, 256), "model.embed_tokens.weight": (8, 256)}

    @pytest.fixture
    def shards(self, tmp_path):
        self.up = normal(512, 256)
        write_gguf(tmp_path / "m.gguf", EMBEDDING | {"blk.0.ffn_up.weight": self.up}, split_max_tensors=1)
        return [tmp_path / f"m-0000{i}-of-00002.gguf" for i in (1, 2)]

    @pytest.mark.fault(25)
    def test_any_shard_or_the_folder_opens_them_all(self, shards):
        for path in [*shards, shards[0].parent]:
            np.testing.assert_array_equal(probe(path, self.SHAPES)["values"][UP], self.up)

    @pytest.mark.fault(25)
    def test_missing_partner(self, shards):
        shards[1].unlink()
        with pytest.raises(LoadError, match=f"{shards[1].name} is missing"):
            probe(shards[0])

    @pytest.mark.fault(25)
    def test_pointer_for_a_partner(self, shards):
        shards[1].write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
        with pytest.raises(LoadError, match=f"{shards[1].name} is a Git LFS pointer"):
            probe(shards[0])

    def test_shard_in_the_wrong_place(self, shards):
        shards[1].write_bytes(shards[0].read_bytes())
        with pytest.raises(LoadError, match=f"{shards[1].name} is shard 1 of 2 by its metadata"):
            probe(shards[0])

    def test_renamed_shard(self, shards):
        with pytest.raises(LoadError, match="whole.gguf is shard 1 of 2 by its metadata, but 1 of 1"):
            probe(shards[0].rename(shards[0].with_name("whole.gguf")))

    @pytest.mark.fault(25)
    def test_wrong_tensor_count(self, shards):
        field = gguf.GGUFReader(shards[1], "r+").fields["split.tensors.count"]
        field.parts[field.data[0]][0] = 3
        with pytest.raises(LoadError, match=f"{shards[1].name}: 'split.tensors.count' is 3"):
            probe(shards[0])


def test_released_rows_leave_resident_memory(tmp_path):
    matrix = np.ones((8192, 2048), np.float16)
    tensors = {f"blk.{i}.ffn_up.weight": matrix for i in range(4)}
    path = write_gguf(tmp_path / "m.gguf", EMBEDDING | tensors)
    idle = probe(path, values=False)
    shapes = {f"model.layers.{i}.mlp.up_proj.weight": matrix.shape for i in range(4)}
    read = probe(path, shapes, values=False)
    assert read["resident_kib"] - idle["resident_kib"] < 2048
    assert read["peak_kib"] - idle["peak_kib"] < 16 * 1024
    assert probe(path, values=False, digest=True)["resident_kib"] - idle["resident_kib"] < 2048
