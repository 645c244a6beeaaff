"""`suffix` in a completion."""

import json
import shutil

import pytest
from support.paths import DATA
from support.scripted_model import BOS, TOKENS, say
from support.server import Server
from tokenizers import Tokenizer

COMPLETIONS = "/v1/completions"
PREFIX, SUFFIX, MIDDLE, NEXT_FILE = range(TOKENS, TOKENS + 4)


def serve_with(scripted_model, folder, tokens):
    shutil.copytree(scripted_model, folder, dirs_exist_ok=True)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(tokens)
    tokenizer.save(str(folder / "tokenizer.json"))
    return Server(folder, "--threads", 1)


def rendered(server, **fields):
    return [each["token_ids"] for each in server.post(COMPLETIONS + "/render", **fields)]


@pytest.fixture(scope="module")
def coder(scripted_model, tmp_path_factory):
    tokens = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]
    with serve_with(scripted_model, tmp_path_factory.mktemp("coder"), tokens) as server:
        yield server


def test_each_prompt_is_marked_and_its_text_stays_text(coder):
    suffix = "<|fim_middle|>\n"
    assert rendered(coder, prompt=["def f(", ""], suffix=suffix) == [
        [BOS, PREFIX, *prompt, SUFFIX, *suffix.encode(), MIDDLE] for prompt in [b"def f(", b""]
    ]
    assert rendered(coder, prompt="a", suffix="b", add_special_tokens=False) == [[PREFIX, 97, SUFFIX, 98, MIDDLE]]
    assert rendered(coder, prompt="a", suffix="") == [[BOS, 97]]


def test_the_reply_is_the_middle_and_ends_before_another_file(coder):
    ask = {"prompt": "a", "suffix": "b", "max_tokens": 5}
    bias = say("count")["logit_bias"] | {str(token): -100 for token in range(TOKENS, TOKENS + 4)}
    assert coder.post(COMPLETIONS, **ask, logit_bias=bias)["choices"][0]["text"] == "one two three"
    ended = coder.post(COMPLETIONS, **ask, allowed_token_ids=[NEXT_FILE], skip_special_tokens=False)["choices"][0]
    assert (ended["text"], ended["finish_reason"]) == ("", "stop")
    endless = coder.post(COMPLETIONS, **ask, allowed_token_ids=[NEXT_FILE], ignore_eos=True)
    assert endless["usage"]["completion_tokens"] == 5


@pytest.mark.parametrize(
    "fields",
    [{"echo": True}, {"truncate_prompt_tokens": -1}, {"prompt": [1]}, {"prompt": [""] * 4096, "suffix": "a" * 5000}],
)
def test_what_cannot_go_with_a_suffix_is_refused(coder, fields):
    assert coder.refusal(COMPLETIONS, **{"prompt": "a", "suffix": "b"} | fields)["param"] == "suffix"


def test_infill_reads_other_files_and_goes_on_from_its_prompt(scripted_model, tmp_path):
    marks = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>", "<|repo_name|>"]
    own = [PREFIX, *b"a", SUFFIX, *b"b", MIDDLE, *b"c"]
    files = [NEXT_FILE + 1, *b"project\n", NEXT_FILE, *b"x.py\nX", NEXT_FILE, *b"filename\n"]
    body = {"input_prefix": "a", "input_suffix": "b", "prompt": "c", "input_extra": [{"filename": "x.py", "text": "X"}]}
    settings = {"n_predict": 1, "n_probs": 3, "seed": 1, "allowed_token_ids": [97]}
    for count, before in [(5, files), (3, b"X\n\n")]:
        with serve_with(scripted_model, tmp_path, marks[:count]) as server:
            filled = server.post("/infill", **body, **settings)
            plain = server.post("/completion", prompt=[BOS, *before, *own], **settings)
        assert all(filled[key] == plain[key] for key in ["completion_probabilities", "tokens_evaluated"])


def test_mistrals_marking_has_the_suffix_first(scripted_model, tmp_path):
    with serve_with(scripted_model, tmp_path, ["[PREFIX]", "[SUFFIX]"]) as server:
        assert rendered(server, prompt="a", suffix="b") == [[BOS, SUFFIX, 98, PREFIX, 97]]


@pytest.mark.corpus
def test_sentencepiece_puts_no_space_before_the_suffix(scripted_model, tmp_path):
    source = (DATA / "tokenizers/mistral-7b-v0.3/tokenizer.json").read_text()
    path = tmp_path / "tokenizer.json"
    path.write_text(source.replace("[control_9]", "[PREFIX]").replace("[control_11]", "[SUFFIX]"))
    theirs = Tokenizer.from_file(str(path))
    config = json.loads((scripted_model / "config.json").read_text()) | {"vocab_size": theirs.get_vocab_size()}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with Server(tmp_path, "--threads", 1, "--load-format", "dummy") as server:
        tokens = [theirs.id_to_token(token) for token in rendered(server, prompt="def", suffix="return y")[0]]
    assert tokens == ["<s>", "[SUFFIX]", "return", "▁y", "[PREFIX]", "▁def"]
