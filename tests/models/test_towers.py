"""Prompts with images and video give transformers' logits."""

import functools
import json
import re
import subprocess

import numpy as np
import pytest
import transformers
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from support import oracle
from support.media_models import TOWERS, Prompt, media_model, media_prompt, patches_of
from support.paths import DATA, QUIRE
from support.random_models import save_model

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
FLOAT32 = ("--dtype", "float32")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    @functools.cache
    def make(stem):
        model = media_model(stem)
        prompt = media_prompt(stem, model)
        return save_model(model, tmp_path_factory.mktemp(stem)), prompt, prompt.transformers_logits(model)

    return make


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stem", TOWERS)
def test_float32_matches_transformers(subject, stem, device):
    folder, prompt, expected = subject(stem)
    logits = prompt.quire_logits(folder, "--device", device, *FLOAT32)
    assert oracle.worst_logprob_error(expected, logits) <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stem", [stem for stem in TOWERS if "Moe" not in stem])
def test_bfloat16_is_near_transformers(subject, stem, device):
    folder, prompt, expected = subject(stem)
    error = oracle.mean_kl(expected, prompt.quire_logits(folder, "--device", device))
    if error > oracle.KL_TOLERANCE:
        peer = oracle.mean_kl(expected, prompt.transformers_logits(media_model(stem).bfloat16()))
        assert error <= 1.5 * peer


def test_a_large_gemma_4_attends_both_ways_within_an_image(tmp_path):
    plain = {"use_clipped_linears": False, "standardize": False}
    model = media_model("Gemma4", plain, use_bidirectional_attention="vision", sliding_window=12)
    prompt = media_prompt("Gemma4", model)
    logits = prompt.quire_logits(save_model(model, tmp_path), "--device", "cpu", *FLOAT32)
    assert oracle.worst_logprob_error(prompt.transformers_logits(model), logits) <= oracle.RANDOM_MODEL_TOLERANCE


def test_a_pipeline_gives_one_ranks_bits(subject):
    folder, prompt, _ = subject("Qwen3VL")
    alone = prompt.quire_logits(folder, "--device", "cpu")
    assert np.array_equal(prompt.quire_logits(folder, "--device", "cpu", "--pipeline-parallel-size", "2"), alone)


def test_layers_split_over_ranks_match_transformers(subject):
    folder, prompt, expected = subject("Qwen3VL")
    logits = prompt.quire_logits(folder, "--device", "cpu", "--tensor-parallel-size", "2", *FLOAT32)
    assert oracle.worst_logprob_error(expected, logits) <= oracle.RANDOM_MODEL_TOLERANCE


def test_a_tower_with_more_layers_than_its_config_is_not_used(subject):
    folder, prompt, _ = subject("Qwen3_5")
    vision = json.loads((folder / "config.json").read_text())["vision_config"] | {"depth": 2}
    result = prompt.run_probe(folder, "--hf-overrides", json.dumps({"vision_config": vision}))
    assert b"blocks.2." in result.stderr and b"takes no image" in result.stderr


