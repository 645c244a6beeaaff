#include "text/chat/built_in/mistral.h"

#include <fmt/format.h>

#include "base/json.h"

// The format of replies is recognised by the markers in a template's source, so each version gets only its own pieces.
namespace quire {
namespace {

// Each version defines the macros opening, system, user, thought, calls and result.
constexpr std::string_view kConversation = R"(
{%- macro words(content) %}
  {%- if content is string or not content %}{{ content or '' }}{% else %}
    {#- A lone image after the text goes before it. #}
    {%- set leads = content[-1].type == 'image' and content | selectattr('type', 'eq', 'image') | list | length == 1 %}
    {%- for part in (content[-1:] + content[:-1] if leads else content) if part.text or part.type == 'image' %}
      {{- part_gap if part.text and not loop.first and loop.previtem.text else '' }}{{ part.text or '[IMG]' }}
    {%- endfor %}
  {%- endif %}
{%- endmacro %}

{%- set chat = namespace(turns=messages, first=-1, last=-1, instructions=[], text='', calls=[], gap='', trims=true) %}
{%- if version < 7 and messages | map(attribute='role') | reject('eq', 'system') | first | default('') != 'user' %}
  {%- set chat.turns = [{'role': 'user', 'content': ''}] + messages %}
{%- endif %}
{%- for message in chat.turns %}
  {%- if message.role == 'user' and (loop.last or loop.nextitem.role != 'user') %}
    {%- set chat.last = loop.index0 %}
    {%- set chat.first = loop.index0 if chat.first < 0 else chat.first %}
  {%- elif message.role == 'system' and version < 7 and message.content %}
    {%- set chat.instructions = chat.instructions + [words(message.content)] %}
  {%- endif %}
{%- endfor %}
{%- if tools and chat.last < 0 %}{{ raise_exception('tools need a message from the user') }}{% endif %}

{{- bos_token }}
{%- for message in chat.turns %}
  {%- set text = words(message.result_parts or message.content) %}
  {%- set is_kept = version != 2 or loop.index0 > chat.last %}
  {%- if message.role == 'system' %}
    {{- system(text) }}
  {%- elif message.role == 'tool' %}
    {{- result(message, text) if is_kept else '' }}
  {%- elif message.role in ('user', 'assistant') %}
    {#- Neighbours of one role make one turn. #}
    {%- set reasoning = thought(message) %}
    {%- if reasoning %}
      {%- set chat.text = chat.text ~ reasoning %}{% set chat.gap = '' %}{% set chat.trims = false %}
    {%- endif %}
    {%- if text %}{% set chat.text = chat.text ~ chat.gap ~ text %}{% set chat.gap = '\n\n' %}{% endif %}
    {%- set chat.calls = chat.calls + (message.tool_calls or []) %}
    {%- if loop.last or loop.nextitem.role != message.role %}
      {%- if message.role == 'user' %}
        {{- opening() if loop.index0 == (chat.first if version >= 13 else chat.last) else '' }}
        {%- set instructs = loop.index0 == (chat.first if version == 1 else chat.last) %}
        {%- set instructions = chat.instructions | join('\n\n') if instructs else '' %}
        {{- user(instructions ~ '\n\n' ~ chat.text if instructions else chat.text) }}
      {%- else %}
        {%- if version == 1 %}
          {{- ' ' ~ chat.text }}
        {%- else %}
          {{- chat.text.rstrip(' ') if chat.trims and not (loop.last and continue_final_message) else chat.text }}
        {%- endif %}
        {%- if not chat.calls or (chat.text and version < 7) %}{{ eos_token }}{% endif %}
        {%- if chat.calls and is_kept %}{{ calls(chat.calls) ~ eos_token }}{% endif %}
      {%- endif %}
      {%- set chat.text = '' %}{% set chat.calls = [] %}{% set chat.gap = '' %}{% set chat.trims = true %}
    {%- endif %}
  {%- endif %}
{%- endfor %})";

constexpr std::string_view kTools = R"(
  {%- if tools %}[AVAILABLE_TOOLS][
    {%- for tool in tools %}
      {{- {'type': 'function', 'function': {'name': tool.function.name, 'description': tool.function.description or '',
                                            'parameters': tool.function.parameters or {} } } | tojson }}
      {{- '' if loop.last else ', ' }}
    {%- endfor %}][/AVAILABLE_TOOLS]
  {%- endif %})";

constexpr std::string_view kSettings = R"(
  {%- set effort = reasoning_effort or default_effort %}
  {%- if effort not in efforts %}
    {{- raise_exception('reasoning_effort must be one of ' ~ efforts | join(', ') ~ ' for this model') }}
  {%- endif %}[MODEL_SETTINGS]{{ {'reasoning_effort': effort} | tojson }}[/MODEL_SETTINGS])";

constexpr std::string_view kCheckedId = R"(
  {%- if not id or id | length != 9 %}
    {{- raise_exception('Tool call IDs should be alphanumeric strings with length 9!') }}
  {%- endif %}{{ id }})";

