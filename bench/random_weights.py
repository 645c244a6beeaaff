"""Random weights of a Llama shape, for the benchmarks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

Weights = NDArray[np.float16]


@dataclass(frozen=True)
class LlamaShape:
    layers: int
    hidden: int
    inner: int
    keys: int  # The width of all KV heads.

    def projections(self) -> Iterator[tuple[str, int, int]]:
        """Each one's name, outputs and inputs."""
        attention = {"q": self.hidden, "k": self.keys, "v": self.keys, "o": self.hidden}
        for layer in range(self.layers):
            prefix = f"model.layers.{layer}"
            for name, outputs in attention.items():
                yield f"{prefix}.self_attn.{name}_proj", outputs, self.hidden
            yield f"{prefix}.mlp.gate_proj", self.inner, self.hidden
            yield f"{prefix}.mlp.up_proj", self.inner, self.hidden
            yield f"{prefix}.mlp.down_proj", self.hidden, self.inner


class Numbers:
    """Deals out runs of one pool of normal numbers, which is much faster than drawing each."""

    def __init__(self, seed: int, deviation: float) -> None:
        self.random = np.random.default_rng(seed)
        self.pool = self.random.normal(0, deviation, 2**20).astype(np.float16)

    def matrix(self, rows: int, columns: int) -> Weights:
        first = int(self.random.integers(len(self.pool) - rows * columns))
        return self.pool[first : first + rows * columns].reshape(rows, columns)


def write_adapter(folder: Path, shape: LlamaShape, rank: int, seed: int, deviation: float) -> Path:
    """An adapter on every projection of every layer, as PEFT saves one."""
    numbers = Numbers(seed, deviation)
    tensors: dict[str, Weights] = {}
    for name, outputs, inputs in shape.projections():
        tensors[f"base_model.model.{name}.lora_A.weight"] = numbers.matrix(rank, inputs)
        tensors[f"base_model.model.{name}.lora_B.weight"] = numbers.matrix(outputs, rank)
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": rank}))
    return folder


def byte_tokenizer(special_tokens: list[str]) -> dict[str, object]:
    """A token for each byte, and then the special ones."""
    hidden = [*range(33), *range(127, 161), 173]
    spellings = [chr(256 + hidden.index(byte)) if byte in hidden else chr(byte) for byte in range(256)]
    added = [{"id": 256 + index, "content": token, "special": True} for index, token in enumerate(special_tokens)]
    return {
        "model": {"type": "BPE", "vocab": {spelling: byte for byte, spelling in enumerate(spellings)}, "merges": []},
        "added_tokens": added,
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
    }


def write_chat_model(folder: Path, shape: LlamaShape, head_size: int, context: int) -> Path:
    """A Llama that reads and writes bytes."""
    special_tokens = ["<|im_start|>", "<|im_end|>"]
    vocabulary = 256 + len(special_tokens)
    numbers = Numbers(0, shape.hidden**-0.5)
    tensors = {f"{name}.weight": numbers.matrix(outputs, inputs) for name, outputs, inputs in shape.projections()}
    for table in ("model.embed_tokens", "lm_head"):
        tensors[f"{table}.weight"] = numbers.matrix(vocabulary, shape.hidden) * np.float16(3)
    norms = [f"layers.{i}.{kind}_layernorm" for i in range(shape.layers) for kind in ("input", "post_attention")]
    tensors |= {f"model.{norm}.weight": np.ones(shape.hidden, np.float16) for norm in [*norms, "norm"]}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": vocabulary,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.inner,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.hidden // head_size,
        "num_key_value_heads": shape.keys // head_size,
        "max_position_embeddings": context,
        "eos_token_id": vocabulary - 1,
    }
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer(special_tokens)))
    (folder / "chat_template.jinja").write_text(
        "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
        "<|im_start|>assistant\n"
    )
    return folder
