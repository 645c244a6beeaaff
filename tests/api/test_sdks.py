"""The official openai and anthropic clients against a running server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import anthropic
import openai
import pydantic
import pytest
from support.scripted_model import say

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Gives the weather."}


class Place(pydantic.BaseModel):
    country: Literal["France", "Peru"]
    is_capital: bool


class Answer(pydantic.BaseModel):
    city: Literal["Paris", "Lima"]
    place: Place | None


@pytest.fixture(scope="module")
def client(chat_server):
    with chat_server.openai() as client:
        yield client


@pytest.fixture(scope="module")
def model(client):
    return client.models.list().data[0].id


def test_sixteen_callers_at_once_each_stream_a_sensible_reply(client, model):
    capitals = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
    countries = list(capitals) * 4
    together = threading.Barrier(len(countries))

    def request(country):
        messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
        return {"model": model, "messages": messages, "temperature": 0, "max_completion_tokens": 16}

    def stream(country):
        together.wait()
        with client.chat.completions.create(**request(country), stream=True) as chunks:
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with ThreadPoolExecutor(len(countries)) as pool:
        streamed = list(pool.map(stream, countries))
    alone = {country: client.chat.completions.create(**request(country)).choices[0].message for country in capitals}
    for country, text in zip(countries, streamed, strict=True):
        assert capitals[country] in text and text == alone[country].content


def test_three_apis_give_one_text_whole_and_streamed(chat_server, client, model):
    system = "Answer in a few words."
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}, *QUESTION]
    sampling = {"model": model, "extra_body": {"seed": 3, "temperature": 0.7}}

    chat = {"messages": [{"role": "system", "content": system}, *turns], "max_completion_tokens": 20, **sampling}
    whole = client.chat.completions.create(**chat)
    texts = [whole.choices[0].message.content]
    with client.chat.completions.stream(**chat) as stream:
        texts.append("".join(event.delta for event in stream if event.type == "content.delta"))

    responses = {"instructions": system, "input": turns, "max_output_tokens": 20, **sampling}
    response = client.responses.create(**responses)
    texts.append(response.output_text)
    with client.responses.stream(**responses) as stream:
        texts.append("".join(event.delta for event in stream if event.type == "response.output_text.delta"))

    messages = {"system": system, "messages": turns, "max_tokens": 20, **sampling}
    with chat_server.anthropic() as claude:
        message = claude.messages.create(**messages)
        texts.append(message.content[0].text)
        with claude.messages.stream(**messages) as stream:
            texts.append("".join(stream.text_stream))
        counted = claude.messages.count_tokens(model=model, system=system, messages=turns).input_tokens

    assert "Paris" in texts[0] and texts == [texts[0]] * 6
    assert counted == whole.usage.prompt_tokens == response.usage.input_tokens
    assert counted == message.usage.input_tokens + message.usage.cache_read_input_tokens
    for reply in [whole, response, message]:
        assert (reply.seed, reply.system_fingerprint) == (3, whole.system_fingerprint)


def test_parse_returns_the_model_class(client, model):
    chat = client.chat.completions.parse(model=model, messages=QUESTION, response_format=Answer, temperature=0)
    assert chat.choices[0].message.parsed.city == "Paris"
    response = client.responses.parse(model=model, input=QUESTION, text_format=Answer, temperature=0)
    assert response.output_parsed == chat.choices[0].message.parsed


def test_a_named_tool_is_called_by_a_model_that_knows_no_tools(client, model):
    choice = {"type": "function", "function": {"name": "Answer"}}
    tools = [openai.pydantic_function_tool(Place), openai.pydantic_function_tool(Answer)]
    reply = client.chat.completions.parse(
        model=model, messages=QUESTION, tools=tools, tool_choice=choice, parallel_tool_calls=False, temperature=0
    )
    [call] = reply.choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, Answer)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(client, model):
    reply = client.completions.create(model=model, prompt="1, 2, 3,", max_tokens=2, temperature=0, logprobs=1)
    assert reply.choices[0].text == "".join(reply.choices[0].logprobs.tokens) == " 4"


def test_errors_become_the_clients_own_exceptions(scripted_server):
    with pytest.raises(openai.NotFoundError) as missing:
        scripted_server.openai().chat.completions.create(model="other", messages=QUESTION)
    assert missing.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError) as bad:
        scripted_server.openai().chat.completions.create(model="scripted", messages=QUESTION, top_p=7)
    assert bad.value.param == "top_p"
    with pytest.raises(anthropic.BadRequestError) as empty:
        scripted_server.anthropic().messages.create(model="scripted", messages=[], max_tokens=1)
    assert empty.value.body["type"] == "error" and empty.value.body["error"]["type"] == "invalid_request_error"


def chat_loop(server, streamed):
    def ask(script):
        request = {"model": "scripted", "messages": history, "extra_body": say(script)}
        request["tools"] = [{"type": "function", "function": WEATHER | {"parameters": CITY}}]
        if not streamed:
            return server.openai().chat.completions.create(**request)
        with server.openai().chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            return stream.get_final_completion()

    history = list(QUESTION)
    [choice] = ask("two calls").choices
    assert choice.finish_reason == "tool_calls"
    calls = choice.message.tool_calls
    history += [choice.message, *({"role": "tool", "tool_call_id": call.id, "content": "Sun"} for call in calls)]
    last = ask("thought")
    seen = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
    return seen, last.choices[0].message.reasoning, last.choices[0].message.content, last.usage.prompt_tokens


def responses_loop(server, streamed):
    def ask(script):
        request = {"model": "scripted", "input": history, "extra_body": say(script)}
        request["tools"] = [{"type": "function", **WEATHER, "parameters": CITY}, {"type": "web_search"}]
        if not streamed:
            return server.openai().responses.create(**request)
        with server.openai().responses.stream(**request) as stream:
            return stream.get_final_response()

    history = list(QUESTION)
    output = ask("two calls").output
    assert [item.type for item in output] == ["reasoning", "message", "function_call", "function_call"]
    history += [*output, *({"type": "function_call_output", "call_id": c.call_id, "output": "Sun"} for c in output[2:])]
    last = ask("thought")
    seen = [(call.name, json.loads(call.arguments)) for call in output[2:]]
    return seen, last.output[0].content[0].text, last.output_text, last.usage.input_tokens


def messages_loop(server, streamed):
    def ask(script):
        request = {"model": "scripted", "messages": history, "max_tokens": 100, "extra_body": say(script)}
        request["tools"] = [WEATHER | {"input_schema": CITY}]
        if not streamed:
            return server.anthropic().messages.create(**request)
        with server.anthropic().messages.stream(**request) as stream:
            return stream.get_final_message()

    history = list(QUESTION)
    first = ask("two calls")
    assert [block.type for block in first.content] == ["thinking", "text", "tool_use", "tool_use"]
    assert first.stop_reason == "tool_use" and first.content[0].signature
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sun"} for call in first.content[2:]]
    history += [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    last = ask("thought")
    read = last.usage.input_tokens + last.usage.cache_read_input_tokens
    return [(call.name, call.input) for call in first.content[2:]], last.content[0].thinking, last.content[1].text, read


def test_a_tool_loop_is_the_same_in_each_api_whole_and_streamed(scripted_server):
    loops = [chat_loop, responses_loop, messages_loop]
    outcomes = [loop(scripted_server, streamed) for loop in loops for streamed in [False, True]]
    calls, reasoning, answer, _ = outcomes[0]
    assert calls == [("weather", {"city": "Rome"}), ("now", {})]
    assert (reasoning.strip(), answer) == ("Let me see.", "It is 4.")
    assert outcomes == [outcomes[0]] * 6
