"""Whole models from GGUF and quantised safetensors, against transformers in fp32 over the same dequantised weights."""

from functools import partial

import gguf
import numpy as np
import pytest
import torch
import transformers
from gguf import GGMLQuantizationType as Q
from support import oracle
from support.gguf_files import MIXES
from support.gguf_models import convert
from support.paths import CHAT_MODEL, GPT2
from support.quantized_layers import floats, integers, save_compressed
from support.random_models import random_model, save_model

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TOKENS = np.random.default_rng(0).integers(0, 331, 300).tolist()

WRITERS = {mix: partial(convert, type_of=type_of) for mix, type_of in MIXES.items()} | {
    "W4A16": partial(save_compressed, storage="pack-quantized", weights=integers(4, "group", 64)),
    "FP8": partial(
        save_compressed, storage="float-quantized", weights=floats(8, "channel"), activations=floats(8, "token")
    ),
}

# The figures in docs/formats.md with a margin, since the reference's own sums differ between processors.
KL_BOUNDS = {
    (CHAT_MODEL, "Q8_0"): 0.0034,
    (CHAT_MODEL, "Q4_K_M"): 0.0052,
    (GPT2, "Q4_K_M"): 0.082,
    (CHAT_MODEL, "W4A16"): 0.0001,
    (CHAT_MODEL, "FP8"): 0.0001,
}


def real_model(name):
    tokens = transformers.AutoTokenizer.from_pretrained(name).encode(oracle.REAL_TEXT)
    return tokens, transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "scheme"), KL_BOUNDS)
def test_real_model_on_real_text(tmp_path, name, scheme, device):
    tokens, model = real_model(name)
    path = WRITERS[scheme](model, tmp_path / "model")
    if scheme == "Q4_K_M":
        # SmolLM2's rows of 576 leave K-quants to its down projections alone. GPT-2 has them throughout.
        assert {Q.Q4_K, Q.Q6_K} <= {tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}
    reference = oracle.transformers_logits(model, tokens)
    exact = oracle.quire_logits(path, tokens, "--device", device, "--dtype", "float32")
    error = oracle.worst_logprob_error(reference, exact)
    divergence = oracle.mean_kl(reference, oracle.quire_logits(path, tokens, "--device", device))
    print(f"worst logprob error {error:.2e}, mean KL {divergence:.2e}")
    assert error <= oracle.REAL_MODEL_TOLERANCE
    assert divergence <= KL_BOUNDS[name, scheme]


@pytest.fixture(scope="module")
def dense_reference():
    tokens, model = real_model(CHAT_MODEL)
    return tokens, oracle.transformers_logits(model, tokens)


# E4M3 has three bits of mantissa, and does not meet the tolerance. Its bound guards the documented figure.
@pytest.mark.parametrize(("cache", "bound"), [("int8", oracle.KL_TOLERANCE), ("fp8", 0.005)])
def test_one_byte_caches_on_real_text(dense_reference, cache, bound):
    tokens, reference = dense_reference
    logits = oracle.quire_logits(CHAT_MODEL, tokens, "--device", "cpu", "--kv-cache-dtype", cache)
    divergence = oracle.mean_kl(reference, logits)
    print(f"mean KL {divergence:.2e}")
    assert divergence <= bound


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [Q.Q8_0, Q.Q4_0], ids=lambda kind: kind.name)
def test_quantising_at_load_gives_the_logits_of_a_converted_file(tmp_path, kind, device):
    model = random_model("Qwen3ForCausalLM", intermediate_size=288)
    folder = save_model(model, tmp_path / "folder")
    file = convert(model, tmp_path / "model.gguf", lambda name, columns: kind if name.startswith("blk") else Q.Q8_0)
    flags = ["--device", device, "--dtype", "float16"]
    logits = oracle.quire_logits(folder, TOKENS, "--quantization", kind.name, *flags)
    np.testing.assert_array_equal(logits, oracle.quire_logits(file, TOKENS, *flags))
    assert not np.array_equal(logits, oracle.quire_logits(folder, TOKENS, *flags))
