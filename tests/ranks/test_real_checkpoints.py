"""Several ranks against one, on checkpoints in files. tests/engine/ranks has every family and encoding."""

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import oracle
from support.paths import GPT2
from support.quantized_layers import floats, integers, save_compressed
from support.random_models import random_model

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TOKENS = np.random.default_rng(0).integers(0, 331, 100).tolist()


@pytest.fixture(scope="module")
def gpt2():
    tokens = transformers.AutoTokenizer.from_pretrained(GPT2).encode(oracle.REAL_TEXT)[:96]
    return lambda *flags: oracle.quire_logits(GPT2, tokens, "--device", "cpu", *flags)


def test_gpt2(gpt2):
    one = gpt2("--dtype", "float32")
    two = gpt2("--dtype", "float32", "-tp", "2")
    error = oracle.worst_logprob_error(one, two)
    print(f"worst logprob error {error:.1e}")
    assert error <= oracle.REAL_MODEL_TOLERANCE
    np.testing.assert_array_equal(gpt2("--dtype", "float32", "-tp", "2", "--max-num-batched-tokens", "13"), two)
    np.testing.assert_array_equal(gpt2("--dtype", "float32", "-pp", "2"), one)


@pytest.mark.long
def test_quantised_gpt2(gpt2):
    exact = gpt2("-q", "q8_0", "--dtype", "float32")
    one, two = (oracle.mean_kl(exact, gpt2("-q", "q8_0", "-tp", ranks)) for ranks in "12")
    print(f"mean KL {one:.2e} on one rank, {two:.2e} on two")
    assert two <= max(oracle.KL_TOLERANCE, 1.5 * one)


def llama(**sizes):
    return random_model("LlamaForCausalLM", architectures=["LlamaForCausalLM"], **sizes)


def write_act_order(folder):
    model = llama(hidden_size=192, intermediate_size=256)
    file = save_compressed(model, folder, "pack-quantized", integers(4, "group", 32)) / "model.safetensors"
    tensors = load_file(file)
    for name, scales in list(tensors.items()):
        if name.endswith("weight_scale"):
            tensors[name.replace("scale", "g_idx")] = (torch.randperm(32 * scales.shape[1]) // 32).int()
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, file)
    return "down_proj in INT4 is split by outputs and its input is gathered, since its inputs are stored out of order"


def write_fp8_blocks(folder):
    """A rank's queries start in the middle of a block of rows, and its half of the MLP is whole blocks."""
    model = llama(hidden_size=384, intermediate_size=512)
    save_compressed(model, folder, "float-quantized", floats(8, "block", block_structure=[128, 128]))
    return "o_proj in FP8 is split by outputs and its input is gathered, since a rank's inputs are not whole blocks"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("write", [write_act_order, write_fp8_blocks])
def test_columns_that_do_not_split(tmp_path, write, device):
    note = write(tmp_path)
    flags = ["--device", device, "--dtype", "float32", "--kv-cache-memory-bytes", "64M"]
    two = oracle.run_probe(tmp_path, TOKENS, *flags, "-tp", "2")
    assert two.returncode == 0 and note in two.stderr.decode(), two.stderr.decode()
    logits = np.frombuffer(two.stdout, np.float32).reshape(len(TOKENS), -1)
    assert oracle.worst_logprob_error(oracle.quire_logits(tmp_path, TOKENS, *flags), logits) <= 0.002
