"""Tool calls in every dialect. The probe parses each reply whole, at every byte split and in random pieces."""

import json
import random
import re

import pytest
from support.probe import ProbeError
from support.tool_calls import CALLS, REPLIES, TOOLS, calls_of, expected_calls, tool

UNMARKED = {"llama3_json", "llama4_json", "pythonic", "xlam", "inkling"}
WEATHER = '{"name": "weather", "arguments": {"city": "Oslo"}}'
OSLO = ("weather", {"city": "Oslo"})


@pytest.fixture
def parse(probe):
    return lambda dialect, text, tools=TOOLS, **more: probe(
        "parse", tool_parser=dialect, text=text, tools=tools, **more
    )


def test_every_name_has_a_reply(probe):
    assert sorted(REPLIES) == sorted(name for names in probe("registry")[0] for name in names)


def test_an_unknown_parser_is_refused_by_name(probe):
    with pytest.raises(ProbeError, match=r"--tool-call-parser 'made_up' .* hermes"):
        probe("detect", tool_parser="made_up")
    with pytest.raises(ProbeError, match=r"--reasoning-parser 'minimax_m2_append_think' .* qwen3"):
        probe("detect", reasoning_parser="minimax_m2_append_think")


@pytest.mark.parametrize("dialect", REPLIES)
@pytest.mark.fault(1)
def test_calls_are_the_same_at_every_split(parse, dialect):
    reply = parse(dialect, REPLIES[dialect])
    assert (calls_of(reply), reply["content"], reply["unfinished"]) == (expected_calls(dialect), "", False)
    assert all(reply["ids"]) and len(set(reply["ids"])) == len(reply["calls"])


@pytest.mark.parametrize("dialect", sorted(set(REPLIES) - UNMARKED))
def test_text_around_calls_is_content(parse, dialect):
    reply = parse(dialect, f"Let me see.\n\n{REPLIES[dialect]}\nDone.")
    assert (calls_of(reply), reply["content"]) == (expected_calls(dialect), "Let me see.\nDone.")


@pytest.mark.parametrize("dialect", REPLIES)
def test_without_tools_a_call_is_content(parse, dialect):
    assert parse(dialect, REPLIES[dialect], tools=None)["content"] == REPLIES[dialect]


@pytest.mark.parametrize("dialect", REPLIES)
def test_a_cut_off_call_is_never_reported_as_whole(parse, dialect):
    text = REPLIES[dialect]
    for end in range(len(text)):
        reply = parse(dialect, text[:end], every_cut=False)
        whole = reply | {"calls": reply["calls"][:-1]} if reply["unfinished"] else reply
        assert calls_of(whole) == CALLS[: len(whole["calls"])], text[:end]


@pytest.mark.parametrize("dialect", REPLIES)
def test_a_mangled_reply_parses_alike_in_any_pieces(parse, dialect):
    pieces = re.findall(r"<[^<>]*>|\w+|.", f"<think>Hm.</think>{REPLIES[dialect]}", re.DOTALL)
    generator = random.Random(dialect)
    for _ in range(60):
        mangled = list(pieces)
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(mangled))
            mangled[at : at + generator.randint(0, 1)] = [generator.choice([*pieces, *"\\'\"&\n ", "", "", "\\ud83d"])]
        reply = parse(dialect, "".join(mangled), reasoning_parser="qwen3", every_cut=False)
        assert reply["unfinished"] or all(isinstance(arguments, dict) for _, arguments in calls_of(reply))


