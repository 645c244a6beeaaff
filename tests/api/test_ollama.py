"""Ollama's routes, through its official client."""

import json

import numpy as np
import ollama
import pytest
from support.pictures import encoded, picture
from support.scripted_model import say
from support.server import TIMEOUT, Server

HI = [{"role": "user", "content": "Hi"}]
SEEDED = {"seed": 5, "num_predict": 12, "temperature": 0.9, "top_k": 7, "repeat_penalty": 1.3, "repeat_last_n": 4}
AS_OPENAI = {**{name: value for name, value in SEEDED.items() if name != "num_predict"}, "max_tokens": 12}


def weather(city: str) -> str:
    """Gives the weather.

    Args:
        city: Where
    """
    return city


def now() -> str:
    """Gives the time."""
    return "noon"


def client_of(server):
    return ollama.Client(server.url, timeout=TIMEOUT, trust_env=False)


@pytest.fixture(scope="module")
def client(scripted_server):
    return client_of(scripted_server)


def test_a_chat_is_openais_whole_or_streamed(client, scripted_server):
    expected = scripted_server.chat(HI, **AS_OPENAI, logprobs=True, top_logprobs=2)
    [choice] = expected["choices"]
    whole = client.chat("scripted:latest", HI, options=SEEDED, logprobs=True, top_logprobs=2)
    assert (whole.message.content, whole.done, whole.done_reason) == (choice["message"]["content"], True, "length")
    assert (whole.prompt_eval_count, whole.eval_count) == (expected["usage"]["prompt_tokens"], 12)
    assert whole.total_duration > whole.eval_duration > 0 and whole.prompt_eval_duration > 0
    assert [each.logprob for each in whole.logprobs] == [each["logprob"] for each in choice["logprobs"]["content"]]

    *pieces, last = client.chat("scripted", HI, options=SEEDED, stream=True)
    assert "".join(piece.message.content for piece in pieces) == whole.message.content
    assert not any(piece.done for piece in pieces) and (last.done, last.eval_count) == (True, 12)


def test_it_streams_lines_unless_told_not_to_and_names_what_it_ignores(scripted_server):
    body = {"messages": HI, "options": {"num_predict": 2, "num_ctx": 4096}, "keep_alive": "5m"}
    response = scripted_server.request("POST", "/api/chat", json=body)
    assert response.headers["content-type"] == "application/x-ndjson"
    assert json.loads(response.text.splitlines()[-1])["done"] and response.text.endswith("}\n")
    assert set(response.headers["x-quire-ignored-fields"].split(", ")) == {"keep_alive", "options.num_ctx"}


@pytest.mark.parametrize("stream", [False, True])
def test_calls_come_as_objects_beside_the_thinking(client, stream):
    reply = client.chat("scripted", HI, tools=[weather, now], options=say("two calls"), stream=stream)
    messages = [piece.message for piece in (reply if stream else [reply])]
    calls = [(call.function.name, call.function.arguments) for each in messages for call in each.tool_calls or []]
    assert calls == [("weather", {"city": "Rome"}), ("now", {})]
    assert "".join(each.thinking or "" for each in messages).strip() == "Both."
    assert "".join(each.content for each in messages).strip() == "Looking."


def test_a_call_that_is_cut_off_is_no_call(client):
    reply = client.chat("scripted", HI, tools=[weather], options=say("call") | {"num_predict": 3})
    assert reply.done_reason == "length" and not reply.message.tool_calls


def test_results_are_matched_to_their_calls_by_name(client, scripted_server):
    asked = client.chat("scripted", HI, tools=[weather, now], options=say("two calls")).message
    results = [{"role": "tool", "tool_name": name, "content": text} for name, text in [("now", "N"), ("weather", "W")]]
    ours = client.chat("scripted", [*HI, asked, *results], options=SEEDED, logprobs=True)

    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in [("weather", {"city": "Rome"}), ("now", {})]
    ]
    history = [*HI, {"role": "assistant", "reasoning": asked.thinking, "content": asked.content, "tool_calls": calls}]
    history += [
        {"role": "tool", "tool_call_id": name, "content": text} for name, text in [("weather", "W"), ("now", "N")]
    ]
    expected = scripted_server.chat(history, **AS_OPENAI, logprobs=True)["choices"][0]["logprobs"]["content"]
    assert [each.logprob for each in ours.logprobs] == [each["logprob"] for each in expected]


