"""Agent frameworks finish a tool loop under real chat templates."""

import contextlib
import json
import sys

import pytest
from support.clients import PROGRAMS, STYLES, run_client, serve_turns
from support.paths import CHAT_MODEL
from support.server import Server

pytestmark = pytest.mark.corpus
ANSWER = "Take a coat."


@pytest.mark.parametrize(
    ("framework", "ways", "last_turn"),
    [
        ("openai_agents", 3, ANSWER),
        ("pydantic_ai", 2, ("final_result", {"text": ANSWER})),
        ("langchain", 4, ANSWER),
        ("litellm", 6, ANSWER),
    ],
)
def test_a_framework_finishes_a_tool_loop(tmp_path, framework, ways, last_turn):
    turns = {"What is the weather like?": ("weather", {"city": "Oslo"}), "It is sleeting.": last_turn}
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(serve_turns(tmp_path / name, name, turns)).url + "/v1" for name in STYLES]
        printed = run_client([sys.executable, "-S", PROGRAMS / "weather_loops.py", framework, *urls], tmp_path)
    assert json.loads(printed.splitlines()[-1]) == [{"calls": ["Oslo"], "answer": ANSWER}] * ways * len(STYLES)


def test_langchain_answers_from_documents_with_three_models_on_one_port(tmp_path):
    models = [CHAT_MODEL, "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]
    with Server(None, *models, "--kv-cache-memory-bytes", "256M") as server:
        printed = run_client([sys.executable, PROGRAMS / "retrieval.py", server.url, *models], tmp_path)
    found, answer = json.loads(printed.splitlines()[-1])
    assert "lighthouse" in found and "1874" in answer
