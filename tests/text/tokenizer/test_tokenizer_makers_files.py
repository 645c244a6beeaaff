"""tokenizer.model, tiktoken's files and tekken.json, each held to the library that reads it."""

import base64
import io
import json
import shutil
import unicodedata

import pytest
import sentencepiece
import tokenizers
from huggingface_hub import hf_hub_download
from support.makers_tokenizers import MISTRAL, PACKAGES, makers
from support.oracle import REAL_TEXT
from support.probe import Probe, ProbeError
from support.texts import AWKWARD, random_texts

TEXTS = [*AWKWARD, REAL_TEXT, *random_texts(300)]
LLAMA3 = PACKAGES / "llama_models/llama3/tokenizer.model"
QWEN = PACKAGES / "qwen_agent/utils/qwen.tiktoken"
MISTRAL_V1 = MISTRAL / "tokenizer.model.v1"

CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN_WORDS = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|" + SPACES
GLM_WORDS = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|" + SPACES
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
KIMI_CASES = [rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}{CONTRACTION}?" for a, b in ("*+", "+*")]
KIMI_WORDS = "|".join([r"[\p{Han}]+", *KIMI_CASES, r"\p{N}{1,3}", SPACES])


@pytest.fixture(scope="module")
def maker():
    with makers() as probe:
        yield probe


def assert_ids(path, texts, expected, add_special_tokens=False, decodes=None):
    """`decodes` gives the text of some ids."""
    with Probe("tokenizer", path) as probe:
        for text, ids in zip(texts, expected, strict=True):
            assert probe("encode", text=text, add_special_tokens=add_special_tokens) == ids, ascii(text)
            if decodes:
                assert probe("decode", ids=ids, skip_special_tokens=True) == decodes(text, ids), ascii(text)


def write_settings(folder, added=None, **settings):
    listed = {str(id): {"content": content, "special": True} for content, id in (added or {}).items()}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"added_tokens_decoder": listed}))


def train(folder, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*REAL_TEXT.splitlines(), *AWKWARD, *random_texts(40)]),
        model_writer=model,
        vocab_size=900,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False},
        {"add_dummy_prefix": False, "split_by_whitespace": False, "user_defined_symbols": ["\n", "Quire", "▁▁"]},
    ],
    ids=["usual", "llama", "symbols"],
)
def test_a_trained_sentencepiece_model(tmp_path, algorithm, options):
    oracle = train(tmp_path, model_type=algorithm, **options)
    assert_ids(tmp_path, TEXTS, oracle.encode(TEXTS, add_bos=True), add_special_tokens=True)


def test_a_published_sentencepiece_model_decodes_too(tmp_path):
    shutil.copy(MISTRAL_V1, tmp_path / "tokenizer.model")
    oracle = sentencepiece.SentencePieceProcessor(str(MISTRAL_V1))
    assert_ids(tmp_path, TEXTS, oracle.encode(TEXTS), decodes=lambda _, ids: oracle.decode(ids))


def test_a_published_unigram_model():
    path = hf_hub_download("google-t5/t5-small", "spiece.model")
    oracle = sentencepiece.SentencePieceProcessor(path)
    assert_ids(path, TEXTS, oracle.encode(TEXTS))


@pytest.mark.long
def test_xlm_r_has_the_ids_of_its_tokenizer_json(tmp_path):
    name = "FacebookAI/xlm-roberta-base"
    shutil.copy(hf_hub_download(name, "sentencepiece.bpe.model"), tmp_path)
    oracle = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    texts = [REAL_TEXT, "日本語のテキスト 🫠 Кириллица"]
    assert_ids(tmp_path, texts, [oracle.encode(text).ids for text in texts], add_special_tokens=True)
    with Probe("tokenizer", tmp_path) as probe:
        assert probe("encode_pair", first="a b", second="c", max_tokens=99)[0] == oracle.encode("a b", "c").ids


def test_transformers_settings_apply_to_a_sentencepiece_model(tmp_path):
    shutil.copy(MISTRAL_V1, tmp_path / "tokenizer.model")
    oracle = sentencepiece.SentencePieceProcessor(str(MISTRAL_V1))
    hi, bare_hi = oracle.piece_to_id(["▁Hi", "Hi"])
    # InternLM2 gives ids of the file new spellings.
    write_settings(tmp_path, {"<|a|>": 31999, "<|b|>": 32000}, tokenizer_class="InternLM2Tokenizer", add_eos_token=True)
    assert_ids(tmp_path, ["Hi<|a|>Hi<|b|>"], [[1, hi, 31999, hi, 32000, 2]], add_special_tokens=True)
    write_settings(tmp_path, tokenizer_class="LlamaTokenizer", legacy=False, add_bos_token=False)
    assert_ids(tmp_path, ["Hi</s>Hi"], [[hi, 2, bare_hi]], add_special_tokens=True)
    (tmp_path / "tokenizer_config.json").unlink()
    (tmp_path / "added_tokens.json").write_text('{"<|c|>": 32000}')
    assert_ids(tmp_path, ["Hi<|c|>"], [[hi, 32000]])


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_a_users_text_gives_no_control_or_byte_piece(tmp_path, algorithm):
    oracle = train(tmp_path, model_type=algorithm, byte_fallback=True)
    text = "a</s> <s><0x41><unk>"
    with Probe("tokenizer", tmp_path) as probe:
        assert probe("encode", text=text, plain=[[0, len(text)]]) == oracle.encode(text)


