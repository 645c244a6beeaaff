"""Prompts with sound give transformers' token ids, features and logits."""

import copy
import functools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import oracle
from support.hearing_models import STEMS, sound, write_hearing_model, write_qwens_own_layout
from support.llama_cpp import Converter
from support.paths import BUILD
from support.probe import ProbeError
from support.random_models import PUBLISHED

FLOAT32 = ("--dtype", "float32")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# Each ends inside a frame, a chunk and a token. All but Gemma 4's have two frames.
SECONDS = {"Voxtral": 2.71, "Qwen3ASR": 9.437, "Gemma4": 1.383, "Gemma4Unified": 30.51}


class Heard:
    """A prompt with one sound, as each side makes it."""

    def __init__(self, probe, hearer, seconds):
        self.hearer = hearer
        path, samples = sound(hearer.folder, seconds)
        text = f"a b{hearer.placeholder}What is said?"
        out = hearer.folder / "rows"
        self.ours = probe("process", folder=str(hearer.folder), text=text, media=[["audio", str(path)]], out=str(out))
        self.rows = np.fromfile(out, np.float32).reshape(-1, self.ours["shapes"][0][3])
        self.theirs = hearer.inputs(text, samples)
        assert self.ours["ids"] == self.theirs["input_ids"][0].tolist()

    @functools.cached_property
    def expected(self):
        return self.hearer.logits(self.theirs)

    def run_probe(self, model, *flags):
        grid = {"grid": self.ours["shapes"][0][:3], "missing": self.ours["missing"][0], "numbers": self.rows.size}
        medium = grid | {"is_video": False, "spans": self.ours["spans"]}
        head = json.dumps({"prompt": self.ours["ids"], "positions": [], "media": [medium]}) + "\n"
        data = head.encode() + self.rows.tobytes()
        return subprocess.run([BUILD / "media_logits_probe", model, *flags], input=data, capture_output=True)

    def logits(self, model, *flags):
        result = self.run_probe(model, *flags)
        assert result.returncode == 0, result.stderr.decode()[-600:]
        return np.frombuffer(result.stdout, np.float32).reshape(len(self.ours["ids"]), -1)

    def check(self, model, device="cpu"):
        error = oracle.worst_logprob_error(self.expected, self.logits(model, "--device", device, *FLOAT32))
        assert error <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.fixture(scope="module")