def test_a_checkpoint_whose_tower_was_removed_serves_text_alone(subject, tmp_path):
    folder, prompt, _ = subject("Qwen3_5")
    tensors = load_file(folder / "model.safetensors")
    save_file({name: own for name, own in tensors.items() if "visual" not in name}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_bytes((folder / "config.json").read_bytes())
    assert np.array_equal(oracle.quire_logits(tmp_path, [1, 2, 3]), oracle.quire_logits(folder, [1, 2, 3]))
    assert b"takes no image" in prompt.run_probe(tmp_path).stderr


def test_pixtral_in_mistrals_own_format(tmp_path):
    """The names are those that vLLM's loader reads."""
    model = media_model("Mistral3", sliding_window=None, rms_norm_eps=1e-5)
    spellings = {
        r"model\.language_model\.embed_tokens": "tok_embeddings",
        r"model\.(language_model\.)?": "",
        "vision_tower": "vision_encoder",
        r"multi_modal_projector\.linear_1": "vision_language_adapter.w_in",
        r"multi_modal_projector\.linear_2": "vision_language_adapter.w_out",
        r"multi_modal_projector\.norm": "pre_mm_projector_norm",
        r"multi_modal_projector\.": "",
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "ffn_norm",
        r"(self_attn|attention)\.(.)_proj": r"attention.w\2",
        "mlp": "feed_forward",
        "gate_proj": "w1",
        "down_proj": "w2",
        "up_proj": "w3",
        "lm_head": "output",
    }
    stored = {}
    for name, tensor in model.state_dict().items():
        for theirs, mistrals in spellings.items():
            name = re.sub(theirs, mistrals, name)
        if re.search(r"\.w[qk]\.", name):
            tensor = tensor.view(-1, 2, 12 if "vision" in name else 20, tensor.shape[1]).transpose(1, 2).flatten(0, 2)
        stored[name] = tensor.clone()
    save_file(stored, tmp_path / "consolidated.safetensors")
    params = {"dim": 192, "n_layers": 3, "n_heads": 6, "n_kv_heads": 2, "head_dim": 40, "hidden_dim": 272}
    params |= {"vocab_size": 331, "norm_eps": 1e-5, "rope_theta": 10000}
    params["vision_encoder"] = TOWERS["Mistral3"][0] | {
        "mm_projector_id": "patch_merge",
        "spatial_merge_size": 2,
        "adapter_bias": False,
    }
    (tmp_path / "params.json").write_text(json.dumps(params))
    prompt = media_prompt("Mistral3", model)
    logits = prompt.quire_logits(tmp_path, "--device", "cpu", *FLOAT32)
    assert oracle.worst_logprob_error(prompt.transformers_logits(model), logits) <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.mark.long
@pytest.mark.parametrize("device", DEVICES)
def test_smolvlm_on_its_real_weights(device):
    """A wide picture, which is cut into two tiles beside the whole."""
    picture = Image.new("RGB", (900, 400), "white")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((60, 60, 340, 340), "red")
    draw.text((450, 140), "QUIRE 42", "black", font_size=90)
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM, backend="pil", size={"longest_edge": 1024})
    content = [{"type": "image"}, {"type": "text", "text": "What does the picture show?"}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=text + " A red circle, and the words QUIRE 42.", images=[picture], return_tensors="pt")

    prompt = Prompt(ids=inputs["input_ids"][0].tolist(), inputs={"pixel_values": inputs["pixel_values"]})
    places = [place for place, token in enumerate(prompt.ids) if token == processor.image_token_id]
    spans = [(first, 64) for first in places[::64]]
    prompt.media = [{"rows": patches_of(inputs["pixel_values"][0], 16), "is_video": False, "spans": spans}]
    model = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype="float32")
    expected = prompt.transformers_logits(model)

    exact = prompt.quire_logits(SMOLVLM, "--device", device, *FLOAT32)
    assert oracle.worst_logprob_error(expected, exact) <= oracle.REAL_MODEL_TOLERANCE
    assert oracle.mean_kl(expected, prompt.quire_logits(SMOLVLM, "--device", device)) <= oracle.KL_TOLERANCE


@pytest.mark.corpus
def test_published_configs_get_their_towers(tmp_path):
    seen = set()
    for path in sorted((DATA / "configs").glob("*.json")):
        config = json.loads(path.read_text())
        stem = (config.get("architectures") or [""])[0].removesuffix("ForConditionalGeneration")
        if stem not in TOWERS or not config.get("vision_config"):
            continue
        (tmp_path / "config.json").write_text(path.read_text())
        result = subprocess.run([QUIRE, "inspect", tmp_path, "--device", "cpu"], capture_output=True, text=True)
        assert "image tower: up to" in result.stdout + result.stderr, f"{path.name}: {result.stderr[-300:]}"
        seen.add(stem)
    assert seen >= {"Qwen2VL", "Qwen3VL", "Qwen3VLMoe", "Qwen3_5", "Gemma3", "Gemma4"}
