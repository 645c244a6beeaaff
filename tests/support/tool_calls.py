"""Tools, and replies that call them in every dialect, for tests."""

import json


def tool(name, properties, required=(), **more):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    parameters |= {"additionalProperties": False, **more}
    return {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}}


def calls_of(reply):
    """A parsed reply's calls, as (name, arguments)."""
    return [(call["name"], json.loads(call["arguments"])) for call in reply["calls"]]


TOOLS = [tool("weather", {"city": {"type": "string"}, "days": {"type": "integer"}}, ["city"]), tool("now", {})]
CALLS = [("weather", {"city": "Tromsø", "days": 3}), ("now", {})]

_ARGUMENTS = '{"city": "Tromsø", "days": 3}'
_WEATHER = f'{{"name": "weather", "arguments": {_ARGUMENTS}}}'
_NOW = '{"name": "now", "arguments": {}}'
_LIST = f"[{_WEATHER}, {_NOW}]"
_PYTHON = '[weather(city="Tromsø", days=3), now()]'
_HERMES = f"<tool_call>\n{_WEATHER}\n</tool_call>\n<tool_call>\n{_NOW}\n</tool_call>"
_LLAMA = f"{_WEATHER}; {_NOW}".replace("arguments", "parameters")
_QWEN = (
    "<tool_call>\n<function=weather>\n<parameter=city>\nTromsø\n</parameter>\n<parameter=days>\n3\n</parameter>\n"
    "</function>\n</tool_call>\n<tool_call>\n<function=now>\n</function>\n</tool_call>"
)
_GLM_PAIRS = (
    "<arg_key>city</arg_key>\n<arg_value>Tromsø</arg_value>\n<arg_key>days</arg_key>\n<arg_value>3</arg_value>\n"
)
_GLM = f"<tool_call>weather\n{_GLM_PAIRS}</tool_call>\n<tool_call>now\n</tool_call>"
_HUNYUAN = (
    f"<tool_calls>\n<tool_call>weather<tool_sep>\n{_GLM_PAIRS}</tool_call>\n"
    "<tool_call>now<tool_sep>\n</tool_call>\n</tool_calls>"
)
_COMMAND = (
    f'<|START_ACTION|>[\n    {{"tool_call_id": "0", "tool_name": "weather", "parameters": {_ARGUMENTS}}},\n'
    '    {"tool_call_id": "1", "tool_name": "now", "parameters": {}}\n]<|END_ACTION|>'
)
_DSML = (
    '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="weather">\n'
    '<｜DSML｜parameter name="city" string="true">Tromsø</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="days" string="false">3</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
    '<｜DSML｜invoke name="now">\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>'
)

