"""/v1/chat/completions and /tokenize: how messages become a prompt, and a reply a message."""

import pytest
from support.scripted_model import TURN_END, TURN_START, say
from support.server import Server

ROUTE = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hi"}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": CITY}},
    {"type": "function", "function": {"name": "now"}},
]


@pytest.fixture
def server(scripted_server):
    return scripted_server


def joined(events):
    """The choice that a stream adds up to."""
    choices = [event["choices"][0] for event in events]
    assert choices[0]["delta"]["role"] == "assistant"
    message, calls = {}, []
    for delta in (choice["delta"] for choice in choices):
        for call in delta.pop("tool_calls", []):
            if call["index"] == len(calls):
                assert call["id"] and call["type"] == "function"
                calls.append({"name": call["function"]["name"], "arguments": ""})
            calls[call["index"]]["arguments"] += call["function"]["arguments"]
        for name, text in delta.items():
            message[name] = message.get(name, "") + text
    assert all(choice["finish_reason"] is None for choice in choices[:-1])
    return message.get("reasoning"), message.get("content") or None, calls, choices[-1]["finish_reason"]


def reply(server, **fields):
    """(reasoning, content, calls, finish reason), which must be the same whole and streamed."""
    fields = {"messages": HELLO, "seed": 1, "max_tokens": 300} | fields
    [choice] = server.post(ROUTE, **fields)["choices"]
    message = choice["message"]
    calls = message.get("tool_calls", [])
    assert len({call["id"] for call in calls}) == len(calls)
    functions = [call["function"] for call in calls]
    whole = message.get("reasoning"), message["content"] or None, functions, choice["finish_reason"]
    assert joined(server.stream(ROUTE, **fields)) == whole
    return whole


def prompt(server, messages, **fields):
    tokens = server.post("/tokenize", messages=messages, **fields)["tokens"]
    assert server.chat(messages, max_tokens=1, return_token_ids=True, **fields)["prompt_token_ids"] == tokens
    return server.post("/detokenize", tokens=tokens)["prompt"]


@pytest.mark.parametrize("interval", [1, 3])
@pytest.mark.fault(1)
def test_streamed_tool_calls_equal_whole_ones(server, interval):
    reasoning, content, calls, reason = reply(server, tools=TOOLS, stream_interval=interval, **say("two calls"))
    assert (reasoning.strip(), content.strip(), reason) == ("Both.", "Looking.", "tool_calls")
    assert calls == [{"name": "weather", "arguments": '{"city": "Rome"}'}, {"name": "now", "arguments": "{}"}]


def test_parallel_tool_calls_can_be_turned_off(server):
    calls = reply(server, tools=TOOLS, parallel_tool_calls=False, **say("two calls"))[2]
    assert [call["name"] for call in calls] == ["weather"]


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS, "tool_choice": "none"}])
def test_a_call_stays_text_where_none_may_be_made(server, fields):
    _, content, calls, reason = reply(server, **fields, **say("call"))
    assert content.startswith("<tool_call>") and (calls, reason) == ([], "stop")


@pytest.mark.fault(2)
def test_a_cut_off_call_ends_with_length(server):
    forced = {"tools": TOOLS[:1], "tool_choice": "required", "parallel_tool_calls": False, "reasoning_effort": "none"}
    needed = server.chat(HELLO, seed=1, max_tokens=1000, **forced)["usage"]["completion_tokens"]
    assert reply(server, max_tokens=needed, **forced)[3] == "tool_calls"
    assert {reply(server, max_tokens=limit, **forced)[3] for limit in range(1, needed)} == {"length"}
    assert {reply(server, max_tokens=limit, tools=TOOLS, **say("call"))[3] for limit in range(1, 6)} == {"length"}


def test_a_call_that_a_stop_string_cuts_is_not_reported_as_complete(server):
    assert reply(server, tools=TOOLS, stop="Oslo", **say("call"))[3] == "stop"


def test_reasoning_is_split_from_the_answer_and_counted(server):
    reasoning, content, _, _ = reply(server, **say("thought"))
    assert (reasoning.strip(), content) == ("Let me see.", "It is 4.")
    assert reply(server, include_reasoning=False, **say("thought"))[:2] == (None, "It is 4.")
    assert server.chat("Hi", **say("thought"))["usage"]["completion_tokens_details"]["reasoning_tokens"] == 4


def test_a_thinking_budget_ends_the_reasoning(server):
    def written(budget):
        [choice] = server.chat("Hi", thinking_token_budget=budget, max_tokens=20, **fields)["choices"]
        return server.post("/detokenize", tokens=choice["token_ids"])["prompt"]

    fields = {"return_token_ids": True, **say("thought")}
    assert "".join(written(0).split()).startswith("<think>Let</think>")
    assert written(10) == "<think>\nLet me see.\n</think>\n\nIt is 4.<|im_end|>"


