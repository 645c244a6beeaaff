"""--speculative-config through a running server. same_bits_drafts_test.cpp covers the kinds of model."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.paths import CHAT_MODEL
from support.scripted_model import TURN_END
from support.server import Server, run_quire

DRAFTS = 6
REPORT = {
    "type": "object",
    "properties": {
        "temperature_in_celsius": {"type": "integer", "minimum": 0, "maximum": 99},
        "outlook": {"enum": ["thunderstorms", "thundersnow", "sunshine"]},
        "remarks": {"type": "string", "maxLength": 12},
    },
    "required": ["temperature_in_celsius", "outlook", "remarks"],
    "additionalProperties": False,
}
FEW_LETTERS = {"logit_bias": {str(ord(letter)): 30 for letter in "ab<"} | {str(TURN_END): 20}}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}, "thinking_token_budget": 30}
KINDS = {
    "plain": {"min_tokens": 20},
    "stop string": {"stop": ["abba", "aaaaaaaa", "bbbbbbbb", "<<<<<<<<"]},
    "penalties": {"frequency_penalty": 0.5, "repetition_penalty": 1.1, "n": 3},
    "schema": {"structured_outputs": {"json": REPORT}},
    "regex": {"structured_outputs": {"regex": "(ab(ba|c)<){9}"}},
    "endless forced text": {"structured_outputs": {"regex": "(xyz){3000}"}},
    "schema after reasoning": {"structured_outputs": {"json": REPORT}} | THINKING,
    "tool call": {
        "tools": [{"type": "function", "function": {"name": "report", "strict": True, "parameters": REPORT}}],
        "tool_choice": "required",
    }
    | THINKING,
}


def speculative(**config):
    return "--speculative-config", json.dumps(config)


def counts(server):
    """Drafts that were checked, and accepted."""
    return [server.metric(f"spec_decode_num_{name}_tokens_total") for name in ("draft", "accepted")]


def answer(server, prompt, **fields):
    reply = server.chat(prompt, **{"logprobs": True, "top_logprobs": 2, "seed": 3, "max_tokens": 150} | fields)
    for choice in reply["choices"]:
        for call in choice["message"].get("tool_calls") or []:
            del call["id"]
    return reply["system_fingerprint"], reply["choices"], reply["usage"]["completion_tokens"]


@pytest.fixture(scope="module", params=["ngram", "draft_model"])
def drafting(request, scripted_model):
    own = {"prompt_lookup_min": 1, "prompt_lookup_max": 4}
    if request.param == "draft_model":
        own = {"model": str(scripted_model)}
    config = speculative(method=request.param, num_speculative_tokens=DRAFTS, adaptive=False, **own)
    with Server(scripted_model, "--threads", 1, *config) as server:
        yield server


@pytest.mark.parametrize("temperature", [0, 8])
def test_replies_are_the_same_alone_and_together(scripted_server, drafting, temperature):
    def ask(server, kind):
        return answer(server, "Hello", temperature=temperature, **FEW_LETTERS | KINDS[kind])

    expected = [ask(scripted_server, kind) for kind in KINDS]
    before = counts(drafting)
    for kind, reply in zip(KINDS, expected, strict=True):
        assert ask(drafting, kind) == reply, kind
    with ThreadPoolExecutor(len(KINDS)) as pool:
        assert list(pool.map(lambda kind: ask(drafting, kind), KINDS)) == expected
    drafts, accepted = (now - then for now, then in zip(counts(drafting), before, strict=True))
    assert 100 < accepted < drafts - 100


def test_forced_text_takes_few_steps_and_is_counted(drafting):
    def positions():
        name = "spec_decode_num_accepted_tokens_per_pos_total"
        return [drafting.metric(name, f'position="{place}"') for place in range(DRAFTS)]

    text = "".join(chr(code) for code in range(ord("A"), ord("Z") + 1)) + "0123456789"
    steps, before = drafting.metric("iteration_tokens_total_count"), positions()
    assert drafting.complete("x", structured_outputs={"regex": text}, max_tokens=50)["choices"][0]["text"] == text
    assert drafting.metric("iteration_tokens_total_count") - steps <= 8
    assert [now - then for now, then in zip(positions(), before, strict=True)] == [5] * DRAFTS
    assert sum(positions()) == counts(drafting)[1]


def test_a_real_model_gives_the_same_bits_with_adaptive_drafts(chat_server):
    prompt = "Repeat this twice: The quick brown fox of Eastwick jumps over a lazy grey heron in the reeds."
    requests = [{"temperature": 0}, {"temperature": 0.8}, {"structured_outputs": {"json": REPORT}}]
    with Server(CHAT_MODEL, "--kv-cache-memory-bytes", "64M", *speculative(model="ngram")) as server:
        for fields in requests:
            assert answer(server, prompt, max_tokens=48, **fields) == answer(
                chat_server, prompt, max_tokens=48, **fields
            )
        drafts, accepted = counts(server)
        assert 0 < accepted < drafts


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "`method` is missing"),
        ({"method": "medusa"}, "`method` is medusa, but Quire has ngram"),
        ({"method": "ngram", "num_speculative_tokens": 33}, "`num_speculative_tokens` must be"),
        ({"method": "ngram", "prompt_lookup_min": 5, "prompt_lookup_max": 4}, "`prompt_lookup_max` must be"),
        ({"method": "ngram", "speculative_token_tree": "[(0,)]"}, "`speculative_token_tree` is not supported"),
        ({"method": "draft_model"}, "the method draft_model needs a model"),
        ({"model": CHAT_MODEL}, "has a vocabulary of 49152, but the target's is"),
    ],
)
def test_a_bad_config_is_refused_at_load(scripted_model, config, message):
    process = run_quire("serve", scripted_model, "--device", "cpu", "--port", 0, *speculative(**config))
    assert process.returncode != 0 and message in process.stderr


def test_an_embedder_is_refused(scripted_model):
    flags = ["--device", "cpu", "--port", 0, "--convert", "embed", *speculative(method="ngram")]
    assert "this model does not generate text" in run_quire("serve", scripted_model, *flags).stderr
