"""One GGUF file is all that a server needs."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file
from support import scripted_model as scripted
from support.gguf_files import interleave_heads, write_gguf
from support.server import Server


def convert(folder, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    tensors = {}
    for name, weight in load_file(folder / "model.safetensors").items():
        stored = interleave_heads(weight, 1) if "q_proj" in name or "k_proj" in name else weight
        tensors[names.get_name(name, [".weight"])] = stored.astype(np.float32 if weight.ndim == 1 else np.float16)
    spellings = list(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"])
    kinds = [gguf.TokenType.CONTROL if s in scripted.SPECIAL_TOKENS else gguf.TokenType.NORMAL for s in spellings]
    padding = range(scripted.TOKENS, scripted.ROWS)
    keys = {
        "context_length": scripted.CONTEXT,
        "embedding_length": scripted.WIDTH,
        "feed_forward_length": scripted.WIDTH,
        "attention.head_count": 1,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": spellings + [f"[PAD{token}]" for token in padding],
        "tokenizer.ggml.token_type": [*map(int, kinds), *(int(gguf.TokenType.UNUSED) for _ in padding)],
        "tokenizer.ggml.merges": [" ".join(spellings[scripted.first_token("half an emoji")])],
        "tokenizer.ggml.bos_token_id": scripted.BOS,
        "tokenizer.ggml.eos_token_id": scripted.SECOND_END,
        "tokenizer.ggml.eot_token_id": scripted.TURN_END,
        "tokenizer.chat_template": (folder / "chat_template.jinja").read_text(),
    }
    return write_gguf(path, tensors, keys)


@pytest.mark.fault(18, 20)
def test_a_gguf_file_brings_its_vocabulary_template_and_end_tokens(scripted_model, scripted_server, tmp_path):
    with Server(convert(scripted_model, tmp_path / "model.gguf")) as server:
        for fields in [scripted.say("thought"), {"max_tokens": 20, "temperature": 0}]:
            ours, theirs = (each.chat("Hi", return_token_ids=True, **fields) for each in [server, scripted_server])
            assert (ours["prompt_token_ids"], ours["choices"]) == (theirs["prompt_token_ids"], theirs["choices"])
