"""DeepSeek-V3.2 comes with no template, so Quire has its prompt format."""

import itertools
import json

import pytest
from support.paths import DATA
from support.templates import render, render_in_transformers
from support.tool_calls import TOOLS

START = "<｜begin▁of▁sentence｜>"
END = "<｜end▁of▁sentence｜>"
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Yes?", "reasoning_content": "Greet."},
    {"role": "user", "content": "Rain?"},
]
CALLS = [
    {"id": f"c{days}", "type": "function", "function": {"name": "weather", "arguments": {"city": "Bø", "days": days}}}
    for days in (1, 2)
]
AGENT = [*CHAT, {"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": CALLS}]
AGENT += [{"role": "tool", "content": text, "tool_call_id": f"c{days}"} for days, text in ((1, "wet"), (2, "dry"))]
ANSWERED = [*AGENT, {"role": "assistant", "content": "Both.", "reasoning_content": "So."}, CHAT[1]]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["DeepseekV32ForCausalLM"]}))
    (tmp_path / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    return str(tmp_path)


def test_it_thinks_only_when_asked(model):
    history = f"{START}Be brief.<｜User｜>Hi<｜Assistant｜></think>Yes?{END}<｜User｜>Rain?<｜Assistant｜>"
    assert render(model=model, messages=CHAT)["text"] == history + "</think>"
    for key in ("thinking", "enable_thinking"):
        assert render(model=model, messages=CHAT, kwargs={key: True})["text"] == history + "<think>"


def test_results_and_reasoning_stay_within_the_assistants_turn(model):
    text = render(model=model, messages=AGENT, tools=TOOLS, kwargs={"thinking": True})["text"]
    assert "<think>Look.</think>\n\n<｜DSML｜function_calls>" in text
    assert text.endswith(
        "<function_results>\n<result>wet</result>\n<result>dry</result>\n</function_results>\n\n<think>"
    )


@pytest.mark.corpus
def test_it_agrees_with_the_template_that_llama_cpp_wrote(model):
    """That one ends a prompt with an empty thought, where the maker's code only closes one."""
    source = (DATA / "chat-templates/deepseek-ai-DeepSeek-V3.2.jinja").read_text()
    chats = [(CHAT, None), (CHAT[1:], None), (CHAT, TOOLS), (AGENT, TOOLS), (ANSWERED, TOOLS)]
    for (messages, tools), thinking in itertools.product(chats, [False, True]):
        options = {"tools": tools, "add_generation_prompt": True, "bos_token": START, "thinking": thinking}
        expected = render_in_transformers(source, messages, **options).replace("<think></think>", "</think>")
        assert render(model=model, messages=messages, tools=tools, kwargs={"thinking": thinking})["text"] == expected
