"""Small random models that hear, each with its tokenizer and with transformers' processor."""

import base64
import copy
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

from support import processors
from support.media_models import TOWERS
from support.random_models import CONFIGS, randomise, save_model
from support.speech import RATE, read_wav, write_wav

STEMS = ["Voxtral", "Qwen3ASR", "Gemma4", "Gemma4Unified"]
BANDS = 16
VOXTRAL_FRAMES = 200  # Of features in a window.
TEKKEN_SPECIALS = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AUDIO]", "[BEGIN_AUDIO]", "[TRANSCRIBE]", "<pad>"]
QWEN_TEMPLATE = (
    "<|im_start|>system\n{% for m in messages if m.role == 'system' %}{{ m.content[0].text or m.content }}{% endfor %}"
    "<|im_end|>\n<|im_start|>user\n{% for m in messages if m.content is not string %}"
    "{% for part in m.content if part.type == 'audio' %}<|audio_start|><|audio_pad|><|audio_end|>{% endfor %}"
    "{% endfor %}<|im_end|>\n{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
GEMMA_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text or '<|' ~ part.type ~ '|>' }}{% endfor %}{% endif %}\n{% endfor %}"
)


def sound(folder, seconds, seed=0):
    """A WAV file of a rising tone in noise, and its samples."""
    time = np.arange(round(seconds * RATE)) / RATE
    noise = np.random.default_rng(seed).normal(0, 0.02, len(time)) * (1.1 + np.sin(9 * time))
    path = write_wav(folder / f"{seconds}-{seed}.wav", 0.4 * np.sin(2000 * (seed + 1) * time * (1 + time)) + noise)
    return path, read_wav(path)


def audio_part(path):
    return {
        "type": "input_audio",
        "input_audio": {"data": base64.b64encode(path.read_bytes()).decode(), "format": "wav"},
    }


class VoxtralProcessor:
    """transformers' own needs mistral-common and its libraries for audio. The tokens are as that lays them out."""

    def __init__(self, bands, frames):
        self.extractor, self.frames = transformers.WhisperFeatureExtractor(feature_size=bands), frames

    def __call__(self, text, audio, **_):
        window = self.frames * 160
        options = {"padding": True, "truncation": False, "pad_to_multiple_of": window, "return_tensors": "pt"}
        features = [self.extractor(own, sampling_rate=RATE, **options)["input_features"][0] for own in audio]
        ids, counts, rest = [], iter(own.shape[1] // 8 for own in features), text[0]
        while rest:
            piece = next((special for special in TEKKEN_SPECIALS if rest.startswith(special)), rest[0])
            token = TEKKEN_SPECIALS.index(piece) if len(piece) > 1 else len(TEKKEN_SPECIALS) + ord(piece)
            ids += [token] * (next(counts) if piece == "[AUDIO]" else 1)
            rest = rest[len(piece) :]
        windows = torch.stack(torch.cat(features, 1).split(self.frames, 1))
        return {"input_ids": torch.tensor([ids]), "input_features": windows}

    def save_pretrained(self, folder):
        self.extractor.save_pretrained(folder)
        sizes = {"default_num_special_tokens": len(TEKKEN_SPECIALS), "default_vocab_size": len(TEKKEN_SPECIALS) + 256}
        tekken = {
            "config": sizes | {"version": "v7", "pattern": r"\S+|\s+"},
            "vocab": [{"rank": rank, "token_bytes": base64.b64encode(bytes([rank])).decode()} for rank in range(256)],
            "special_tokens": [{"rank": rank, "token_str": text} for rank, text in enumerate(TEKKEN_SPECIALS)],
        }
        (folder / "tekken.json").write_text(json.dumps(tekken))


# llama.cpp's converter needs more layers in a tower than it has convolutions.
def _voxtral(bands, frames):
    tower = {"hidden_size": 72, "intermediate_size": 288, "num_hidden_layers": 3, "num_attention_heads": 3}
    tower |= {"num_mel_bins": bands, "max_source_positions": frames // 2}
    text = CONFIGS["LlamaForCausalLM"] | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e8}}
    settings = {"audio_config": tower, "text_config": text, "audio_token_id": TEKKEN_SPECIALS.index("[AUDIO]")}
    return VoxtralProcessor(bands, frames), settings, "[BEGIN_AUDIO][AUDIO]"


