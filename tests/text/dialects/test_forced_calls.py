"""Whatever a call's grammar lets a model write must parse back to a valid call."""

import itertools
import json

import jsonschema
import pytest
from support.grammars import Grammars, write_small_tokenizer
from support.probe import ProbeError
from support.templates import render
from support.tool_calls import ONE_CALL_A_REPLY, REPLIES, TOOLS, calls_of, tool

PLACE = {
    "type": "object",
    "properties": {"lat": {"type": "number", "minimum": -90, "maximum": 90}, "open": {"type": "boolean"}},
    "required": ["open"],
    "additionalProperties": False,
}
SHORT = {"type": "string", "maxLength": 6}
HARD_TOOLS = [
    tool(
        "book.table-2",
        {
            "note": {"anyOf": [SHORT, {"type": "null"}], "default": None},
            "zip": {"type": "string", "pattern": "^[0-9]{5}$"},
            "unit": {"enum": ["true", "1", "a b"]},
            "where": {"$ref": "#/$defs/Place"},
            "either": {"anyOf": [SHORT, {"type": "integer", "minimum": 5, "maximum": 99}]},
            "tags": {"type": "array", "items": SHORT, "maxItems": 2},
        },
        ["zip", "where"],
        **{"$defs": {"Place": PLACE}},
    ),
    tool(
        "search",
        {"q": SHORT | {"minLength": 2}, "page size": {"const": 7}, "day": {"type": "string", "format": "date"}},
    ),
    {"type": "function", "function": {"name": "now"}},
]
SCHEMAS = {each["function"]["name"]: each["function"].get("parameters", {"maxProperties": 0}) for each in HARD_TOOLS}
# One name for each record.
DIALECTS = sorted(
    set(REPLIES)
    - {"cohere_command4", "ernie45", "granite4", "llama4_json", "poolside_v1", "qwen3_json", "qwen3_xml", "step3p5"}
    - {"ling3"}
)


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    with Grammars(write_small_tokenizer(tmp_path_factory.mktemp("tokenizer"))) as running:
        yield running


@pytest.fixture
def force(probe, grammars):
    def compile_for(dialect, tools, **fields):
        grammars.compile("structural_tag", probe("grammar", tool_parser=dialect, tools=tools, **fields))
        return grammars

    return compile_for


def test_every_record_is_forced_here(probe):
    assert sorted(names[0] for names in probe("registry")[0]) == DIALECTS


@pytest.mark.parametrize("dialect", DIALECTS)
def test_what_the_grammar_allows_parses_back_to_valid_calls(probe, force, dialect):
    names = set()
    for text in force(dialect, HARD_TOOLS).sample(10, max_tokens=2000):
        reply = probe("parse", tool_parser=dialect, tools=HARD_TOOLS, text=text, every_cut=False)
        assert reply["calls"] and not reply["unfinished"] and not reply["content"], text
        for name, arguments in calls_of(reply):
            jsonschema.validate(arguments, SCHEMAS[name], format_checker=jsonschema.FormatChecker())
            names.add(name)
    assert len(names) > 1


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_grammar_allows_what_the_model_writes(force, dialect):
    text = REPLIES[dialect]
    grammar = force(dialect, TOOLS)
    assert grammar.accepts(text)
    for wrong in ["", f"Sure. {text}", text.replace("weather", "whether"), text.replace("3", "x")]:
        assert not grammar.accepts(wrong)
    assert force(dialect, TOOLS, parallel=False).accepts(text) == (dialect in ONE_CALL_A_REPLY)


@pytest.mark.parametrize("dialect", ["hermes", "qwen3_coder", "pythonic", "gemma4", "openai"])
def test_a_named_function_is_called_once(probe, force, dialect):
    replies = force(dialect, HARD_TOOLS, name="search").sample(10)
    assert replies
    for text in replies:
        reply = probe("parse", tool_parser=dialect, tools=HARD_TOOLS, text=text, every_cut=False)
        assert [name for name, _ in calls_of(reply)] == ["search"]


