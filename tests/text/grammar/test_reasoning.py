"""Grammars that start where reasoning ends."""

import pytest

OPTIONAL = {"start": "<think>", "end": "</think>"}
OPENED = {"start": "", "end": "</think>"}


def spelt(grammars, *pieces):
    """Ids that write each piece apart, so that a marker need not be its own token."""
    return [token for piece in pieces for token in grammars.tokenizer.encode(piece).ids]


@pytest.mark.parametrize(
    ("rule", "text", "accepted"),
    [
        (OPTIONAL, "{}", True),
        (OPTIONAL, "<think>any [text</think>\n\n{}", True),
        (OPTIONAL, "<think></think>{}", True),
        (OPTIONAL, "text", False),
        (OPTIONAL, "<think>{}", False),
        (OPTIONAL, "<think></think>", False),
        (OPTIONAL, "<think></think>text", False),
        (OPTIONAL, "<think></think>\n\n\n{}", False),
        (OPENED, "text</think>\n{}", True),
        (OPENED, "{}", False),
        ({"start": "[A]", "end": "[/A]"}, "[A] so [/[/A]{}", True),
        ({"start": "[A]", "end": "[/A]"}, "[{}", False),
        ({**OPTIONAL, "budget": 2}, "<think>zq</think>{}", True),
        ({**OPTIONAL, "budget": 2}, "<think>zqz</think>{}", False),
        ({**OPENED, "budget": 0}, "</think>{}", True),
    ],
)
def test_the_answer_follows_the_reasoning(grammars, rule, text, accepted):
    grammars.compile("json_object", reasoning=rule)
    assert grammars.accepts(text) == accepted


def test_no_token_runs_past_the_marker_into_the_answer(grammars):
    grammars.compile("json_object", reasoning=OPENED)
    assert "ink>{" in grammars.allowed_after("a ")
    assert {"ink>{", "ink>\n"} & grammars.allowed_after("a </th") == {"ink>\n"}
    assert grammars("accepts", ids=spelt(grammars, "a </th", "ink>\n", "{}"))
    assert not grammars("accepts", ids=spelt(grammars, "a </th", "ink>\n", "text"))


def test_a_budget_with_no_grammar(grammars):
    grammars("compile", stop_tokens=[grammars.stop], reasoning={"start": "<think>", "end": "[/A]", "budget": 1})
    assert grammars.accepts("An answer at once.")
    assert grammars.allowed_after("\n<think>z") == {"["}
    assert grammars.allowed_after("<think>z[/") == {"A"}
    assert grammars.accepts("<think>z[/A]Any answer.")
