"""GGUF vocabularies, held to llama.cpp's recorded ids and to the tokenizer.json that each came from."""

import json

import gguf
import pytest
from support.paths import DATA
from support.probe import Probe, ProbeError
from support.texts import AWKWARD, random_texts
from tokenizers import Tokenizer

FOLDER = DATA / "tokenizers"


def vocabulary(name):
    return FOLDER / "gguf" / f"ggml-vocab-{name}.gguf"


def write_gguf(path, model="gpt2", tokens=("a", "b", "ab"), **keys):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(list(tokens))
    for key, value in keys.items():
        writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", ["deepseek-coder", "falcon", "gpt-2", "llama-spm", "phi-3", "starcoder"])
def test_ids_equal_the_recorded_ones(name):
    path = vocabulary(name)
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    with Probe("tokenizer", path) as probe:
        for text, line in zip(texts, lines, strict=True):
            ids = [int(id) for id in line.split()]
            assert probe("encode", text=text) == ids, ascii(text)
            assert probe("decode", ids=ids, skip_special_tokens=False) == text


@pytest.mark.parametrize(("name", "source"), [("falcon", "falcon"), ("phi-3", "phi-3-mini")])
def test_ids_equal_those_of_the_source(name, source):
    oracle = Tokenizer.from_file(str(FOLDER / source / "tokenizer.json"))
    with Probe("tokenizer", vocabulary(name)) as probe:
        for text in AWKWARD + random_texts(1000, ["<|endoftext|>", "<|user|>"]):
            assert probe("encode", text=text) == oracle.encode(text, add_special_tokens=False).ids, ascii(text)


def test_gemma4_is_merged_like_sentencepiece(tmp_path):
    file = json.loads((FOLDER / "phi-3-mini" / "tokenizer.json").read_text())
    del file["normalizer"]["normalizers"][0]
    oracle = Tokenizer.from_str(json.dumps(file))
    path = write_gguf(tmp_path / "v.gguf", "gemma4", file["model"]["vocab"], merges=file["model"]["merges"])
    with Probe("tokenizer", path) as probe:
        for text in AWKWARD:
            assert probe("encode", text=text) == oracle.encode(text).ids, ascii(text)


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("gpt-2", ["HelloWorld", "'s", " 12345", "!", "\n", "中文"]),
        ("llama-bpe", ["HelloWorld", "'s", " ", "123", "45", "!\n", "中文"]),
        ("qwen2", ["HelloWorld", "'s", " ", *"12345", "!\n", "中文"]),
        ("qwen35", ["HelloWorld", "'s", " ", *"12345", "!\n", "中文"]),
        ("smollm", ["HelloWorld", "'s", " ", *"12345", "!", "\n", "中文"]),
        ("seed-coder", ["HelloWorld", "'s", " ", *"12345", "!", "\n", "中文"]),
        ("tekken", ["Hello", "World", "'s", " ", *"12345", "!\n", "中文"]),
        ("gpt-4o", ["Hello", "World's", " ", "123", "45", "!\n", "中文"]),
        ("kimi-k2", ["Hello", "World's", " ", "123", "45", "!\n", "中文"]),
        ("deepseek-v3", ["HelloWorld", "'s", " ", "123", "45", "!\n", "中文"]),
        ("deepseek-llm", ["HelloWorld", "'", "s", " ", "12345", "!", "\n", "中文"]),
        ("bloom", ["HelloWorld's", " 12345", "!\n", "中文"]),
    ],
)
def test_each_name_cuts_words_its_own_way(tmp_path, pre, words):
    from tokenizers.pre_tokenizers import ByteLevel

    # With every substring a token and every merge allowed, a word is exactly one token.
    text = "".join(words)
    ((printable, _),) = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
    tokens = sorted({printable[i:j] for j in range(len(printable) + 1) for i in range(j)})
    merges = [f"{token[:cut]} {token[cut:]}" for token in tokens for cut in range(1, len(token))]
    with Probe("tokenizer", write_gguf(tmp_path / "v.gguf", tokens=tokens, merges=merges, pre=pre)) as probe:
        assert [probe("decode", ids=[id], skip_special_tokens=False) for id in probe("encode", text=text)] == words


def test_bos_end_tokens_and_padding(tmp_path):
    tokens = ["a", "b", "ab", "<bos>", "<|end_of_text|>", "<|eot_id|>", "<think>", "[PAD7]"]
    keys = {"token_type": [1, 1, 1, 3, 3, 3, 4, 5], "merges": ["a b"], "bos_token_id": 3, "eos_token_id": 4}
    with Probe("tokenizer", write_gguf(tmp_path / "v.gguf", tokens=tokens, pre="llama-bpe", **keys)) as probe:
        assert probe("encode", text="<think>ab<|eot_id|>", add_special_tokens=True) == [3, 6, 2, 5]
        assert probe("decode", ids=[3, 6, 2, 5, 7], skip_special_tokens=True) == "<think>ab"
        named = {"bos_token": "<bos>", "eos_token": "<|end_of_text|>"}
        assert probe("describe") == {"size": 8, "bos": 3, "eos": 4, "end_tokens": [4, 5], "named_tokens": named}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": "rwkv"}, '"rwkv" is not supported'),
        ({"pre": "nonesuch"}, 'tokenizer.ggml.pre "nonesuch"'),
        ({"pre": "gpt-2"}, "tokenizer.ggml.merges is missing"),
        ({"model": "llama", "scores": [0.0]}, "scores is shorter"),
        ({"model": "llama", "token_type": [1]}, "token_type is shorter"),
        ({"model": "llama", "scores": [0.0] * 3, "eos_token_id": 3}, "eos_token_id is 3"),
    ],
)
def test_a_bad_vocabulary_is_named(tmp_path, keys, cause):
    with Probe("tokenizer", write_gguf(tmp_path / "v.gguf", **keys)) as probe, pytest.raises(ProbeError, match=cause):
        probe("describe")
