"""Kimi-K3 comes with no template, so Quire has its own."""

import json
import os
from pathlib import Path

import pytest
from support.probe import Probe
from support.templates import render, render_in_transformers
from support.tool_calls import TOOLS, calls_of

ARGUMENTS = {"city": '12 "Å" <b>\n', "days": 3, "exact": False, "note": None, "at": [1.5, "é"], "more": {"a": 1}}
CALLS = [
    {"id": "b", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}},
    {"id": "a", "type": "function", "function": {"name": "now", "arguments": {}}},
]
USER = {"role": "user", "content": "Hello?"}
CALLING = {"role": "assistant", "content": "Let me see.", "reasoning_content": "Why\nnot?", "tool_calls": CALLS}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    USER | {"name": 'A & "B"'},
    CALLING,
    {"role": "tool", "tool_call_id": "a", "content": "Noon"},
    {"role": "tool", "tool_call_id": "b", "content": "Rain"},
    {"role": "assistant", "content": "It rains."},
    {"role": "user", "content": [{"type": "text", "text": "And"}, {"type": "text", "text": " now?"}]},
]


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("k3")
    (folder / "config.json").write_text('{"architectures": ["KimiK3ForConditionalGeneration"]}')
    (folder / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    return lambda messages, **more: render(model=str(folder), messages=messages, **more)


def test_a_prompt_without_thinking(rendered):
    prompt = rendered([USER], kwargs={"enable_thinking": False})
    assert prompt["input"] == ["Hello?"]
    assert prompt["text"] == (
        '<|open|>message role="user"<|sep|>Hello?<|close|>message<|sep|><|end_of_msg|>'
        '<|open|>message role="assistant"<|sep|><|open|>response<|sep|>'
    )


@pytest.mark.parametrize(("kwargs", "effort"), [({}, "max"), ({"reasoning_effort": "low"}, "low")])
def test_the_effort_is_told(rendered, kwargs, effort):
    assert f"`thinking_effort={effort}`." in rendered([USER], kwargs=kwargs)["text"]


@pytest.mark.parametrize("thinking", [True, False])
def test_a_rendered_turn_parses_back(rendered, thinking):
    options = {"tools": TOOLS, "kwargs": {"thinking": thinking}}
    prompt = rendered([USER], **options)["text"]
    whole = rendered([USER, CALLING], add_generation_prompt=False, **options)["text"]
    assert whole.startswith(prompt)
    text = whole.removeprefix(prompt).removesuffix("<|end_of_msg|>")
    with Probe("dialect") as probe:
        assert probe("detect", template=whole) == ["kimi_k3", "kimi_k3"]
        reply = probe("parse", template=whole, prompt=prompt, text=text, tools=TOOLS)
    assert (reply["reasoning"], reply["content"]) == ("Why\nnot?" * thinking, "Let me see.")
    assert calls_of(reply) == [("weather", ARGUMENTS), ("now", {})]


@pytest.mark.long
@pytest.mark.parametrize("kwargs", [{}, {"thinking": False}, {"thinking_effort": "high"}], ids=json.dumps)
def test_prompts_are_those_of_llama_cpps_template(rendered, kwargs):
    source = (Path(os.environ["QUIRE_LLAMA_CPP"]) / "models/templates/Kimi-K3.jinja").read_text()
    for messages, tools in ((HISTORY, TOOLS), ([USER], None)):
        expected = render_in_transformers(source, messages, tools=tools, add_generation_prompt=True, **kwargs)
        assert rendered(messages, tools=tools, kwargs=kwargs)["text"] == expected
        assert render(flag=source, messages=messages, tools=tools, kwargs=kwargs)["text"] == expected
