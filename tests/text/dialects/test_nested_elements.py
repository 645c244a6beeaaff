"""MiniMax-M3 writes objects and lists as nested elements, whose types only the tool's schema gives."""

import json

import jsonschema
import pytest
from support.grammars import Grammars, write_small_tokenizer
from support.probe import ProbeError
from support.tool_calls import calls_of, tool

MARKER = "]<]minimax[>["
TEXT = {"type": "string", "maxLength": 4}
NUMBER = {"type": "integer", "minimum": 0, "maximum": 9}
NODE = {
    "type": "object",
    "properties": {"zip": TEXT, "below": {"type": "array", "items": {"$ref": "#/$defs/Node"}, "maxItems": 1}},
    "additionalProperties": False,
}
PROPERTIES = {
    "tree": {"$ref": "#/$defs/Node"},
    "grid": {"type": "array", "items": {"type": "array", "items": NUMBER, "maxItems": 2}, "maxItems": 2},
    "order": {"type": "object", "properties": {"item": TEXT}, "required": ["item"], "additionalProperties": False},
    "counts": {"type": "object", "additionalProperties": NUMBER, "propertyNames": TEXT, "maxProperties": 2},
    "either": {"anyOf": [TEXT | {"minLength": 2}, NUMBER, {"type": "array", "items": NUMBER, "maxItems": 1}]},
}
TOOLS = [tool("f", PROPERTIES, **{"$defs": {"Node": NODE}})]


def elements(value):
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else (("item", each) for each in value)
        return "".join(f"{MARKER}<{key}>{elements(inner)}{MARKER}</{key}>" for key, inner in parts)
    return value if isinstance(value, str) else json.dumps(value)


def call(content):
    return f'{MARKER}<tool_call>\n{MARKER}<invoke name="f">{content}{MARKER}</invoke>\n{MARKER}</tool_call>'


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    with Grammars(write_small_tokenizer(tmp_path_factory.mktemp("tokenizer"))) as running:
        yield running


@pytest.fixture
def force(probe, grammars):
    def compile_for(tools):
        grammars.compile("structural_tag", probe("grammar", tool_parser="minimax_m3", tools=tools))
        return grammars

    return compile_for


@pytest.mark.parametrize(
    "arguments",
    [
        {"tree": {"zip": "0150", "below": [{"zip": "42", "below": []}]}},
        {"tree": {}, "grid": [[1, 2], []]},
        {"order": {"item": "]<a>"}, "counts": {"item": 1, "b c": 2}},
        {"either": 7},
        {"either": [7]},
        {"either": "07"},
    ],
)
def test_a_value_is_read_by_its_schema_and_can_be_forced(probe, force, arguments):
    text = call(elements(arguments))
    assert calls_of(probe("parse", tool_parser="minimax_m3", tools=TOOLS, text=text)) == [("f", arguments)]
    assert force(TOOLS).accepts(text)


def test_a_value_without_a_schema_is_read_by_its_form(probe):
    arguments = {"more": {"list": [1.5, True, "x y"], "empty": "", "json": '{"a": 1}'}}
    reply = probe("parse", tool_parser="minimax_m3", tools=TOOLS, text=call(elements(arguments)))
    assert calls_of(reply) == [("f", arguments)]


@pytest.mark.parametrize("content", [f"{MARKER}<tree>stray{elements({'zip': '1'})}", f"{MARKER}<a>" * 2000])
def test_a_broken_element_is_not_reported_as_whole(probe, content):
    assert probe("parse", tool_parser="minimax_m3", tools=TOOLS, text=call(content), every_cut=False)["unfinished"]


def test_what_the_grammar_allows_parses_back_to_valid_calls(probe, force):
    for text in force(TOOLS).sample(40, max_tokens=3000):
        reply = probe("parse", tool_parser="minimax_m3", tools=TOOLS, text=text, every_cut=False)
        assert reply["calls"] and not reply["unfinished"], text
        for _, arguments in calls_of(reply):
            jsonschema.validate(arguments, TOOLS[0]["function"]["parameters"])


def test_what_would_be_read_as_another_type_cannot_be_written(force):
    assert not force(TOOLS).accepts(call(elements({"either": "42"})))
    assert not force(TOOLS).accepts(call(elements({"either": []})))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [({"type": "array", "uniqueItems": True}, "uniqueItems"), ({"properties": {"/a": {}}}, "write the name '/a'")],
)
def test_what_cannot_be_forced_is_refused_by_name(force, schema, cause):
    with pytest.raises(ProbeError, match=cause):
        force([tool("f", {"a": schema})])
