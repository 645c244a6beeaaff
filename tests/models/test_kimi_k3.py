"""What is particular to Kimi-K3. test_oracle.py holds Quire to the PyTorch pass, and this holds that to mlx-lm."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import oracle
from support.kimi_k3 import PREFIX
from support.paths import ROOT
from support.random_models import random_model, save_model

K3 = "KimiK3ForCausalLM"
TOKENS = np.random.default_rng(0).integers(3, 331, 70).tolist()
FLOAT32 = ("--device", "cpu", "--dtype", "float32")
FP4_LEVELS = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
MXFP4 = {
    "quant_method": "compressed-tensors",
    "format": "mxfp4-pack-quantized",
    "ignore": ["re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj.*", "re:.*lm_head.*"],
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": {"type": "float", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": True},
        }
    },
}
IN_MLX = """
import json, sys
from pathlib import Path
import mlx.core as mx
from mlx_lm.utils import load_model
model, _ = load_model(Path(sys.argv[1]))
print(json.dumps(model(mx.array([json.loads(sys.argv[2])]))[0].tolist()))
"""


def edit_text_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] |= changes
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.long
def test_the_plain_pass_and_quire_match_mlx_lm(tmp_path):
    path = os.environ.get("QUIRE_MLX", str(ROOT / ".venv" / "mlx"))
    model = random_model(K3)
    command = [sys.executable, "-B", "-c", IN_MLX, save_model(model, tmp_path, "float32"), json.dumps(TOKENS)]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-1500:]
    expected = np.array(json.loads(result.stdout))
    for logits in (oracle.transformers_logits(model, TOKENS), oracle.quire_logits(tmp_path, TOKENS, *FLOAT32)):
        error = oracle.worst_logprob_error(expected, logits)
        print(f"worst logprob error {error:.2e}")
        assert error <= oracle.RANDOM_MODEL_TOLERANCE


def test_only_the_routed_experts_are_in_mxfp4(tmp_path):
    """The published config does not exempt the router or the latent projections, but its files hold them dense."""
    model = random_model(K3)
    stored = load_file(save_model(model, tmp_path) / "model.safetensors")
    for name, weight in model.tensors.items():
        if ".experts." not in name:
            continue
        codes = torch.randint(16, weight.shape)
        exponents = torch.randint(-7, -4, (len(weight), weight.shape[1] // 32))
        weight.copy_(torch.cat([FP4_LEVELS, -FP4_LEVELS])[codes] * 2.0 ** exponents.repeat_interleave(32, 1))
        del stored[PREFIX + name]
        stored[f"{PREFIX}{name}_packed"] = (codes[:, 0::2] | codes[:, 1::2] << 4).byte()
        stored[f"{PREFIX}{name}_scale"] = (exponents + 127).byte()
    save_file(stored, tmp_path / "model.safetensors")
    edit_text_config(tmp_path, quantization_config=MXFP4)
    logits = oracle.quire_logits(tmp_path, TOKENS, *FLOAT32)
    assert (
        oracle.worst_logprob_error(oracle.transformers_logits(model, TOKENS), logits) <= oracle.RANDOM_MODEL_TOLERANCE
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_act": "silu"}, "hidden_act"),
        ({"num_hidden_layers": 16, "attn_res_block_size": 1}, "16 blocks of layers"),
        ({"linear_attn_config": {"gate_lower_bound": 5}}, "must be negative"),
    ],
)
def test_other_arithmetic_is_refused_by_name(changes, message, tmp_path):
    edit_text_config(save_model(random_model(K3), tmp_path), **changes)
    assert message in oracle.run_probe(tmp_path, [1], *FLOAT32).stderr.decode()
