"""Small random models with towers, and prompts with images as both transformers and the engine take them."""

import copy
import json
import subprocess
from dataclasses import dataclass, field

import numpy as np
import torch
import transformers

from support.multimodal_models import MULTIMODAL
from support.oracle import BUILD
from support.random_models import CONFIGS, randomise

IMAGE, VIDEO = 320, 321
PATCH = 4
# Heads of 24 and a width of 72 are multiples of no vector's size.
SIGLIP = {
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 6 * PATCH,
    "patch_size": PATCH,
}
QWEN = {"depth": 3, "hidden_size": 72, "intermediate_size": 100, "num_heads": 3, "patch_size": PATCH}
QWEN3 = QWEN | {"num_position_embeddings": 49}
DEEPSTACK = QWEN3 | {"deepstack_visual_indexes": [0, 1]}
GEMMA4 = {key: value for key, value in SIGLIP.items() if key != "image_size"} | {
    "num_key_value_heads": 3,
    "head_dim": 24,
    "position_embedding_size": 128,
    "use_clipped_linears": True,
    "standardize": True,
}
# For each stem of a class's name, its tower's config and what the whole model's adds.
TOWERS = {
    "Idefics3": (SIGLIP, {"scale_factor": 3}),
    "SmolVLM": (SIGLIP, {"scale_factor": 2}),
    "Qwen2VL": ({"depth": 2, "embed_dim": 72, "mlp_ratio": 2, "num_heads": 3, "patch_size": PATCH}, {}),
    "Qwen2_5_VL": (QWEN | {"window_size": 4 * PATCH, "fullatt_block_indexes": [1]}, {}),
    "Qwen3VL": (DEEPSTACK, {}),
    "Qwen3VLMoe": (DEEPSTACK, {}),
    "Qwen3_5": (QWEN3, {}),
    "Qwen3_5Moe": (QWEN3, {}),
    "Qwen4Exp": (QWEN3, {}),
    "Gemma3": (SIGLIP, {"mm_tokens_per_image": 9}),
    "Gemma4": (GEMMA4, {}),
    "Gemma4Unified": ({"patch_size": 2, "pooling_kernel_size": 2, "mm_embed_dim": 72, "output_proj_dims": 72}, {}),
    "Mistral3": (SIGLIP | {"image_size": 14 * PATCH, "hidden_act": "silu"}, {}),
}


def media_model(stem, tower_changes=None, **text_changes):
    model_class = getattr(transformers, f"{stem}ForConditionalGeneration")
    architecture, settings = MULTIMODAL[stem]
    text = copy.deepcopy(CONFIGS[architecture] | settings | {"pad_token_id": 0} | text_changes)
    tower, outer = copy.deepcopy(TOWERS[stem])
    tower |= tower_changes or {}
    if stem.startswith("Qwen"):
        tower["hidden_size" if stem == "Qwen2VL" else "out_hidden_size"] = text["hidden_size"]
    config = model_class.config_class(text_config=text, vision_config=tower, pad_token_id=0, **outer)
    config.image_token_id, config.video_token_id = IMAGE, VIDEO
    torch.manual_seed(0)
    model = randomise(model_class._from_config(config, attn_implementation="eager", experts_implementation="eager"))
    for name, bound in model.named_buffers():
        if name.endswith(("put_min", "put_max")):
            bound.fill_(-0.75 if name.endswith("min") else 1.25)
    return model


