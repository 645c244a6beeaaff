"""`LLM.generate` and `LLM.chat`, held to vLLM's interface and to the server."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.installing import TINY
from support.scripted_model import BOS, CONTEXT, say

HELLO = [{"role": "user", "content": "Hello"}]
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def scripted(quire, name, **values):
    fields = say(name)
    return quire.SamplingParams(**fields | {"max_tokens": 30} | values)


def test_an_output_has_vllms_fields(quire, llm):
    params = quire.SamplingParams(n=2, seed=5, max_tokens=6, logprobs=2, prompt_logprobs=1)
    [result] = llm.generate("abc", params)
    assert isinstance(result, quire.RequestOutput) and result.finished and result.request_id.isdigit()
    assert (result.prompt, result.prompt_token_ids, result.num_cached_tokens) == ("abc", [BOS, *b"abc"], 0)
    assert (result.seed, result.system_fingerprint) == (5, llm.system_fingerprint)
    assert result.prompt_logprobs[0] is None
    assert [next(iter(position)) for position in result.prompt_logprobs[1:]] == list(b"abc")
    assert [output.index for output in result.outputs] == [0, 1]
    for output in result.outputs:
        assert (output.text.encode(), output.finish_reason, output.stop_reason) == (
            bytes(output.token_ids),
            "length",
            None,
        )
        own = [position[token] for token, position in zip(output.token_ids, output.logprobs, strict=True)]
        assert output.finished() and output.cumulative_logprob == sum(entry.logprob for entry in own)
        assert "".join(entry.decoded_token for entry in own) == output.text
        for position in output.logprobs:
            assert [entry.rank for entry in sorted(position.values(), key=lambda entry: -entry.logprob)][:2] == [1, 2]

    [plain] = llm.generate("abc")
    assert (plain.prompt_logprobs, plain.outputs[0].logprobs, plain.outputs[0].cumulative_logprob) == (None,) * 3
    assert len(plain.outputs[0].token_ids) == 16


def test_every_form_of_prompt_gives_the_same_reply(quire, llm):
    ids = [BOS, *b"abc"]
    params = quire.SamplingParams(seed=1)
    forms = [
        "abc",
        quire.TextPrompt(prompt="abc", cache_salt="x"),
        quire.TokensPrompt(prompt_token_ids=ids),
        ids,
        np.array(ids),
    ]
    results = llm.generate(forms, params) + [llm.generate(form, params)[0] for form in forms]
    assert len({result.outputs[0].text for result in results}) == 1
    assert [result.prompt for result in results[:4]] == ["abc", "abc", None, None]
    assert llm.generate([]) == llm.chat([]) == []
    cut = llm.generate("abcdef", params, tokenization_kwargs={"truncate_prompt_tokens": 2})
    assert cut[0].prompt_token_ids == list(b"ef")


def test_each_prompt_keeps_its_place_and_its_params_as_on_the_server(quire, llm, scripted_server):
    settings = [
        {"max_tokens": 40, "temperature": 0.7, "top_p": 0.9, "top_k": 9, "min_p": 0.01},
        {"max_tokens": 3, "repetition_penalty": 1.3, "frequency_penalty": 0.5, "presence_penalty": 0.2},
        {"max_tokens": 30, "stop": "e", "include_stop_str_in_output": True, "min_tokens": 2},
        {"max_tokens": 30, "stop_token_ids": [32], "bad_words": ["a"], "logit_bias": {32: 3}},
        {"max_tokens": 9, "allowed_token_ids": [120, 121]},
    ]
    params = [quire.SamplingParams(seed=3, logprobs=0, **values) for values in settings]
    results = llm.generate([f"p{i}" for i in range(5)], params, priority=[4, 3, 2, 1, 0])
    for i, (values, result) in enumerate(zip(settings, results, strict=True)):
        [choice] = scripted_server.complete(f"p{i}", seed=3, logprobs=0, **values)["choices"]
        [output] = result.outputs
        assert [output.text, output.finish_reason, output.stop_reason] == [
            choice[name] for name in ("text", "finish_reason", "stop_reason")
        ]
        assert [
            position[token].logprob for token, position in zip(output.token_ids, output.logprobs, strict=True)
        ] == choice["logprobs"]["token_logprobs"]


def test_a_reply_stops_at_the_contexts_end(quire):
    llm = quire.LLM(TINY, load_format="dummy", max_model_len=16, device="cpu", threads=1)
    for max_tokens in (None, 100):
        [result] = llm.generate("abcdef", quire.SamplingParams(max_tokens=max_tokens, ignore_eos=True))
        assert (len(result.outputs[0].token_ids), result.outputs[0].finish_reason) == (10, "length")


def test_chat_leaves_reasoning_and_calls_in_the_text(quire, llm):
    first, second = llm.chat([HELLO, HELLO], [scripted(quire, "thought"), scripted(quire, "call")], tools=[WEATHER])
    assert first.outputs[0].text == "<think>\nLet me see.\n</think>\n\nIt is 4."
    assert second.outputs[0].text.startswith("<tool_call>") and second.outputs[0].finish_reason == "stop"
    tokenizer = llm.get_tokenizer()
    assert first.prompt == tokenizer.apply_chat_template(HELLO, [WEATHER], add_generation_prompt=True, tokenize=False)
    assert first.prompt_token_ids == tokenizer.apply_chat_template(HELLO, [WEATHER], add_generation_prompt=True)
    assert tokenizer.decode(first.prompt_token_ids) == first.prompt and '"weather"' in first.prompt
    assert tokenizer.encode("ab") == [tokenizer.bos_token_id, *b"ab"] and tokenizer.bos_token == "<s>"

    template = "{{ greeting }} {{ messages[0].content }}"
    [own] = llm.chat(HELLO, chat_template=template, chat_template_kwargs={"greeting": "Oh"})
    assert own.prompt == "Oh Hello"


def test_structured_outputs(quire, llm):
    from quire.sampling_params import StructuredOutputsParams as Structure

    schema = {
        "type": "object",
        "properties": {"ok": {"type": "boolean"}},
        "required": ["ok"],
        "additionalProperties": False,
    }
    structures = [
        Structure(choice=["yes", "no"]),
        Structure(regex="[0-9]{3}"),
        Structure(json=schema, disable_any_whitespace=True),
    ]
    params = [quire.SamplingParams(structured_outputs=structure, max_tokens=40) for structure in structures]
    choice, digits, document = (result.outputs[0].text for result in llm.generate(["a"] * 3, params))
    assert choice in ("yes", "no") and digits.isdigit() and len(digits) == 3
    assert isinstance(json.loads(document)["ok"], bool)
    with pytest.raises(ValueError, match="not 2"):
        Structure(regex="a", choice=["a"])


def test_unseeded_replies_repeat_from_run_to_run_and_defaults_are_the_models(quire):
    def run(**arguments):
        defaults = {"temperature": 0.7, "top_k": 5}
        with quire.LLM(
            TINY, load_format="dummy", device="cpu", threads=1, override_generation_config=defaults, **arguments
        ) as llm:
            assert llm.get_default_sampling_params() == quire.SamplingParams(**defaults)
            return [result.outputs[0].token_ids for result in llm.generate(["a", "a"])]

    first = run()
    assert first == run(enable_prefix_caching=False, tensor_parallel_size=1, revision=None) != run(seed=1)
    assert first[0] != first[1]


def test_threads_share_a_model(quire, llm):
    def generate(seed):
        return llm.generate(["a", "b"], quire.SamplingParams(seed=seed, logprobs=1), use_tqdm=False)[1].outputs

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(generate, range(8))) == list(map(generate, range(8)))


def test_the_progress_bar(llm, capsys):
    llm.generate(["a", "b", "c"])
    assert "3/3" in capsys.readouterr().err
    llm.generate(["a"], use_tqdm=False)
    assert capsys.readouterr().err == ""


def test_mistakes_are_named(quire, llm):
    params = quire.SamplingParams
    cases = [
        (lambda: llm.generate(["a", "b" * CONTEXT]), "prompt 1: This model's maximum context length"),
        (lambda: llm.generate("a", params(top_p=2)), "`top_p`"),
        (lambda: llm.generate(["a", "b"], [params()]), "2 prompts, but sampling_params has 1"),
        (lambda: llm.generate({"prompt": "a", "multi_modal_data": {"image": b"a"}}), "multi_modal_data"),
        (lambda: llm.generate("\ud800"), "surrogate"),
        (lambda: llm.generate("a", tokenization_kwargs={"padding": True}), "padding"),
        (lambda: llm.embed("a"), "loaded to generate"),
        (lambda: llm.get_tokenizer().decode([2**32 + 65]), "32 bits"),
        (lambda: quire.LLM("/no/such/folder"), "/no/such/folder"),
        (lambda: quire.LLM(TINY, max_modle_len=5), "--max-modle-len"),
        (lambda: quire.LLM(TINY, cpu_offload_gb=5), "--cpu-offload-gb: this is not supported"),
    ]
    for call, message in cases:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="flat_logprobs"):
        params(flat_logprobs=True)
    closed = quire.LLM(TINY, load_format="dummy", device="cpu", threads=1)
    closed.close()
    with pytest.raises(RuntimeError, match="closed"):
        closed.generate("a")
