#include "text/chat/built_in/kimi_k3.h"

namespace quire {

// Results come in the order of their calls; see fitting/result_pairing.h.
std::string kimi_k3_template() {
  return R"jinja(
{%- macro quoted(value) %}"{{ value | string | replace('&', '&amp;') | replace('"', '&quot;') }}"{% endmacro %}
{%- macro turn(role, attributes, body) -%}
  <|open|>message role="{{ role }}"{{ attributes }}<|sep|>{{ body }}<|close|>message<|sep|><|end_of_msg|>
{%- endmacro %}
{%- macro words(content) %}
  {%- if content is string %}{{ content }}{% else %}{% for part in content or [] %}{{ part.text }}{% endfor %}{% endif %}
{%- endmacro %}
{%- macro argument(key, value) -%}
  <|open|>argument key={{ quoted(key) }} type="
  {%- if value is string %}string"<|sep|>{{ value }}{% else %}
    {{- 'boolean' if value is boolean else 'null' if value is none else 'number' if value is number
        else 'object' if value is mapping else 'array' }}"<|sep|>{{ value | tojson }}
  {%- endif -%}
  <|close|>argument<|sep|>
{%- endmacro %}

{%- set thinks = thinking if thinking is defined else enable_thinking if enable_thinking is defined
                 else reasoning_effort != 'none' %}
{%- macro reply(message) %}
  {%- if thinks %}
    {%- set thought = message.reasoning_content or message.reasoning or '' -%}
    <|open|>think<|sep|>{{ thought if thought | trim else '' }}<|close|>think<|sep|>
  {%- endif -%}
  <|open|>response<|sep|>{{ words(message.content) }}<|close|>response<|sep|>
  {%- for call in message.tool_calls or [] %}
    {{- '<|open|>tools<|sep|>' if loop.first else '' -}}
    <|open|>call tool={{ quoted(call.function.name) }} index="{{ loop.index }}"<|sep|>
    {%- for key, value in call.function.arguments.items() %}{{ argument(key, value) }}{% endfor -%}
    <|close|>call<|sep|>
    {{- '<|close|>tools<|sep|>' if loop.last else '' }}
  {%- endfor %}
{%- endmacro %}

{%- if tools %}
  {{- turn('system', ' type="tool-declare"', '# Tools\nHere are the available tools, described in JSONSchema.\n\n```json\n'
           ~ tools | tojson(separators=(',', ':'), sort_keys=true) ~ '\n```') }}
{%- endif %}
{%- if thinks %}
  {%- set effort = thinking_effort or reasoning_effort or 'max' %}
  {%- if effort not in ['low', 'high', 'max'] %}
    {{- raise_exception('the effort of thinking must be low, high or max') }}
  {%- endif %}
  {{- turn('system', ' type="thinking-effort"', '`thinking_effort` guides on how much to think in your thinking channel '
           ~ '(not including the response channel), supported values include `low`, `medium`, `high`, and `max`.\n'
           ~ 'Now the system is invoked with `thinking_effort=' ~ effort ~ '`.') }}
{%- endif %}

{%- set open = namespace(calls=[], answered=0) %}
{%- for message in messages %}
  {%- set speaker = ' name=' ~ quoted(message.name) if message.name else '' %}
  {%- if message.role == 'assistant' %}
    {%- set open.calls = message.tool_calls or [] %}
    {%- set open.answered = 0 %}
    {{- turn('assistant', speaker, reply(message)) }}
  {%- elif message.role == 'tool' and open.answered < open.calls | length %}
    {%- set tool = open.calls[open.answered].function.name %}
    {%- set open.answered = open.answered + 1 %}
    {{- turn('tool', ' tool=' ~ quoted(tool) ~ ' index="' ~ open.answered ~ '"', words(message.content)) }}
  {%- elif message.role in ['system', 'user'] %}
    {{- turn(message.role, speaker, words(message.content)) }}
  {%- else %}
    {{- raise_exception('a message must be of the system, the user or the assistant, or answer a call') }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt -%}
  <|open|>message role="assistant"<|sep|><|open|>{{ 'think' if thinks else 'response' }}<|sep|>
{%- endif %})jinja";
}

}  // namespace quire