def test_a_format_holds(client):
    schema = {
        "type": "object",
        "properties": {"a": {"enum": ["x", "y"]}},
        "required": ["a"],
        "additionalProperties": False,
    }
    assert json.loads(client.chat("scripted", HI, format=schema, think=False).message.content)["a"] in "xy"


def test_generate_uses_the_template_unless_raw(client, scripted_server):
    chat = scripted_server.chat([{"role": "system", "content": "Be brief."}, *HI], **AS_OPENAI)["choices"][0]
    assert client.generate("scripted", "Hi", system="Be brief.", options=SEEDED).response == chat["message"]["content"]
    text = scripted_server.complete("Hi", **AS_OPENAI)["choices"][0]["text"]
    pieces = client.generate("scripted", "Hi", raw=True, options=SEEDED, stream=True)
    assert "".join(piece.response for piece in pieces) == text
    assert client.generate("scripted").done_reason == client.chat("scripted").done_reason == "load"
    with pytest.raises(ollama.ResponseError, match="cannot unload"):
        client.generate("scripted", keep_alive=0)


def test_an_image_is_seen(seeing_server):
    image, options = encoded(picture(64, 48), "PNG"), {"temperature": 0, "num_predict": 3}
    message = {"role": "user", "content": "Hi", "images": [image]}
    counts = [
        client_of(seeing_server).chat("seer", [each], options=options).prompt_eval_count for each in [*HI, message]
    ]
    assert counts[1] > counts[0] and "vision" in client_of(seeing_server).show("seer").capabilities


def test_errors_have_ollamas_shape(client):
    for model, fields, status, cause in [
        ("llama3", {}, 404, "`llama3` does not exist"),
        ("scripted", {"options": {"top_p": 2}}, 400, "options.top_p"),
        ("scripted", {"options": {"mirostat": 2}}, 400, "no such sampler"),
        ("scripted", {"context": [1, 2]}, 400, "/api/chat"),
    ]:
        with pytest.raises(ollama.ResponseError) as caught:
            client.generate(model, "Hi", **fields)
        assert caught.value.status_code == status and cause in caught.value.error


def test_models_are_listed_and_shown(client, scripted_server):
    assert [model.model for model in client.list().models] == ["scripted", "alias"]
    assert client.ps().models[0].context_length == 8192 and client.ps().models[0].size_vram == 0
    shown = client.show("alias")
    assert shown.capabilities == ["completion", "tools", "thinking"] and "<|im_start|>" in shown.template
    assert shown.modelinfo[shown.modelinfo["general.architecture"] + ".context_length"] == 8192
    assert scripted_server.get("/api/version") == scripted_server.get("/version")


def test_vectors_have_length_one_and_a_long_text_is_cut_only_if_asked(scripted_model):
    with Server(scripted_model, "--threads", 1, "--convert", "embed", "--max-model-len", 32, "-a", "e") as server:
        client = client_of(server)
        vectors = client.embed("e", ["a cat", "a car"]).embeddings
        assert vectors == [
            each["embedding"] for each in server.post("/v1/embeddings", input=["a cat", "a car"])["data"]
        ]
        assert np.allclose(np.linalg.norm(vectors, axis=1), 1) and client.show("e").capabilities == ["embedding"]
        assert client.embed("e", "x" * 100, truncate=True).prompt_eval_count == 32
        for truncate in [None, False]:
            with pytest.raises(ollama.ResponseError, match="32"):
                client.embed("e", "x" * 100, truncate=truncate)