def subject(media_probe, tmp_path_factory):
    @functools.cache
    def make(stem):
        text = PUBLISHED.get("Gemma4ForCausalLM", {}) if stem.startswith("Gemma") else {}
        return Heard(media_probe, write_hearing_model(stem, tmp_path_factory.mktemp(stem), **text), SECONDS[stem])

    return make


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stem", STEMS)
def test_float32_matches_transformers(subject, stem, device):
    subject(stem).check(subject(stem).hearer.folder, device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stem", STEMS[:3])
def test_bfloat16_is_near_transformers(subject, stem, device):
    heard = subject(stem)
    error = oracle.mean_kl(heard.expected, heard.logits(heard.hearer.folder, "--device", device))
    if error > oracle.KL_TOLERANCE:
        peer = copy.deepcopy(heard.hearer)
        peer.model.bfloat16()
        inputs = heard.theirs | {"input_features": heard.theirs["input_features"].bfloat16()}
        assert error <= 1.5 * oracle.mean_kl(heard.expected, peer.logits(inputs))


@pytest.mark.parametrize(
    ("stem", "seconds"), [("Qwen3ASR", 0.2), ("Gemma4", 0.015), ("Gemma4", 0.065), ("Gemma4", 0.075)]
)
def test_the_ends_of_short_sounds(subject, media_probe, stem, seconds):
    hearer = subject(stem).hearer
    Heard(media_probe, hearer, seconds).check(hearer.folder)


def test_features_at_the_published_sizes(media_probe, tmp_path_factory):
    def heard(stem, seconds):
        return Heard(media_probe, write_hearing_model(stem, tmp_path_factory.mktemp(stem), 128, 3000), seconds)

    def check(ours, theirs, bound):
        np.testing.assert_allclose(ours, theirs[: len(ours)], rtol=0, atol=bound)

    voxtral = heard("Voxtral", 31.3)
    assert voxtral.ours["spans"][0][1] == 2 * 375
    check(
        voxtral.rows[:, 256:512].reshape(-1, 128), voxtral.theirs["input_features"].transpose(1, 2).flatten(0, 1), 1e-4
    )

    # These take a patch's frames from its middle on, which are those that no other patch has there.
    qwen = heard("Qwen3ASR", 0.977)
    frames = qwen.rows[:, :-8].reshape(-1, 7, 3, 128)[:, 3:, :2].reshape(-1, 128)
    check(frames[1:98], qwen.theirs["input_features"][0].T, 1e-4)
    qwen.check(qwen.hearer.folder)
    gemma = heard("Gemma4", 30)
    assert gemma.ours["spans"][0][1] == 750
    frames = gemma.rows[:, :-8].reshape(-1, 3, 3, 128)[:, 1:, :2].reshape(-1, 128)
    check(frames[1:], gemma.theirs["input_features"][0], 1e-3)

    with pytest.raises(ProbeError, match=r"lasts 30\.01 seconds, and this model hears at most 30"):
        Heard(media_probe, gemma.hearer, 30.01)


def test_qwens_own_layout(subject, tmp_path):
    subject("Qwen3ASR").check(write_qwens_own_layout(subject("Qwen3ASR").hearer, tmp_path))


def test_a_tower_that_cannot_be_read_leaves_the_other(subject):
    heard = subject("Gemma4")
    tower = json.loads((heard.hearer.folder / "config.json").read_text())["audio_config"]
    changes = {"audio_config": tower | {"attention_context_right": 2}}
    log = heard.run_probe(heard.hearer.folder, "--hf-overrides", json.dumps(changes)).stderr.decode()
    assert "attention_context_right" in log and "image tower: up to" in log and "takes no audio" in log


def test_voxtral_in_mistrals_own_format(media_probe, tmp_path):
    """The names are those that vLLM's loader reads. The tower's positions are not stored."""
    hearer = write_hearing_model("Voxtral", tmp_path, rms_norm_eps=1e-5)
    table = hearer.model.model.audio_tower.embed_positions.weight.data
    angles = torch.outer(torch.arange(len(table)), torch.logspace(0, -4, table.shape[1] // 2))
    table.copy_(torch.cat([angles.sin(), angles.cos()], 1))
    spellings = {
        r"model\.language_model\.embed_tokens": "mm_whisper_embeddings.tok_embeddings",
        r"model\.language_model\.": "",
        r"model\.audio_tower\.conv(\d)": lambda found: (
            f"mm_whisper_embeddings.whisper_encoder.conv_layers.{int(found[1]) - 1}"
        ),
        r"model\.audio_tower": "mm_whisper_embeddings.whisper_encoder.transformer",
        r"model\.multi_modal_projector\.linear_(\d)": lambda found: (
            f"mm_whisper_embeddings.audio_language_projection.{2 * int(found[1]) - 2}"
        ),
        "self_attn_layer_norm|input_layernorm": "attention_norm",
        "final_layer_norm|post_attention_layernorm": "ffn_norm",
        "layer_norm": "norm",
        r"self_attn\.(.)(ut)?_proj": r"attention.w\1",
        r"fc1|mlp\.gate_proj": "feed_forward.w1",
        r"fc2|mlp\.down_proj": "feed_forward.w2",
        r"mlp\.up_proj": "feed_forward.w3",
        "lm_head": "output",
    }
    stored = {}
    for name, tensor in hearer.model.state_dict().items():
        for theirs, mistrals in spellings.items():
            name = re.sub(theirs, mistrals, name)
        is_rotated = re.match(r"layers.*\.w[qk]\.", name)
        stored[name] = tensor.view(-1, 2, 32, 192).transpose(1, 2).reshape(tensor.shape) if is_rotated else tensor
    del stored["mm_whisper_embeddings.whisper_encoder.transformer.embed_positions.weight"]
    encoder = {"dim": 72, "n_layers": 3, "n_heads": 3, "hidden_dim": 288, "max_source_positions": len(table)}
    encoder["audio_encoding_args"] = {"num_mel_bins": 16, "sampling_rate": 16000, "hop_length": 160, "window_size": 400}
    params = {"dim": 192, "n_layers": 3, "n_heads": 6, "n_kv_heads": 2, "head_dim": 64, "hidden_dim": 272}
    params |= {"vocab_size": 331, "norm_eps": 1e-5, "rope_theta": 1e8, "max_position_embeddings": 4096}
    params["multimodal"] = {
        "whisper_model_args": {"encoder_args": encoder, "downsample_args": {"downsample_factor": 4}}
    }
    own = tmp_path / "mistral"
    own.mkdir()
    save_file(stored, own / "consolidated.safetensors")
    (own / "params.json").write_text(json.dumps(params))
    Heard(media_probe, hearer, 1.2).check(own)


@pytest.fixture(scope="module")
def convert():
    with Converter() as converter:
        yield converter


@pytest.mark.long
@pytest.mark.parametrize("stem", STEMS)
def test_llama_cpps_converter_writes_a_tower_that_is_read(subject, convert, stem, tmp_path):
    heard = subject(stem)
    source = shutil.copytree(heard.hearer.folder, tmp_path / "source")
    if stem == "Qwen3ASR":
        write_qwens_own_layout(heard.hearer, source)
    if stem == "Voxtral":  # With the published names, which are not those that transformers saves.
        tensors = load_file(source / "model.safetensors")
        save_file(
            {name.replace(".model.model.", ".model."): own.clone() for name, own in tensors.items()},
            source / "model.safetensors",
        )
    (tmp_path / "gguf").mkdir()
    convert(source, tmp_path / "gguf" / "mmproj-model.gguf", "--mmproj")
    heard.check(convert(source, tmp_path / "gguf" / "model.gguf"))
