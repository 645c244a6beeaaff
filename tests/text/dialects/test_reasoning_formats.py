"""Reasoning in every format. The probe parses each reply whole, at every byte split and in random pieces."""

import re

import pytest
from support.tool_calls import CALLS, REPLIES, TOOLS, calls_of

THINK = "<think>\nWhy?\n</think>\n\nSo."
OPENED = "Why?\n</think>\nSo."
COMMAND = "<|START_THINKING|>Why?<|END_THINKING|><|START_RESPONSE|>So.<|END_RESPONSE|>"
HARMONY = "<|channel|>analysis<|message|>Why?<|end|><|start|>assistant<|channel|>final<|message|>So."
THOUGHTS = {
    **dict.fromkeys(["qwen3", "deepseek_v3", "deepseek_v4", "glm45", "glm47", "kimi_k2", "nemotron_v3"], THINK),
    **dict.fromkeys(["hy_v3", "poolside_v1", "holo2", "ling3", "mimo"], THINK),
    **dict.fromkeys(["deepseek_r1", "minimax_m2", "step3", "step3p5", "olmo3"], OPENED),
    "apertus": "<|inner_prefix|>Why?<|inner_suffix|>So.",
    "cohere_command3": COMMAND,
    "cohere_command4": COMMAND.replace("RESPONSE", "TEXT"),
    "ernie45": "<think>\nWhy?\n</think>\n\n<response>\nSo.\n</response>\n",
    "gemma4": "<|channel>thought\nWhy?\n<channel|>So.",
    "granite": "Here is my thought process: Why? Here's my response: So.",
    "hunyuan_a13b": "<think>\nWhy?\n</think>\n<answer>\nSo.\n</answer>",
    "hy_v3_opensource": THINK.replace(">", ":opensource>"),
    "inkling": "<|content_thinking|>Why?<|end_message|><|message_model|><|content_text|>So.<|end_message|>",
    "kimi_k3": "<|open|>think<|sep|>Why?<|close|>think<|sep|><|open|>response<|sep|>So.<|close|>response<|sep|>"
    "<|close|>message<|sep|>",
    "minimax_m3": "<mm:think>Why?</mm:think>So.",
    "mistral": "[THINK]Why?[/THINK]So.",
    "openai_gptoss": HARMONY,
    "seed_oss": "<seed:think>Why?</seed:think>So.",
    "solar_open": "<|think|>Why?<|end|><|begin|>assistant<|content|>So.<|end|>",
}


@pytest.fixture
def split(probe):
    def parse(name, text, **more):
        reply = probe("parse", reasoning_parser=name, text=text, **more)
        return reply["reasoning"], reply["content"]

    return parse


def test_every_name_has_a_reply(probe):
    assert sorted(THOUGHTS) == sorted(name for names in probe("registry")[1] for name in names)


@pytest.mark.parametrize("name", THOUGHTS)
def test_reasoning_is_the_same_at_every_split(probe, split, name):
    text = THOUGHTS[name]
    assert split(name, text) == ("Why?", "So.")
    thinking = probe("so_far", reasoning_parser=name, text=text[: text.index("?")])
    answering = probe("so_far", reasoning_parser=name, text=text[: text.index("o.") + 1])
    assert (thinking["reasoning"], thinking["in_reasoning"]) == ("Why", True)
    assert (answering["content"], answering["in_reasoning"]) == ("So", False)


@pytest.mark.parametrize("name", THOUGHTS)
def test_the_parser_ends_reasoning_where_a_grammar_starts(probe, split, name):
    start, end = probe("rule", reasoning_parser=name)
    assert split(name, f'{start}Why?{end}\n{{"a": "<think>"}}') == ("Why?", '{"a": "<think>"}')


@pytest.mark.parametrize(
    ("name", "prompt", "text", "expected"),
    [
        ("qwen3", "", " Plain <think> text </think> \n", ("", " Plain <think> text </think> \n")),
        ("qwen3", "", "<think>Cut off </thi", ("Cut off </thi", "")),
        ("qwen3", "", "<think>\n\n</think>\n\n    indented", ("", "    indented")),
        ("qwen3", "<think>\n", OPENED, ("Why?", "So.")),
        ("qwen3", "<think>\n", THINK, ("Why?", "So.")),
        ("qwen3", "", "</think>So.", ("", "So.")),
        ("deepseek_r1", "", "Never closed.", ("Never closed.", "")),
        ("deepseek_r1", "<think></think>", "So.", ("", "So.")),
        ("ernie45", "<think>", "Why?</think>Use </response>.", ("Why?", "Use </response>.")),
        ("openai_gptoss", "", "<|channel|>final <|constrain|>json<|message|>{}", ("", "{}")),
        ("openai_gptoss", "", "<|channel|>analy", ("", "")),
        ("openai_gptoss", "", f"{HARMONY}<|return|><|start|>assistant{HARMONY}", ("Why?Why?", "So.So.")),
    ],
)
def test_the_edges_of_reasoning(split, name, prompt, text, expected):
    assert split(name, text, prompt=prompt) == expected


def test_a_continued_message_goes_on_where_it_stopped(split):
    assert split("qwen3", " me.</think>So.", prompt="<think>Let", continues=True) == (" me.", "So.")
    assert split("qwen3", " is.", prompt="<think>Hm.</think>It", continues=True) == ("", " is.")
    assert split("deepseek_r1", " is.", prompt="It", continues=True) == ("", " is.")


def test_a_call_in_reasoning_is_a_draft_unless_the_reasoning_is_never_closed(probe):
    request = {"tool_parser": "qwen3_coder", "reasoning_parser": "qwen3", "tools": TOOLS, "prompt": "<think>\n"}
    thought = f"Perhaps:\n{REPLIES['qwen3_coder']}"
    drafted = probe("parse", text=f"{thought}\n</think>No.", **request)
    assert (drafted["reasoning"], drafted["content"], drafted["calls"]) == (thought, "No.", [])
    unclosed = probe("parse", text=thought, **request)
    assert (unclosed["reasoning"], unclosed["content"], calls_of(unclosed)) == ("Perhaps:", "", CALLS)


def test_harmony_has_a_preamble_between_reasoning_and_a_call(probe):
    text = HARMONY.replace("final", "commentary") + "<|end|><|start|>assistant" + REPLIES["openai"]
    reply = probe("parse", tool_parser="openai", reasoning_parser="openai_gptoss", tools=TOOLS, text=text)
    assert (reply["reasoning"], reply["content"], calls_of(reply)) == ("Why?", "So.", CALLS[:1])


def test_markers_survive_as_special_tokens(probe):
    marker = re.compile(r"<[^<> =]+>|\[/?[A-Z_]+\]|｜DSML｜")
    for name, text in THOUGHTS.items():
        assert all(probe("needs", reasoning_parser=name, text=found) for found in marker.findall(text)), name
        assert not probe("needs", reasoning_parser=name, text="<|im_start|>")
    for name, text in REPLIES.items():
        # MiniMax-M3 names elements after parameters, and those are no markers.
        for found in marker.findall(re.sub("</?(city|days)>", "", text)):
            assert probe("needs", tool_parser=name, text=found, tools=TOOLS), (name, found)
            assert not probe("needs", tool_parser=name, text=found)
