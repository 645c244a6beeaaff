#include "text/chat/built_in/deepseek_v4.h"

#include "text/chat/built_in/dsml.h"

namespace quire {
namespace {

// The model was trained on these words, so they are the maker's to the letter.
constexpr std::string_view kToolsPreface = R"(## Tools

You have access to a set of tools to help answer the user's question. You can invoke tools by writing a )"
                                           R"("<｜DSML｜tool_calls>" block like the following:

<｜DSML｜tool_calls>
<｜DSML｜invoke name="$TOOL_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$TOOL_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜tool_calls>

String parameters should be specified as is and set `string="true"`. For all other types (numbers, booleans, )"
                                           R"(arrays, objects), pass the value in JSON format and set `string="false"`.

If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning inside )"
                                           R"(<think>...</think> BEFORE any tool calls or final response.

Otherwise, output directly after </think> with tool calls or final response.

### Available Tool Schemas

)";
constexpr std::string_view kToolsClosing =
    "\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n";
constexpr std::string_view kHighEffort =
    "Reasoning Effort: Absolute maximum with no shortcuts permitted.\n"
    "You MUST be very thorough in your thinking and comprehensively decompose the problem to resolve the root cause, "
    "rigorously stress-testing your logic against all potential paths, edge cases, and adversarial scenarios.\n"
    "Explicitly write out your entire deliberation process, documenting every intermediate step, considered "
    "alternative, and rejected hypothesis to ensure absolutely no assumption is left unchecked.\n\n";
constexpr std::string_view kGreatestEffort =
    "Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\n"
    "You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: exhaustively decompose the "
    "problem into its most fundamental components, trace every causal chain to its root, and resolve the underlying "
    "cause rather than any surface symptom.\n"
    "Do not stop reasoning until you have independently verified the solution from multiple angles and are certain "
    "that no assumption remains unchecked and no error remains undiscovered.\n\n";

// Results and the user's words share one turn. Reasoning before the last such turn is dropped, unless there are tools.
constexpr std::string_view kDeepseekTurns = R"(
{%- macro words(content) %}
  {{- content or '' if content is string or not content else content | map(attribute='text') | join('\n\n') }}
{%- endmacro %}
{%- macro tool_list() %}
  {{- '\n\n' + tools_preface }}{% for tool in tools %}{{ tool.function | tojson }}{{ '\n' }}{% endfor %}
  {{- tools_closing }}
{%- endmacro %}

{%- set effort = reasoning_effort | default('') %}
{%- set is_asked = thinking is defined or enable_thinking is defined %}
{%- set thinks = effort != 'none' and (not is_asked or thinking | default(false) or enable_thinking | default(false)) %}
{%- set keeps_reasoning = tools or not drop_thinking | default(true) %}
{%- set chat = namespace(last_user=-1) %}
{%- for message in messages %}
  {%- if message.role in ('user', 'tool') %}{% set chat.last_user = loop.index0 %}{% endif %}
{%- endfor %}

{{- '<｜begin▁of▁sentence｜>' }}
{%- if thinks and effort == 'max' %}{{ greatest_effort }}{% elif thinks and effort == 'high' %}{{ high_effort }}
{%- endif %}
{%- if tools and messages[0].role != 'system' %}{{ tool_list() }}{% endif %}
{%- for message in messages %}
  {%- if message.role == 'system' %}
    {{- words(message.content) }}{{ tool_list() if tools and loop.first else '' }}
  {%- elif message.role in ('user', 'tool') %}
    {{- '\n\n' if not loop.first and loop.previtem.role in ('user', 'tool') else '<｜User｜>' }}
    {%- if message.role == 'tool' %}{{ '<tool_result>' + words(message.result_parts or message.content) + '</tool_result>' }}
    {%- else %}{{ words(message.content) }}{% endif %}
  {%- elif message.role == 'latest_reminder' %}
    {{- '<｜latest_reminder｜>' + words(message.content) }}
  {%- elif message.role == 'assistant' %}
    {{- '<｜Assistant｜>' }}
    {%- if thinks and (keeps_reasoning or loop.index0 > chat.last_user) %}
      {{- '<think>' + (message.reasoning_content or '') }}
    {%- endif %}
    {{- '</think>' + words(message.content) }}
    {{- call_block(message.tool_calls, 'tool_calls') + '<｜end▁of▁sentence｜>' }}
  {%- else %}
    {{- raise_exception('DeepSeek-V4 has no role ' + message.role) }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<｜Assistant｜>' + ('<think>' if thinks else '</think>') }}{% endif %})";

}  // namespace

std::string deepseek_v4_template() {
  return dsml_template({{"tools_preface", kToolsPreface},
                        {"tools_closing", kToolsClosing},
                        {"high_effort", kHighEffort},
                        {"greatest_effort", kGreatestEffort}},
                       kDeepseekTurns);
}

}  // namespace quire