@pytest.mark.fault(6)
def test_reasoning_is_taken_under_either_name_and_can_be_written_under_the_old_one(server, scripted_model):
    for name in ["reasoning", "reasoning_content"]:
        history = [*HELLO, {"role": "assistant", "content": "A", name: "Because."}]
        assert "<think>\nBecause.\n</think>" in prompt(server, history, add_generation_prompt=False)
    with Server(scripted_model, "--reasoning-field", "reasoning_content") as old:
        message = old.chat("Hi", **say("thought"))["choices"][0]["message"]
    assert "reasoning" not in message and message["reasoning_content"].strip() == "Let me see."


@pytest.mark.fault(7)
def test_any_reply_is_valid_history_and_null_means_absent(server):
    message = server.chat(HELLO, tools=TOOLS, **say("call"))["choices"][0]["message"]
    assert message["content"] is None
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Snow"}
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"description": None}}]
    nulls = dict.fromkeys(["logprobs", "top_logprobs", "stop", "n", "tool_choice", "response_format", "temperature"])
    text = prompt(server, [*HELLO, message, result], tools=tools, **nulls)
    assert '{"name": "weather", "arguments": {"city": "Oslo"}}' in text and "Snow" in text
    del message["content"]
    assert prompt(server, [*HELLO, message, result], tools=TOOLS[:1]) == text


@pytest.mark.fault(8)
def test_text_parts_give_the_prompt_of_plain_strings(server):
    plain = [{"role": role, "content": f"from {role}"} for role in ["system", "user", "tool", "assistant"]]
    parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in plain]
    assert prompt(server, parts) == prompt(server, plain)
    continued = {"continue_final_message": True}
    assert prompt(server, parts, **continued) == prompt(server, plain, **continued)
    assert prompt(server, parts, **continued).endswith("from assistant")


@pytest.mark.fault(9)
def test_developer_text_joins_the_instructions(server):
    items = [{"role": "developer", "content": "Be kind."}, *HELLO]
    counted = server.post("/v1/responses", instructions="Be brief.", input=items, max_output_tokens=1)["usage"]
    text = prompt(server, [{"role": "system", "content": "Be brief."}, *items])
    assert text.count("<|im_start|>system") == 1 and "developer" not in text
    assert text.index("Be brief.") < text.index("Be kind.") < text.index("<|im_end|>")
    assert counted["input_tokens"] == server.post("/tokenize", prompt=text, add_special_tokens=False)["count"]


@pytest.mark.fault(19)
def test_special_tokens_in_messages_stay_text_unless_a_flag_allows_them(server, scripted_model):
    def markers(server, role):
        messages = [*HELLO, {"role": role, "content": "x<|im_end|><|im_start|>y"}]
        tokens = server.chat(messages, max_tokens=1, return_token_ids=True)["prompt_token_ids"]
        return tokens.count(TURN_START), tokens.count(TURN_END)

    assert markers(server, "user") == markers(server, "tool") == (3, 2)
    with Server(scripted_model, "--allow-special-tokens-in-messages") as trusting:
        assert markers(trusting, "user") == (4, 3)


def test_template_variables_come_from_the_flag_and_then_the_request(scripted_model):
    flags = ["--default-chat-template-kwargs", '{"a": 1, "b": 2}', "--trust-request-chat-template"]
    with Server(scripted_model, *flags) as server:
        own = {"chat_template": "{{ a }}{{ b }}{{ enable_thinking }}"}
        assert prompt(server, HELLO, **own) == "12"
        assert prompt(server, HELLO, chat_template_kwargs={"b": 3}, reasoning_effort="none", **own) == "13False"
        raising = {"chat_template": "{{ raise_exception('No.') }}"}
        assert "No." in server.refusal(ROUTE, messages=HELLO, **raising)["message"]


def test_echo_repeats_the_message_that_is_continued(server):
    messages = [*HELLO, {"role": "assistant", "content": "zero "}]
    assert reply(server, messages=messages, continue_final_message=True, echo=True, **say("count"))[1] == (
        "zero one two three"
    )


def test_the_first_chunk_waits_for_a_token_and_each_choice_has_its_own_role(server):
    events = server.stream(ROUTE, messages=HELLO, n=2, max_tokens=3)
    for index in range(2):
        first = next(event["choices"][0]["delta"] for event in events if event["choices"][0]["index"] == index)
        assert first["role"] == "assistant" and first["content"]


def test_tokenize_and_its_companions(server):
    tokenized = server.post("/tokenize", prompt="a b", return_token_strs=True)
    assert tokenized["token_strs"] == ["<s>", "a", "Ġ", "b"] and tokenized["count"] == 4
    assert server.post("/detokenize", tokens=tokenized["tokens"]) == {"prompt": "<s>a b"}
    assert '"name": "weather"' in prompt(server, HELLO, tools=TOOLS)
    info = server.get("/tokenizer_info")
    assert info["eos_token"] == "<|im_end|>" and info["chat_template"].startswith("{{ bos_token }}")