constexpr std::string_view kCallsAsList = R"([TOOL_CALLS][
  {%- for call in list %}
    {%- set fields = {'name': call.function.name, 'arguments': call.function.arguments} %}
    {{- (dict(fields, id=checked(call.id)) if version > 2 else fields) | tojson }}{{ '' if loop.last else ', ' }}
  {%- endfor %}])";

std::string calls_of(int version) {
  if (version == 1) return "";
  if (version < 11) return std::string(kCallsAsList);
  return fmt::format("{}{}{}", "{% for call in list %}[TOOL_CALLS]{{ call.function.name }}",
                     version == 11 ? "[CALL_ID]{{ checked(call.id) }}" : "",
                     "[ARGS]{{ call.function.arguments | tojson }}{% endfor %}");
}

std::string result_of(int version) {
  if (version == 1) return "";
  const std::string_view body =
      version == 2 ? "{{ [{'name': message.name or none, 'content': (text or '{}') | json_or_text}] | tojson }}"
      : version == 3
          ? "{{ {'content': (text or '{}') | json_or_text, 'call_id': checked(message.tool_call_id)} | tojson }}"
      : version < 13 ? "{{ checked(message.tool_call_id) }}[TOOL_CONTENT]{{ text }}"
                     : "{{ text }}";
  return fmt::format("[TOOL_RESULTS]{}[/TOOL_RESULTS]", body);
}

}  // namespace

std::string mistral_template(const MistralFormat& format) {
  const int version = format.version;
  std::string source;
  const auto set = [&](std::string_view name, const Json& value) {
    source += fmt::format("{{%- set {} = {} %}}\n", name, dump_json(value));
  };
  const auto define = [&](std::string_view signature, std::string_view body) {
    source += fmt::format("{{%- macro {} -%}}{}{{%- endmacro %}}\n", signature, body);
  };
  set("version", version);
  set("part_gap", version >= 15 ? "" : "\n\n");
  std::string opening(version > 1 ? kTools : "");
  if (!format.efforts.empty()) {
    set("efforts", format.efforts);
    set("default_effort", format.default_effort);
    opening += kSettings;
  }
  define("opening()", opening);
  define("system(text)", version >= 7 ? "[SYSTEM_PROMPT]{{ text }}[/SYSTEM_PROMPT]" : "");
  define("user(text)", version > 1 ? "[INST]{{ text }}[/INST]" : "[INST] {{ text }} [/INST]");
  define("thought(message)",
         format.has_thinking ? "{% if message.reasoning %}[THINK]{{ message.reasoning }}[/THINK]{% endif %}" : "");
  define("checked(id)", kCheckedId);
  define("calls(list)", calls_of(version));
  define("result(message, text)", result_of(version));
  return source.append(kConversation);
}

}  // namespace quire
