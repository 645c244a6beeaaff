"""Whatever a forced call's grammar lets a model write must parse back to a valid call."""

import jsonschema
import pytest
from support.grammars import Grammars, write_small_tokenizer
from support.probe import ProbeError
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
        ("qwen3_coder", [tool("f", {}, anyOf=[{"required": ["a"]}])], "", "`anyOf` is not enforced"),
        ("qwen3_coder", [tool("f", {"a>b": {}})], "", "cannot write the name 'a>b'"),
        ("pythonic", [tool("two words", {})], "", "cannot write the name 'two words'"),
    ],
)
def test_what_cannot_be_forced_is_refused_by_name(force, dialect, tools, name, cause):
    with pytest.raises(ProbeError, match=cause):
        force(dialect, tools, name=name)