def _qwen(bands):
    named = {"audio_token": "<|audio_pad|>", "audio_bos_token": "<|audio_start|>", "audio_eos_token": "<|audio_end|>"}
    tokenizer = processors.byte_tokenizer(["<|im_start|>", "<|im_end|>"], **named)
    tokenizer.add_tokens(["<asr_text>", "language German", "Hallo"])
    extractor = transformers.Qwen3ASRFeatureExtractor(feature_size=bands)
    processor = transformers.Qwen3ASRProcessor(extractor, tokenizer, QWEN_TEMPLATE)
    tower = {"d_model": 72, "encoder_ffn_dim": 100, "encoder_layers": 4, "encoder_attention_heads": 3}
    tower |= {"num_mel_bins": bands, "downsample_hidden_size": 12, "output_dim": 192}
    settings = {"audio_config": tower, "text_config": CONFIGS["Qwen3ForCausalLM"], "tie_word_embeddings": False}
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    settings |= {"audio_token_id": processor.audio_token_id, "eos_token_id": end, "pad_token_id": 0}
    return processor, settings, "<|audio_start|><|audio_pad|><|audio_end|>"


def _gemma(stem, bands):
    processor = processors.gemma4_processor(stem)
    processor.chat_template = GEMMA_TEMPLATE
    # llama.cpp's converter cuts the embedding to the tokenizer's size.
    processor.tokenizer.add_tokens([f"<unused{token}>" for token in range(len(processor.tokenizer), 331)])
    tower = {}
    if stem == "Gemma4":
        processor.feature_extractor = transformers.Gemma4AudioFeatureExtractor(feature_size=bands)
        tower = {"hidden_size": 72, "num_hidden_layers": 2, "num_attention_heads": 3, "output_proj_dims": 40}
        tower["subsampling_conv_channels"] = [bands, 6]
    ids = {name: getattr(processor.tokenizer, f"{name}_token_id") for name in ["boi", "eoi", "image", "boa", "audio"]}
    settings = {f"{name}_token_id": token for name, token in ids.items()}
    settings |= {"eoa_token_index": processor.tokenizer.eoa_token_id, "video_token_id": processor.video_token_id}
    text = CONFIGS["Gemma4ForCausalLM"] | {"pad_token_id": 0, "moe_intermediate_size": None}
    if stem == "Gemma4Unified":
        text["hidden_size_per_layer_input"] = 0
    return (
        processor,
        settings | {"audio_config": tower, "vision_config": TOWERS[stem][0], "text_config": text},
        "<|audio|>",
    )


@dataclass
class Hearer:
    folder: Path
    model: object
    processor: object
    placeholder: str

    def inputs(self, text, *samples):
        return dict(self.processor(text=[text], audio=list(samples), add_special_tokens=False, return_tensors="pt"))

    def logits(self, inputs):
        with torch.no_grad():
            return self.model(**inputs).logits[0].float().numpy()


def write_hearing_model(stem, folder, bands=BANDS, frames=VOXTRAL_FRAMES, **text_changes):
    makers = {"Voxtral": lambda: _voxtral(bands, frames), "Qwen3ASR": lambda: _qwen(bands)}
    processor, settings, placeholder = makers.get(stem, lambda: _gemma(stem, bands))()
    settings = copy.deepcopy(settings)
    settings["text_config"] |= text_changes
    model_class = getattr(transformers, f"{stem}ForConditionalGeneration")
    torch.manual_seed(0)
    model = randomise(model_class._from_config(model_class.config_class(**settings), attn_implementation="sdpa"))
    for name, bound in model.named_buffers():
        if name.endswith(("put_min", "put_max")):
            bound.fill_(-1.75 if name.endswith("min") else 2.25)
    processor.save_pretrained(folder)
    return Hearer(save_model(model, folder), model, processor, placeholder)


def write_qwens_own_layout(hearer, folder):
    """As Qwen/Qwen3-ASR-1.7B is published: all under `thinker`, with the projector in the tower."""
    prefixes = {
        "model.multi_modal_projector.linear_": "audio_tower.proj",
        "model.audio_tower": "audio_tower",
        "model.language_model": "model",
    }
    tensors = {}
    for name, tensor in load_file(hearer.folder / "model.safetensors").items():
        for theirs, qwens in prefixes.items():
            name = name.replace(theirs, qwens)
        tensors[f"thinker.{name}"] = tensor
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((hearer.folder / "config.json").read_text())
    config["text_config"]["rope_parameters"] |= {
        "mrope_section": [24, 20, 20],
        "mrope_interleaved": True,
        "interleaved": True,
    }
    outer = {"architectures": config["architectures"], "model_type": "qwen3_asr", "thinker_config": config}
    (folder / "config.json").write_text(json.dumps(outer))
    return folder