def patches_of(pictures, size=PATCH):
    """[frames][channels][y][x] as the engine takes them: [frames][row][column][channels, y and x]."""
    frames, channels, height, width = pictures.shape
    cut = pictures.reshape(frames, channels, height // size, size, width // size, size)
    return cut.permute(0, 2, 4, 1, 3, 5).flatten(3)


@dataclass
class Prompt:
    ids: list = field(default_factory=list)
    media: list = field(default_factory=list)
    inputs: dict = field(default_factory=dict)  # For transformers, besides the ids.
    positions: list = field(default_factory=list)

    def add_text(self, count):
        self.ids += np.random.default_rng(len(self.ids)).integers(3, 300, count).tolist()

    def add_medium(self, patches, spans, is_video=False):
        """Text follows each of the `spans`, which are numbers of placeholders."""
        self.media.append({"rows": patches, "is_video": is_video, "spans": []})
        for count in spans:
            self.media[-1]["spans"].append((len(self.ids), count))
            self.ids += [VIDEO if is_video else IMAGE] * count
            self.add_text(3)

    def token_types(self):
        return torch.tensor([[{IMAGE: 1, VIDEO: 2}.get(token, 0) for token in self.ids]])

    def transformers_logits(self, model):
        with torch.no_grad():
            return model(input_ids=torch.tensor([self.ids]), **self.inputs).logits[0].float().numpy()

    def run_probe(self, model, *flags):
        rows = [medium["rows"].float().numpy() for medium in self.media]
        media = [
            {"is_video": medium["is_video"], "spans": medium["spans"], "grid": own.shape[:3], "numbers": own.size}
            for medium, own in zip(self.media, rows, strict=True)
        ]
        head = json.dumps({"prompt": self.ids, "positions": self.positions, "media": media}) + "\n"
        data = head.encode() + b"".join(own.tobytes() for own in rows)
        return subprocess.run([BUILD / "media_logits_probe", model, *flags], input=data, capture_output=True)

    def quire_logits(self, model, *flags):
        result = self.run_probe(model, *flags)
        assert result.returncode == 0, result.stderr.decode()[-400:]
        return np.frombuffer(result.stdout, np.float32).reshape(len(self.ids), -1)


def _add_tiles(prompt, model):
    tiles = torch.randn(3, 3, 6 * PATCH, 6 * PATCH)
    tokens = 36 // model.config.scale_factor**2
    prompt.add_medium(patches_of(tiles[:2]), [tokens] * 2)
    prompt.add_medium(patches_of(tiles[2:]), [tokens])
    prompt.inputs = {"pixel_values": tiles[None]}


def _add_gemma3(prompt, _model):
    pictures = torch.randn(2, 3, 6 * PATCH, 6 * PATCH)
    for picture in pictures:
        prompt.add_medium(patches_of(picture[None]), [9])
    prompt.inputs = {"pixel_values": pictures, "token_type_ids": prompt.token_types()}


def _add_gemma4(prompt, model):
    """transformers takes each image's patches padded to one number, with their columns and rows."""
    is_unified = model.config.model_type == "gemma4_unified"
    pixels, places = torch.zeros(2, 144, 3 * PATCH**2), torch.full((2, 144, 2), -1)
    for index, (height, width) in enumerate([(3, 5), (2, 1)] if is_unified else [(9, 15), (6, 3)]):
        patches = torch.rand(1, height, width, 3 * PATCH**2)
        pixels[index, : height * width] = patches.flatten(0, 2)
        places[index, : height * width] = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
        prompt.add_medium(patches, [height * width // (1 if is_unified else 9)])
    prompt.inputs = {"pixel_values": pixels, "image_position_ids": places, "mm_token_type_ids": prompt.token_types()}
    if is_unified:
        # These are the masks of generate(), and vLLM's. A plain call lets the full layers look ahead too.
        rows = torch.zeros(1, len(prompt.ids), 1)
        masks = model.create_masks_for_generate(model.config, rows, None, None, None, prompt.token_types())
        prompt.inputs["attention_mask"] = masks


def _add_pixtral(prompt, _model):
    sizes = [(6 * PATCH, 14 * PATCH), (10 * PATCH, 4 * PATCH)]
    padded = torch.randn(2, 3, 10 * PATCH, 14 * PATCH)
    for picture, (height, width) in zip(padded, sizes, strict=True):
        prompt.add_medium(patches_of(picture[None, :, :height, :width]), [width // PATCH // 2] * (height // PATCH // 2))
    prompt.inputs = {"pixel_values": padded, "image_sizes": torch.tensor(sizes)}


def _add_qwen(prompt, model):
    """Two images, whose windows are cut short on both sides, and a video."""
    grids = [(1, 10, 14), (1, 2, 6), (3, 6, 4)]
    by_block = []
    for frames, height, width in grids:
        patches = torch.randn(frames, height, width, 3 * 2 * PATCH**2)
        by_block.append(patches.reshape(frames, height // 2, 2, width // 2, 2, -1).transpose(2, 3).flatten(0, 4))
        tokens = height * width // 4
        has_timestamps = model.config.model_type.startswith(("qwen3", "qwen4"))
        prompt.add_medium(patches, [tokens] * frames if has_timestamps else [tokens * frames], frames > 1)
    prompt.add_text(8)
    shapes = {
        "image_grid_thw": torch.tensor(grids[:2]),
        "video_grid_thw": torch.tensor(grids[2:]),
        "mm_token_type_ids": prompt.token_types(),
    }
    prompt.inputs = shapes | {"pixel_values": torch.cat(by_block[:2]), "pixel_values_videos": by_block[2]}
    # The engine is left to count on through the last text.
    prompt.positions = model.model.get_rope_index(torch.tensor([prompt.ids]), **shapes)[0][:, 0, :-2].T.tolist()


def media_prompt(stem, model):
    torch.manual_seed(1)
    prompt = Prompt()
    prompt.add_text(5)
    adders = {
        "Idefics3": _add_tiles,
        "SmolVLM": _add_tiles,
        "Gemma3": _add_gemma3,
        "Gemma4": _add_gemma4,
        "Mistral3": _add_pixtral,
    }
    adders.get(stem.removesuffix("Unified"), _add_qwen)(prompt, model)
    return prompt