@pytest.mark.parametrize(
    ("dialect", "text", "calls"),
    [
        ("hermes", '<tool_call>{"name":"f","arguments":{}}</tool_call>', [("f", {})]),
        ("hermes", '<tool_call>{"name": "now"}</tool_call>', [("now", {})]),
        ("hermes", '<tool_call>{"name": "now", "arguments": null}</tool_call>', [("now", {})]),
        ("hermes", '<tool_call>{"arguments": {"city": "Oslo"}, "name": "weather"}</tool_call>', [OSLO]),
        ("hermes", "<tool_call>{'name': 'weather', 'arguments': {'city': 'Oslo',}}</tool_call>", [OSLO]),
        ("hermes", f"<tool_call>{WEATHER}", [OSLO]),
        ("hermes", f"<tool_call>{WEATHER[:-1]}</tool_call>", [OSLO]),
        ("granite4", '<tool_call>{"name": "weather", "arguments": "{\\"city\\": \\"Oslo\\"}"}</tool_call>', [OSLO]),
        ("granite", f"<tool_call> [{WEATHER}]", [OSLO]),
        ("jamba", f"<tool_calls>[\n    {WEATHER},\n    {WEATHER}\n]</tool_calls>", [OSLO, OSLO]),
        ("llama3_json", f'<|python_tag|>{{"type": "function", {WEATHER[1:]}', [OSLO]),
        ("llama4_pythonic", '[weather(city="Oslo", days="3")]', [("weather", {"city": "Oslo", "days": 3})]),
        ("mistral", f"[TOOL_CALLS] [{WEATHER}]", [OSLO]),
        ("mistral", '[TOOL_CALLS]weather{"city": "Oslo"}', [OSLO]),
        ("xlam", f"```json\n[{WEATHER}]\n```", [OSLO]),
        ("xlam", f"[TOOL_CALLS][{WEATHER}]", [OSLO]),
        ("xlam", f"<tool_call>[{WEATHER}]</tool_call>", [OSLO]),
        ("gigachat3", f"<|message_sep|>\n\nfunction call<|role_sep|>\n{WEATHER}", [OSLO]),
        ("inkling", '<|content_invoke_tool_json|>{"name":"weather","args":{"city":"Oslo"}}<|end_message|>', [OSLO]),
        ("openai", '<|channel|>analysis to=functions.weather code<|message|>{"city": "Oslo"}<|call|>', [OSLO]),
        ("openai", '<|channel|>commentary to=weather <|constrain|>json<|message|>{"city": "Oslo"}', [OSLO]),
        ("openai", ' to=weather<|channel|>commentary json<|message|>{"city": "Oslo"}', [OSLO]),
        ("generic", f"<tool_call>[{WEATHER}, {WEATHER}]</tool_call>", [OSLO, OSLO]),
        ("generic", f"{WEATHER}\n{WEATHER}", [OSLO, OSLO]),
        ("generic", f"```json\n{WEATHER}\n```", [OSLO]),
        ("functiongemma", "<start_function_call>call:weather{days:<escape>3<escape>}", [("weather", {"days": 3})]),
        ("gemma4", "<|tool_call>call:weather{city:Oslo}<tool_call|>", [OSLO]),
        ("qwen3_coder", "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>", [OSLO]),
        (
            "qwen3_coder",
            "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n<parameter=days>\n3\n</function>\n</tool_call>",
            [("weather", {"city": "Oslo", "days": 3})],
        ),
        ("minicpm5", "<function name='weather'> <param name='city'>Oslo</param> </function>", [OSLO]),
    ],
)
def test_the_other_ways_that_models_write_a_call(parse, dialect, text, calls):
    reply = parse(dialect, text)
    assert (calls_of(reply), reply["content"], reply["unfinished"]) == (calls, "", False)


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("hermes", "  Use <tool_call> tags, as in a < b. \n"),
        ("hermes", '<tool_call>{"nam'),
        ("glm47", "Use <tool_call> tags.\n"),
        ("llama3_json", '{"name": "Ada", "parameters": {}}'),
        ("llama3_json", '{"name": "weather", "age": 3}'),
        ("llama3_json", f"For example: {WEATHER}"),
        ("generic", '{"name": "Ada", "age": 3}'),
        ("generic", '```json\n{"name": "weather", "age": 3}\n```'),
        ("pythonic", "[print(1)](https://example.com)"),
        ("xlam", '[{"a": 1}, 2]'),
        ("phi4_mini_json", "import functools\nfunctools[0]"),
    ],
)
def test_what_is_not_a_call_is_content(parse, dialect, text):
    reply = parse(dialect, text)
    assert (reply["content"], reply["calls"]) == (text, [])


@pytest.mark.parametrize(
    ("dialect", "text", "kept"),
    [
        ("hermes", '<tool_call>{"name": "weather", "arguments": {"city": Oslo}}</tool_call>', "Oslo"),
        ("hermes", '<tool_call>{"name": "weather", "arguments": ["Oslo"]}</tool_call>', "Oslo"),
        ("hermes", '<tool_call>{"name": "weather", "city": "Oslo"}</tool_call>', "Oslo"),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": ' + "[" * 200 + "]" * 200 + "}}</tool_call>", "]]"),
        ("pythonic", '[weather("Oslo")]', "Oslo"),
        ("qwen3_coder", "<tool_call>\n<function=weather>\n<parameter=days>\n31", "31"),
    ],
)
def test_bad_arguments_are_kept_and_flagged(parse, dialect, text, kept):
    reply = parse(dialect, text)
    assert reply["unfinished"] and kept in reply["calls"][0]["arguments"] and reply["content"] == ""