@pytest.mark.parametrize("name", ["tekken_240718.json", "mistral_instruct_tokenizer_241114.model.v7"])
def test_mistrals_files(maker, name):
    texts = [*TEXTS, "see [REF]1[/REF] and [REFERENCE_DOC_3] here"]
    expected = maker("mistral_texts", path=str(MISTRAL / name), texts=texts)
    decodes = (lambda text, _: text) if "tekken" in name else None
    assert_ids(MISTRAL / name, texts, expected, add_special_tokens=True, decodes=decodes)


def test_llama_3(maker):
    texts = TEXTS + random_texts(50, ["<|eot_id|>", "<|python_tag|>", "<|reserved_special_token_245|>"])
    assert_ids(LLAMA3.parent, texts, maker("llama3_texts", texts=texts), add_special_tokens=True)


def test_qwen(maker):
    specials = {"<|endoftext|>": 151643, "<|im_end|>": 151645, "<|extra_204|>": 151850}
    texts = TEXTS + random_texts(50, list(specials))
    composed = [unicodedata.normalize("NFC", text) for text in texts]
    expected = maker("tiktoken_texts", path=str(QWEN), pattern=QWEN_WORDS, specials=specials, texts=composed)
    assert_ids(QWEN.parent, texts, expected, add_special_tokens=True)


def ranks(count):
    """Qwen's first, with tokens that join Han to other letters, which only Kimi's pattern keeps apart."""
    tokens = [line.split()[0] for line in QWEN.read_text().splitlines()[: count - 2]]
    tokens += [base64.b64encode(word.encode()).decode() for word in ("中a", "camelCaseWord")]
    return "".join(f"{token} {rank}\n" for rank, token in enumerate(tokens))


@pytest.mark.parametrize(
    ("kind", "name", "pattern", "prefix"),
    [
        ("TikTokenTokenizer", "tiktoken.model", KIMI_WORDS, []),
        ("ChatGLM4Tokenizer", "tokenizer.model", GLM_WORDS, [9002, 9004]),
    ],
    ids=["kimi", "glm"],
)
def test_a_maker_that_lists_its_special_tokens(maker, tmp_path, kind, name, pattern, prefix):
    specials = {"[EOS]": 9001, "[gMASK]": 9002, "<sop>": 9004}
    write_settings(tmp_path, specials, tokenizer_class=kind)
    (tmp_path / name).write_text(ranks(9000))
    texts = [*TEXTS, "中a", "camelCaseWord", *random_texts(50, list(specials))]
    expected = maker("tiktoken_texts", path=str(tmp_path / name), pattern=pattern, specials=specials, texts=texts)
    # As Windows saves it.
    (tmp_path / name).write_text(ranks(9000) + "\n", encoding="utf-8-sig", newline="\r\n")
    assert_ids(tmp_path, texts, [prefix + ids for ids in expected], add_special_tokens=True)


def test_a_message_cannot_hold_kimi_k3s_markup(tmp_path):
    listed = {"9001": {"content": "<|open|>", "special": False}}
    settings = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": listed}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "tiktoken.model").write_text(ranks(9000))
    with Probe("tokenizer", tmp_path) as probe:
        assert probe("encode", text="<|open|>") == [9001]
        assert 9001 not in probe("encode", text="<|open|>", plain=[[0, 8]])


def tekken(version="v3", vocab=()):
    sizes = {"default_vocab_size": 300, "default_num_special_tokens": 20}
    return json.dumps({"config": {"pattern": ".", "version": version} | sizes, "vocab": vocab})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.model", lambda: MISTRAL_V1.read_bytes()[:9999], "truncated or damaged"),
        ("tokenizer.model", lambda: "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("tokenizer.model", lambda: ranks(300), "not Kimi's, Llama 3's"),
        ("tokenizer.model", lambda: "<html>", "line 1 is not a token and a rank"),
        ("tokenizer.model.v9", lambda: MISTRAL_V1.read_bytes(), "no version 9"),
        ("tiktoken.model", lambda: ranks(200), "only 198 of the 256 bytes"),
        ("tiktoken.model", lambda: ranks(300) + "QUJD 7", "line 301 repeats the rank 7"),
        ("tiktoken.model", lambda: ranks(300) + "!!!! 300", "line 301 is not base64"),
        ("tiktoken.model", lambda: ranks(300) + "QUJD 99999999", "not between 0 and"),
        ("tiktoken.model", lambda: ranks(300) + "QUJD" * 1400 + " 300", "more than 4096 bytes"),
        ("tiktoken.model", lambda: " " * (2**26 + 1), "larger than 64 MiB"),
        ("tekken.json", lambda: tekken("v99"), "its version is 'v99'"),
        ("tekken.json", tekken, "too short"),
        ("tekken.json", lambda: tekken(vocab=[{"rank": 1, "token_bytes": "AA=="}]), "must have the rank 0"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, content, message):
    data = content()
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    with Probe("tokenizer", tmp_path) as probe, pytest.raises(ProbeError, match=f"{name}.*{message}"):
        probe("describe")


def test_a_class_that_may_move_the_ids_is_refused(tmp_path):
    shutil.copy(MISTRAL_V1, tmp_path / "tokenizer.model")
    write_settings(tmp_path, tokenizer_class="MBartTokenizer")
    with Probe("tokenizer", tmp_path) as probe, pytest.raises(ProbeError, match="MBartTokenizer"):
        probe("describe")