# CALLS as each model writes them, by the name that --tool-call-parser takes.
REPLIES = {
    "apertus": f'<|tools_prefix|>[{{"weather": {_ARGUMENTS}}}, {{"now": {{}}}}]<|tools_suffix|>',
    "cohere_command3": _COMMAND,
    "cohere_command4": _COMMAND,
    "cohere_command_r": f'Action: ```json\n[\n    {{"tool_name": "weather", "parameters": {_ARGUMENTS}}},\n'
    '    {"tool_name": "now", "parameters": {}}\n]\n```',
    "deepseek_v3": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n```json\n{_ARGUMENTS}\n"
    "```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>now\n```json\n{}\n```<｜tool▁call▁end｜>"
    "<｜tool▁calls▁end｜>",
    "deepseek_v31": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>{_ARGUMENTS}<｜tool▁call▁end｜>"
    "<｜tool▁call▁begin｜>now<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "deepseek_v32": _DSML.replace("tool_calls", "function_calls"),
    "deepseek_v4": _DSML,
    "ernie45": _HERMES,
    "functionary_v31": f"<function=weather>{_ARGUMENTS}</function><function=now>{{}}</function>",
    "functiongemma": "<start_function_call>call:weather{city:<escape>Tromsø<escape>,days:3}<end_function_call>"
    "<start_function_call>call:now{}<end_function_call>",
    "gemma4": '<|tool_call>call:weather{city:<|"|>Tromsø<|"|>,days:3}<tool_call|><|tool_call>call:now{}<tool_call|>',
    "generic": _HERMES,
    "gigachat3": f"<|function_call|>{_WEATHER}",
    "glm45": _GLM,
    "glm47": _GLM.replace("\n", ""),
    "granite": f"<|tool_call|>{_LIST}",
    "granite-20b-fc": f"<function_call> {_WEATHER} <function_call> {_NOW}",
    "granite4": _HERMES,
    "hermes": _HERMES,
    "hunyuan_a13b": f"<tool_calls>{_LIST}</tool_calls>",
    "hy_v3": _HUNYUAN,
    "hy_v3_opensource": _HUNYUAN.replace(">", ":opensource>"),
    "inkling": 'weather<|content_invoke_tool_json|>{"name":"weather","args":{"city":"Tromsø","days":3}}<|end_message|>'
    '<|message_model|>now<|content_invoke_tool_json|>{"name":"now","args":{}}<|end_message|>',
    "internlm": f'<|action_start|><|plugin|>\n{{"name": "weather", "parameters": {_ARGUMENTS}}}<|action_end|>',
    "jamba": f"<tool_calls>{_LIST}</tool_calls>",
    "kimi_k2": "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>"
    f"{_ARGUMENTS}<|tool_call_end|><|tool_call_begin|>functions.now:1<|tool_call_argument_begin|>{{}}<|tool_call_end|>"
    "<|tool_calls_section_end|>",
    "kimi_k3": '<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="weather" index="1"<|sep|>'
    '<|open|>argument key="city" type="string"<|sep|>Tromsø<|close|>argument<|sep|>'
    '<|open|>argument key="days" type="number"<|sep|>3<|close|>argument<|sep|><|close|>call<|sep|>'
    '<|open|>call tool="now" index="2"<|sep|><|close|>call<|sep|><|close|>tools<|sep|>',
    "lfm2": f"<|tool_call_start|>{_PYTHON}<|tool_call_end|>",
    "ling3": _GLM.replace("\n", ""),
    "llama3_json": _LLAMA,
    "llama4_json": _LLAMA,
    "llama4_pythonic": f"<|python_start|>{_PYTHON}<|python_end|>",
    "longcat": _HERMES.replace("tool_call", "longcat_tool_call"),
    "mimo": "<tool_call>\n<function=weather>\n<parameter=city>Tromsø</parameter>\n<parameter=days>3</parameter>\n"
    "</function>\n</tool_call><tool_call>\n<function=now>\n</function>\n</tool_call>",
    "minicpm5": '<function name="weather"><param name="city">Tromsø</param><param name="days">3</param></function>\n'
    '<function name="now"></function>',
    "minimax_m2": '<minimax:tool_call>\n<invoke name="weather">\n<parameter name="city">Tromsø</parameter>\n'
    '<parameter name="days">3</parameter>\n</invoke>\n<invoke name="now">\n</invoke>\n</minimax:tool_call>',
    "minimax_m3": '<tool_call>\n<invoke name="weather"><city>Tromsø</city><days>3</days></invoke>\n'
    '<invoke name="now"></invoke>\n</tool_call>'.replace("<", "]<]minimax[>[<"),
    "mistral": f"[TOOL_CALLS]weather[ARGS]{_ARGUMENTS}[TOOL_CALLS]now[ARGS]{{}}",
    "nemotron_json": f"<TOOLCALL>{_LIST}</TOOLCALL>",
    "olmo3": '<function_calls>weather(city="Tromsø", days=3)\nnow()</function_calls>',
    "openai": f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{_ARGUMENTS}",
    "phi4_mini_json": f"functools{_LIST}",
    "poolside_v1": _GLM,
    "pythonic": _PYTHON,
    "qwen3_coder": _QWEN,
    "qwen3_json": _HERMES,
    "qwen3_xml": _QWEN,
    "seed_oss": "<seed:tool_call>\n<function=weather>\n<parameter=city>Tromsø</parameter>\n"
    "<parameter=days>3</parameter>\n</function>\n</seed:tool_call>\n"
    "<seed:tool_call>\n<function=now>\n</function>\n</seed:tool_call>",
    "solar_open": f"<|tool_calls|><|tool_call:begin|>a1<|tool_call:name|>weather<|tool_call:args|>{_ARGUMENTS}"
    "<|tool_call:end|><|tool_call:begin|>a2<|tool_call:name|>now<|tool_call:args|>{}<|tool_call:end|>",
    "step3": '<｜tool_calls_begin｜><｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="weather">'
    '<steptml:parameter name="city">Tromsø</steptml:parameter><steptml:parameter name="days">3</steptml:parameter>'
    '</steptml:invoke><｜tool_call_end｜><｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="now">'
    "</steptml:invoke><｜tool_call_end｜><｜tool_calls_end｜>",
    "step3p5": _QWEN,
    "xlam": _LIST,
}
ONE_CALL_A_REPLY = {"gigachat3", "internlm", "openai"}


def expected_calls(dialect):
    return CALLS[:1] if dialect in ONE_CALL_A_REPLY else CALLS