DEFINITIONS = {"Code": {"type": "string"}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"type": "integer"}]}}
TEXT_SCHEMAS = [
    {"type": "string"},
    {"$ref": "#/$defs/Code"},
    {"anyOf": [{"$ref": "#/$defs/Code"}, {"type": "null"}]},
    {"allOf": [{"$ref": "#/$defs/Code"}]},
    {"type": ["string", "null"]},
    {"enum": ["00123", "true", "[1]", "12"]},
]
TAGGED = ["qwen3_coder", "seed_oss", "minimax_m2", "glm45", "glm47", "hy_v3", "mimo", "step3", "minicpm5"]


def value_of(parse, dialect, schema, text):
    tools = [tool("weather", {"city": schema}, **{"$defs": DEFINITIONS}), TOOLS[1]]
    return calls_of(parse(dialect, REPLIES[dialect].replace("Tromsø", text), tools, every_cut=False))[0][1]["city"]


@pytest.mark.parametrize("dialect", [*TAGGED, "deepseek_v4", "gemma4", "functiongemma", "pythonic"])
@pytest.mark.parametrize("text", ["00123", "true", "[1]", "12"])
@pytest.mark.fault(3)
def test_the_schema_keeps_text_as_text(parse, dialect, text):
    assert [value_of(parse, dialect, schema, text) for schema in TEXT_SCHEMAS] == [text] * len(TEXT_SCHEMAS)


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "boolean"}, "True", True),
        ({"type": "number"}, " -1.5e3 ", -1500.0),
        ({"type": "integer"}, "12345678901234567890123", 12345678901234567890123),
        ({"type": "integer"}, "many", "many"),
        ({"type": "array"}, "['a', None, (1, 2)]", ["a", None, [1, 2]]),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, '"quoted"', '"quoted"'),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "integer"]}, "12", 12),
        ({"type": ["string", "integer"]}, "+47", "+47"),
        ({"type": ["string", "integer"]}, "1.5", "1.5"),
        ({"$ref": "#/$defs/Loop"}, "7", 7),
        ({"$ref": "#/nowhere"}, "007", "007"),
        ({}, '{"a": 1}', {"a": 1}),
    ],
)
@pytest.mark.fault(3)
def test_the_schema_decides_other_types(parse, schema, text, value):
    for dialect in TAGGED:
        found = value_of(parse, dialect, schema, text)
        assert (found, type(found)) == (value, type(value)), dialect


@pytest.mark.parametrize("dialect", [*TAGGED, "deepseek_v32", "gemma4"])
def test_bare_text_is_kept_exactly(parse, dialect):
    code = '\n  if (a < b && c) "\\n"\t</tool_call> </parameter> </arg_value>!\r\n\n'
    for text in ["", " ", code]:
        assert value_of(parse, dialect, {"type": "string"}, text) == text


def test_minicpm_reads_cdata_and_entities(parse):
    assert (
        value_of(parse, "minicpm5", {}, "<![CDATA[a[b[0]] &lt; </param></function>]]>")
        == "a[b[0]] &lt; </param></function>"
    )
    assert value_of(parse, "minicpm5", {}, "a &lt; b &amp;&#x26; &#229; &c;") == "a < b && å &c;"


def test_literals_mean_what_python_and_json_say(parse):
    value = {"a": "q\"'\\\n\x00\x7f é😀\u200b", "b": [1, -2.5e-07, True, None, {}, []], "": {"c": ""}}
    for written in [json.dumps(value), json.dumps(value, ensure_ascii=False, indent=2), repr(value), ascii(value)]:
        assert calls_of(parse("pythonic", f"[now(x={written})]")) == [("now", {"x": value})]
    reply = parse("pythonic", """[now(a='it's', b='''x'y''', c="\\d\\ud83d", d=(.5, 1_000, +2.,),)]""")
    assert calls_of(reply) == [("now", {"a": "it's", "b": "x'y", "c": "\\d\ufffd", "d": [0.5, 1000, 2.0]})]


