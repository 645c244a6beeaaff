"""Prints Quire's and llama.cpp's mean KL divergence from transformers in fp32 over a GGUF's dequantised weights.

PYTHONPATH=tests .venv/bin/python tests/models/peer_kl.py LIBLLAMA MODEL FILE...
"""

import argparse
import ctypes
import tempfile
from ctypes import POINTER, c_char_p, c_float, c_int8, c_int32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from support import oracle
from support.gguf_files import MIXES
from support.gguf_models import convert, dequantize_into


class Defaults(ctypes.Structure):
    """Room for any of llama.cpp's parameter structs, which are only passed back as they came."""

    _fields_ = [("words", ctypes.c_uint64 * 128)]


class Batch(ctypes.Structure):
    _fields_ = [
        ("n_tokens", c_int32),
        ("token", POINTER(c_int32)),
        *[(name, c_void_p) for name in ("embd", "pos", "n_seq_id", "seq_id")],
        ("logits", POINTER(c_int8)),
    ]


def llama_cpp_logits(library: ctypes.CDLL, path: Path, tokens: list[int], vocabulary: int) -> np.ndarray:
    def call(name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(library, f"llama_{name}")
        function.restype = result
        return function(*arguments)

    call("backend_init", None)
    model = call("model_load_from_file", c_void_p, c_char_p(bytes(path)), call("model_default_params", Defaults))
    assert model, f"llama.cpp cannot load {path}"
    context = c_void_p(call("init_from_model", c_void_p, c_void_p(model), call("context_default_params", Defaults)))
    assert context, f"llama.cpp cannot run {path}"
    call("set_n_threads", None, context, 1, 1)
    count = len(tokens)
    batch = Batch(n_tokens=count, token=(c_int32 * count)(*tokens), logits=(c_int8 * count)(*[1] * count))
    assert call("decode", c_int32, context, batch) == 0
    logits = np.ctypeslib.as_array(call("get_logits", POINTER(c_float), context), (count, vocabulary)).copy()
    call("free", None, context)
    call("model_free", None, c_void_p(model))
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=ctypes.CDLL, help="llama.cpp's libllama.so")
    parser.add_argument("model", help="the transformers model that the files were made from")
    parser.add_argument("files", nargs="+", help=f"GGUF files; {' and '.join(MIXES)} stand for the tests' own")
    arguments = parser.parse_args()
    tokens = transformers.AutoTokenizer.from_pretrained(arguments.model).encode(oracle.REAL_TEXT)
    for file in arguments.files:
        model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
        with tempfile.TemporaryDirectory() as scratch:
            if file in MIXES:
                path = convert(model, Path(scratch) / "model.gguf", MIXES[file])
            else:
                dequantize_into(model, path := Path(file))
            ours = oracle.quire_logits(path, tokens, "--device", "cpu")
            theirs = llama_cpp_logits(arguments.library, path, tokens, model.config.vocab_size)
        reference = oracle.transformers_logits(model, tokens)
        figures = oracle.mean_kl(reference, ours), oracle.mean_kl(reference, theirs)
        print("{}: Quire {:.5f}, llama.cpp {:.5f}".format(file, *figures), flush=True)


if __name__ == "__main__":
    main()
