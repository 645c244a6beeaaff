"""llama-server's own routes and flags."""

import pytest
from support.scripted_model import first_token, say
from support.server import NAMELESS_MODEL, Server, run_quire


def test_a_completion_is_openais_whole_or_streamed(scripted_server):
    [expected] = scripted_server.complete("Hi", seed=3, max_tokens=9, logprobs=2, return_token_ids=True)["choices"]
    body = {"prompt": "Hi", "seed": 3, "n_predict": 9, "cache_prompt": True}
    whole = scripted_server.post("/completion", **body, n_probs=2, return_tokens=True)
    assert (whole["content"], whole["tokens"]) == (expected["text"], expected["token_ids"])
    assert (whole["stop"], whole["stop_type"], whole["tokens_predicted"], whole["tokens_evaluated"]) == (
        True,
        "limit",
        9,
        3,
    )
    scored = whole["completion_probabilities"]
    assert [each["logprob"] for each in scored] == expected["logprobs"]["token_logprobs"]
    assert [each["id"] for each in scored] == whole["tokens"] and len(scored[0]["top_logprobs"]) == 2
    assert whole["timings"]["predicted_n"] == 9 and whole["timings"]["predicted_per_second"] > 0

    *pieces, last = scripted_server.stream("/completion", **body)
    assert "".join(piece["content"] for piece in pieces) == whole["content"] and not any(
        piece["stop"] for piece in pieces
    )
    assert [token for piece in pieces for token in piece["tokens"]] == whole["tokens"]
    assert (last["content"], last["stop"], last["tokens_predicted"]) == ("", True, 9)


def test_each_ending_is_named_and_several_prompts_give_a_list(scripted_server):
    ended, stopped = [
        scripted_server.post("/completion", prompt="Hi", stop=stop, **say("count")) for stop in [[], ["two"]]
    ]
    assert (ended["content"], ended["stop_type"]) == ("one two three", "eos")
    assert (stopped["content"], stopped["stop_type"], stopped["stopping_word"]) == ("one ", "word", "two")
    replies = scripted_server.post("/completion", prompt=["a", [1, 2]], n_predict=1, n_cmpl=2)
    assert [(each["index"], each["tokens_evaluated"]) for each in replies] == [(0, 2), (1, 2), (2, 2), (3, 2)]


def test_a_bias_may_be_a_list_of_pairs(scripted_server):
    def first(bias):
        return scripted_server.post(
            "/completion", prompt="Hi", n_predict=1, temperature=0, return_tokens=True, logit_bias=bias
        )["tokens"][0]

    assert first([[first_token("count"), 100]]) == first_token("count")
    assert first([[first([]), False]]) != first([])
    assert "a token id and its bias" in scripted_server.refusal("/completion", prompt="Hi", logit_bias=[[1]])["message"]


def test_its_flags_set_what_props_reports(scripted_model):
    flags = f"-m {scripted_model} -c 512 -np 3 --alias one,two --jinja -fa on -ngl 99 -t 1 -b 2048 -ub 64 --no-mmap"
    with Server(
        None, *flags.split(), *["-ctk", "q8_0", "-ctv", "q8_0", "--temp", 0.5, "--top-k", 20, "--metrics"]
    ) as server:
        props = server.get("/props")
        settings = props["default_generation_settings"]
        assert (settings["n_ctx"], props["total_slots"], props["model_alias"], props["eos_token"]) == (
            512,
            3,
            "one",
            "<|im_end|>",
        )
        assert (settings["params"]["temperature"], settings["params"]["top_k"]) == (0.5, 20)
        assert [each["id"] for each in server.get("/v1/models")["data"]] == ["one", "two"]
        assert "KV cache int8" in server.log and "64 tokens a step" in server.log


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--no-jinja", "always read as Jinja"), ("-ctk q8_0 -ctv f16", "same type"), ("-ctk q4_0", "not one of")],
)
def test_a_flag_that_would_change_results_is_refused(flags, cause):
    assert cause in run_quire("serve", *NAMELESS_MODEL, *flags.split()).stderr