def test_invalid_bytes_become_replacement_characters(parse):
    reply = parse("hermes", "a", bytes=list(b'\x85<tool_call>{"name": "f", "arguments": {"x": "\xf0\x9f"}}\xf0\x9f'))
    assert (reply["content"], calls_of(reply)) == ("a\ufffd\ufffd", [("f", {"x": "\ufffd"})])


def test_ids_are_those_that_the_template_takes_back(parse):
    assert parse("kimi_k2", REPLIES["kimi_k2"])["ids"] == ["functions.weather:0", "functions.now:1"]
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", found) for found in parse("mistral", REPLIES["mistral"])["ids"])
    first, second = parse("mistral", "[TOOL_CALLS]now[CALL_ID]abcdefgh1[ARGS]{}" * 2)["ids"]
    assert first == "abcdefgh1" != second


def kimi(*ids):
    calls = "".join(f"<|tool_call_begin|>{each}<|tool_call_argument_begin|>{{}}<|tool_call_end|>" for each in ids)
    return f"<|tool_calls_section_begin|>{calls}<|tool_calls_section_end|>"


@pytest.mark.parametrize(
    ("written", "name", "index"),
    [
        ("functions_read_file_1", "read_file", 1),
        ("functionsreadfile12", "read_file", 12),
        ("functions-read_file-3", "read_file", 3),
        ("read_file_4", "read_file", 4),
        ("functions_sha_256", "sha", 256),
        ("functions_sha256_5", "sha256", 5),
        ("functionssha2566", "sha256", 6),
    ],
)
def test_a_kimi_call_whose_id_was_rewritten_is_a_call(probe, written, name, index):
    tools = [tool(each, {}) for each in ("read_file", "sha", "sha256")]
    reply = probe("parse", tool_parser="kimi_k2", tools=tools, text=kimi("functions.sha:0", written, "functions.sha"))
    assert (calls_of(reply), reply["content"]) == ([("sha", {}), (name, {}), ("sha", {})], "")
    assert reply["ids"][1] == f"functions.{name}:{index}"


@pytest.mark.parametrize("written", ["call_a81", "functions_other_1", "functionsab1"])
def test_a_kimi_id_that_spells_no_tool_or_two_is_not_guessed_at(probe, written):
    reply = probe("parse", tool_parser="kimi_k2", tools=[tool("a_b", {}), tool("a-b", {})], text=kimi(written))
    assert (reply["calls"], reply["content"]) == ([], kimi(written))


def test_hunyuans_lead_is_dropped(parse):
    assert parse("hunyuan_a13b", "助手：你好，助手：")["content"] == "你好，助手："


@pytest.mark.parametrize("dialect", REPLIES)
def test_a_long_string_streams_as_it_comes(probe, dialect):
    text = REPLIES[dialect].split("Tromsø")[0] + "a long text"
    reply = probe("so_far", tool_parser=dialect, text=text, tools=TOOLS)
    assert reply["calls"] == [{"name": "weather", "arguments": '{"city": "a long text'}]


SLOW = {
    "long string": ("hermes", '<tool_call>{"name": "f", "arguments": {"a": "', "x\\n"),
    "long value": ("qwen3_coder", "<tool_call><function=f><parameter=a>", "\n</parameter> x"),
    "long number": ("pythonic", "[now(a=", "1"),
    "many calls": ("mistral", "", "[TOOL_CALLS]f[ARGS]{}"),
    "many parameters": ("glm47", "<tool_call>f", "<arg_key>k</arg_key><arg_value>1</arg_value>"),
    "false starts": ("hermes", "", '<tool_call>{"a": "'),
    "endless name": ("glm47", "", "<tool_call>" + "n" * 300),
    "spaces": ("hermes", "<tool_call>", " "),
    "drafts": ("hermes", "<think>", "<tool_call>{ </thin"),
}


@pytest.mark.alone
@pytest.mark.parametrize("name", SLOW)
def test_time_is_linear_in_the_reply(probe, name):
    dialect, start, piece = SLOW[name]

    def seconds(size):
        text = start + piece * (size // len(piece))
        return probe("time", tool_parser=dialect, reasoning_parser="qwen3", text=text, tools=TOOLS)

    # Sixteen times the text; quadratic time would be 256 times.
    assert seconds(400_000) < 64 * seconds(25_000)