@pytest.mark.parametrize(
    ("dialect", "tools", "name", "cause"),
    [
        ("hermes", TOOLS, "absent", "'absent', which is not in `tools`"),
        ("hermes", [], "", "has no function"),
        ("none", TOOLS, "", "no format for tool calls"),
        ("hermes", [tool("f", {}, type="array")], "", "schema of an object"),
        ("hermes", [tool("f", {"a": {"type": "string", "pattern": "("}}, ["a"])], "", "pattern"),
        ("qwen3_coder", [tool("f", {"a": {"format": "regex"}})], "", "tool 'f', `format` at #/properties/a"),
        ("qwen3_coder", [tool("f", {"a>b": {}})], "", "cannot write the name 'a>b'"),
        ("pythonic", [tool("two words", {})], "", "cannot write the name 'two words'"),
    ],
)
def test_what_cannot_be_forced_is_refused_by_name(force, dialect, tools, name, cause):
    with pytest.raises(ProbeError, match=cause):
        force(dialect, tools, name=name)


def parse(probe, dialect, tools, text):
    return probe("parse", tool_parser=dialect, tools=tools, text=text, every_cut=False)


QWEN = "<tool_call>\n<function=f>\n{}</function>\n</tool_call>"


def qwen(**values):
    return QWEN.format("".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items()))


@pytest.mark.parametrize(
    ("dialect", "text", "arguments"),
    [
        (
            "hermes",
            '<tool_call>\n{"name": "f", "arguments": {"note": "a \\"b\\"\\nc"}}\n</tool_call>',
            {"note": 'a "b"\nc'},
        ),
        ("qwen3_coder", qwen(note='a "b"\nc', share="1.5e-8"), {"note": 'a "b"\nc', "share": 1.5e-8}),
        ("qwen3_coder", qwen(share=1, note="x"), {"share": 1, "note": "x"}),
        ("qwen3_coder", qwen(either="3 apples", tags='["a", "b"]'), {"either": "3 apples", "tags": ["a", "b"]}),
        ("qwen3_coder", qwen(either=3, more="[a] b"), {"either": 3, "more": "[a] b"}),
        ("qwen3_coder", qwen(either='"3"'), {"either": "3"}),
        ("pythonic", '[f(tags=["a"], more=None, "a:b"=True)]', {"tags": ["a"], "more": None, "a:b": True}),
        (
            "gemma4",
            '<|tool_call>call:f{more:{New York:1},tags:[<|"|>a<|"|>,<|"|>b<|"|>]}<tool_call|>',
            {"more": {"New York": 1}, "tags": ["a", "b"]},
        ),
    ],
)
def test_valid_arguments_are_written_as_they_are(probe, force, dialect, text, arguments):
    properties = {
        "note": {"type": "string", "maxLength": 100},
        "share": {"type": "number", "minimum": 0, "maximum": 1},
        "either": {"type": ["string", "integer"]},
        "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
    }
    tools = [tool("f", properties, additionalProperties=True, anyOf=[{"minProperties": 1}])]
    grammar = force(dialect, tools)
    assert grammar.accepts(text)
    assert calls_of(parse(probe, dialect, tools, text)) == [("f", arguments)]
    repeated = text.replace('"b"]', '"a"]').replace(">b<", ">a<")
    assert grammar.accepts(repeated) == (repeated == text)


