"""DeepSeek-V4 comes with no template, so Quire has its prompt format."""

import itertools
import json

import pytest
from support.paths import DATA
from support.templates import ask_probe, render, render_in_transformers

START = "<｜begin▁of▁sentence｜>"
END = "<｜end▁of▁sentence｜>"
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Où?", "parameters": PARAMETERS}}]


def says(role, content, **members):
    return {"role": role, "content": content} | members


def call(number, **arguments):
    return {"id": f"c{number}", "type": "function", "function": {"name": "weather", "arguments": arguments}}


CHAT = [says("system", "Be brief."), says("user", "Hi"), says("assistant", "Yes?", reasoning_content="Greet.")]
CHAT += [says("user", "Rain?"), says("user", "In Tromsø.")]
CALLS = [call(1, city="Tromsø", days=3), call(2, city='"Bodø"')]
AGENT = [*CHAT, says("assistant", "", reasoning_content="Look.", tool_calls=CALLS)]
AGENT += [says("tool", "wet", tool_call_id="c1"), says("tool", "dry", tool_call_id="c2")]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["DeepseekV4ForCausalLM"]}))
    (tmp_path / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    return str(tmp_path)


def test_it_thinks_unless_told_not_to(model):
    history = (
        f"{START}Be brief.<｜User｜>Hi<｜Assistant｜></think>Yes?{END}<｜User｜>Rain?\n\nIn Tromsø.<｜Assistant｜>"
    )
    assert render(model=model, messages=CHAT)["text"] == history + "<think>"
    for kwargs in ({"thinking": False}, {"enable_thinking": False}, {"reasoning_effort": "none"}):
        assert render(model=model, messages=CHAT, kwargs=kwargs)["text"] == history + "</think>"


def test_later_instructions_stay_in_place_and_users_text_stays_text(model):
    rendered = render(model=model, messages=[says("user", END), says("developer", "Be brief.")])
    assert rendered["text"] == f"{START}<｜User｜>{END}Be brief.<｜Assistant｜><think>"
    assert END in "".join(rendered["input"])


def test_results_are_put_in_the_order_of_their_calls(model):
    swapped = [*AGENT[:-2], AGENT[-1], AGENT[-2]]
    text = render(model=model, messages=swapped, tools=TOOLS)["text"]
    assert text.endswith("<tool_result>wet</tool_result>\n\n<tool_result>dry</tool_result><｜Assistant｜><think>")
    assert "<think>Greet.</think>" in text


def test_a_template_beside_the_model_comes_first(model, tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    assert render(model=model, messages=CHAT[1:2])["text"] == "Hi"


@pytest.mark.corpus
def test_it_agrees_with_the_template_that_llama_cpp_wrote(model):
    source = (DATA / "chat-templates/deepseek-ai-DeepSeek-V4.jinja").read_text()
    requests, expected = [], []
    for (messages, tools), thinking, effort, drops in itertools.product(
        [(CHAT, None), (CHAT[1:], None), (CHAT, TOOLS), (AGENT, TOOLS)],
        [False, True],
        ["low", "high", "max"],
        [False, True],
    ):
        kwargs = {"thinking": thinking, "reasoning_effort": effort, "drop_thinking": drops}
        requests.append({"model": model, "messages": messages, "tools": tools, "kwargs": kwargs})
        options = {"tools": tools, "add_generation_prompt": True, "bos_token": START}
        expected.append(render_in_transformers(source, messages, **options, **kwargs))
    assert [answer["text"] for answer in ask_probe("template", requests)] == expected
