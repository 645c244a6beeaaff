"""Every family's GGUF, as llama.cpp's own converter writes it, gives the logits of its safetensors."""

import json

import pytest
import tokenizers
from models.test_gguf_families import TOLERANCE, VARIANTS, difference, save_variant
from safetensors.torch import load_file, save_file
from support.llama_cpp import Converter
from support.makers_models import MAKERS_MIMO_V2
from support.mamba_models import GRANITE_LAYERS, NEMOTRON_LAYERS, NEMOTRON_UNKNOWN_TO_TRANSFORMERS
from support.random_models import CONFIGS
from support.sparse_models import publish_minimax_m3

pytestmark = pytest.mark.long

# What the makers' configs have, and the converter reads, but transformers does not write.
MAKERS_KEYS = {
    "MiniMaxM2ForCausalLM": {"rotary_dim": 64},
    "MiniMaxM3VLForCausalLM": {"model_type": "makers_own"},
    "NemotronHForCausalLM": {"layers_block_type": NEMOTRON_LAYERS} | NEMOTRON_UNKNOWN_TO_TRANSFORMERS,
    "GraniteMoeHybridForCausalLM": {"layer_types": GRANITE_LAYERS},
    "KimiLinearForCausalLM": {
        "first_k_dense_replace": 1,
        "linear_attn_config": CONFIGS["KimiLinearForCausalLM"]["linear_attn_config"] | {"short_conv_kernel_size": 4},
    },
    "Cohere2ForCausalLM": {"rotary_pct": 1.0},
    "PhimoeForCausalLM": {"architectures": ["PhiMoEForCausalLM"]},
    "MiMoV2FlashForCausalLM": MAKERS_MIMO_V2 | {"model_type": "makers_own", "rope_parameters": None},
    "GPT2LMHeadModel": {"n_ctx": 4096},
}
# The converter otherwise insists on a module that predicts further tokens.
FLAGS = {name: ["--no-nextn"] for name in ("Qwen3NextForCausalLM", "Qwen3_5ForCausalLM", "Qwen3_5MoeForCausalLM")}
# It knows the first only inside a multimodal checkpoint, and fails on the second's norms of heads.
NOT_CONVERTED = {"Mistral4ForCausalLM", "stablelm-parallel"}
# It takes this one only as it is published, which is how test_deepseek_v4.py gives it.
NOT_CONVERTED.add("DeepseekV4ForCausalLM")


@pytest.fixture(scope="module")
def convert():
    with Converter() as converter:
        yield converter


def as_published(folder, architecture):
    config = json.loads((folder / "config.json").read_text()) | MAKERS_KEYS.get(architecture, {})
    (folder / "config.json").write_text(json.dumps(config))
    if architecture == "KimiLinearForCausalLM":  # transformers saves the dense layer under the mixture's name.
        tensors = load_file(folder / "model.safetensors")
        tensors = {name.replace("layers.0.block_sparse_moe", "layers.0.mlp"): value for name, value in tensors.items()}
        save_file(tensors, folder / "model.safetensors")
    if architecture == "MiniMaxM3VLForCausalLM":
        publish_minimax_m3(folder)
    # Some conversions count the tokens.
    words = {f"t{index}": index for index in range(331)}
    tokenizers.Tokenizer(tokenizers.models.BPE(words, [])).save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in NOT_CONVERTED])
def test_a_converted_file_gives_the_logits_of_its_safetensors(convert, variant, tmp_path):
    architecture, _ = VARIANTS[variant]
    folder = as_published(save_variant(variant, tmp_path / "folder"), architecture)
    file = convert(folder, tmp_path / "model.gguf", *FLAGS.get(architecture, []))
    assert difference(folder, file, "cpu") <= TOLERANCE
