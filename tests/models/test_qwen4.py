"""Qwen4's tables of n-grams, as checkpoints store them."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import oracle
from support.random_models import random_model, save_model

QWEN4 = "Qwen4ExpForCausalLM"
END = 2
TOKENS = [5, END, 9, END, END, 7, 8, 9, 10, END, *np.random.default_rng(0).integers(3, 331, 30).tolist()]
FLOAT32 = ("--device", "cpu", "--dtype", "float32")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
FP4_LEVELS = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def embeddings_of(model):
    return [layer.ple.ple_embedding for layer in model.model.layers if layer.ple is not None]


def check(model, folder, *flags):
    logits = oracle.quire_logits(folder, TOKENS, *FLOAT32, *flags)
    assert (
        oracle.worst_logprob_error(oracle.transformers_logits(model, TOKENS), logits) <= oracle.RANDOM_MODEL_TOLERANCE
    )


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


def test_stored_multipliers_count_before_the_configs(tmp_path):
    model = random_model(QWEN4)
    for embedding in embeddings_of(model):
        embedding.layer_multipliers -= 1000
    check(model, save_model(model, tmp_path), "--max-num-batched-tokens", "1")


def test_the_config_implies_what_is_not_stored(tmp_path):
    def drop_integers(tensors):
        names = [name for name, tensor in tensors.items() if tensor.dtype == torch.int64]
        assert len(names) == 6
        for name in names:
            del tensors[name]

    model = random_model(QWEN4)
    edit_tensors(save_model(model, tmp_path), drop_integers)
    check(model, tmp_path)


def test_the_text_models_own_end_token_cuts_ngrams(tmp_path):
    model = random_model(QWEN4)
    path = save_model(model, tmp_path) / "config.json"
    outer = {"architectures": ["Qwen4ExpForConditionalGeneration"], "eos_token_id": [9, END]}
    path.write_text(json.dumps(outer | {"text_config": json.loads(path.read_text())}))
    check(model, tmp_path)


def as_fp8(shape):
    codes = torch.randn(shape).to(torch.float8_e4m3fn)
    return codes.float(), {"weight": codes}


def as_nvfp4(shape):
    codes, scales = torch.randint(16, shape), torch.rand(shape[0], shape[1] // 16).to(torch.float8_e4m3fn)
    numbers = torch.cat([FP4_LEVELS, -FP4_LEVELS])[codes] * scales.float().repeat_interleave(16, 1)
    return numbers, {"weight": (codes[:, 0::2] | codes[:, 1::2] << 4).byte(), "weight_scale": scales}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("draw", "shared"), [(as_fp8, "weight_scale"), (as_nvfp4, "weight_scale_2")])
def test_quantised_shards_share_one_scale(draw, shared, device, tmp_path):
    model = random_model(QWEN4, ple_layer_ids=[1])

    def quantise(tensors):
        shards = sorted(name.removesuffix("weight") for name in tensors if ".shard_" in name)
        drawn = [draw(tensors[f"{shard}weight"].shape) for shard in shards]
        for shard, (_, parts) in zip(shards, drawn, strict=True):
            tensors |= {shard + part: tensor for part, tensor in parts.items()}
        tensors[shards[0].replace("shard_0.", shared)] = torch.tensor([0.03])
        embeddings_of(model)[0].ngram_embedding.weight.data = 0.03 * torch.cat([numbers for numbers, _ in drawn])

    edit_tensors(save_model(model, tmp_path), quantise)
    check(model, tmp_path, "--device", device)


@pytest.mark.parametrize(
    ("part", "message"), [("layer_multipliers", "would overflow"), ("ngram_heads_offsets", "cannot take")]
)
def test_integers_that_reach_outside_the_table_are_refused(part, message, tmp_path):
    model = random_model(QWEN4)
    getattr(embeddings_of(model)[0], part).fill_(2**62)
    assert message in oracle.run_probe(save_model(model, tmp_path), [1], *FLOAT32).stderr.decode()