@pytest.mark.parametrize("dialect", ["qwen3_coder", "glm45", "minimax_m2", "deepseek_v32", "seed_oss"])
def test_tagged_arguments_come_in_any_order(force, dialect):
    tools = [tool("f", {key: {"type": "integer"} for key in "abc"}, ["a", "b"], additionalProperties=True)]
    grammar = force(dialect, tools)

    orders = [keys for size in range(4) for keys in itertools.permutations("abcz", size)]
    calls = [{"function": {"name": "f", "arguments": dict.fromkeys(keys, 1)}} for keys in orders]
    messages = [
        message
        for call in calls
        for message in [{"role": "user", "content": "|"}, {"role": "assistant", "tool_calls": [call]}]
    ]
    source = "{{ messages | map(attribute='content') | list | tojson }}"
    texts = json.loads(render(flag=source, messages=messages, tool_parser=dialect)["text"])[1::2]
    for keys, text in zip(orders, texts, strict=True):
        assert grammar.accepts(text) == ({"a", "b"} <= set(keys)), text


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_undeclared_parameter_is_passed_wherever_the_schema_allows(force, dialect):
    text = REPLIES[dialect].replace("days", "nights")
    assert not force(dialect, TOOLS).accepts(text)
    listed = {"properties": {"city": {}}}
    for parameters in [{"type": "object"}, listed, listed | {"additionalProperties": {"type": "integer"}}]:
        weather = {"type": "function", "function": {"name": "weather", "parameters": parameters}}
        assert force(dialect, [weather, TOOLS[1]]).accepts(text)


def strict(tools, *names):
    return [each | {"function": each["function"] | {"strict": each["function"]["name"] in names}} for each in tools]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_strict_tool_is_held_to_its_schema_in_free_text(probe, grammars, dialect):
    text, wrong = REPLIES[dialect], REPLIES[dialect].replace("days", "daze")
    assert probe("strict_grammar", tool_parser=dialect, tools=TOOLS) is None
    grammars.compile("structural_tag", probe("strict_grammar", tool_parser=dialect, tools=strict(TOOLS, "weather")))
    for allowed in [text, "", 'No call, [but](a) <tag> and {"name": "Ann"}.', '{"name": "Ann"}', "a <|other|> b"]:
        assert grammars.accepts(allowed), allowed
    # However it is laid out, what the parser takes for a call must be valid.
    layouts = [wrong, f"Sure. {wrong}", f" \n{wrong}", wrong.replace("\n", ""), wrong.replace(">", "> "), text + wrong]
    layouts += [wrong.replace('"', "'"), wrong.replace("functions.", ""), wrong.replace("<tool_call>\n", "", 1)]
    for layout in layouts:
        if any(
            "daze" in str(call) and "weather" in str(call) for call in parse(probe, dialect, TOOLS, layout)["calls"]
        ):
            assert not grammars.accepts(layout), layout
    assert not grammars.accepts(wrong)

    grammars.compile("structural_tag", probe("strict_grammar", tool_parser=dialect, tools=strict(TOOLS, "now")))
    assert grammars.accepts(wrong), "a tool that is not strict takes any arguments"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_reply_is_a_call_or_of_the_format(probe, grammars, dialect):
    tools, answer = strict(TOOLS, "weather"), json.dumps({"type": "array", "items": {"$ref": "#"}})
    grammars.compile("structural_tag", probe("call_or_answer", tool_parser=dialect, tools=tools, answer=answer))
    text = REPLIES[dialect]
    assert grammars.accepts(text) and grammars.accepts("[[], []]")
    assert not any(map(grammars.accepts, ["", "Hello", "[1]", text.replace("days", "daze"), text + "[]"]))


def many_tools(count):
    described = {"type": "string", "description": "What it is for, at some length. " * 5}
    fields = {"text": described | {"maxLength": 200}, "url": {"type": "string", "format": "uri"}}
    return [
        tool(f"tool_{i * 7919:x}", fields | {f"n{i}": {"type": "integer", "maximum": i}, "place": PLACE}, ["text"])
        for i in range(count)
    ]


@pytest.mark.parametrize("dialect", ["hermes", "qwen3_coder", "mistral", "pythonic"])
def test_a_grammar_grows_linearly_with_its_tools(probe, grammars, dialect):
    sizes = {}
    for count in [125, 1000]:
        tools = many_tools(count)
        sizes[count] = grammars.compile("structural_tag", probe("grammar", tool_parser=dialect, tools=tools))["bytes"]
        [reply, *_] = grammars.sample(3, max_tokens=5000)
        assert calls_of(parse(probe, dialect, tools, reply))
    assert sizes[1000] < min(8.5 * sizes[125], 25 << 20)
