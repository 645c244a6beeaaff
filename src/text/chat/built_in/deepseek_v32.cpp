#include "text/chat/built_in/deepseek_v32.h"

#include "text/chat/built_in/dsml.h"

namespace quire {
namespace {

// The model was trained on these words, so they are the maker's to the letter.
constexpr std::string_view kFunctionsPreface =
    "## Tools\n\n"
    "You have access to a set of tools you can use to answer the user's question.\n"
    "You can invoke functions by writing a \"<｜DSML｜function_calls>\" block like the following as part of your reply "
    "to the user:\n"
    "<｜DSML｜function_calls>\n"
    "<｜DSML｜invoke name=\"$FUNCTION_NAME\">\n"
    "<｜DSML｜parameter name=\"$PARAMETER_NAME\" string=\"true|false\">$PARAMETER_VALUE</｜DSML｜parameter>\n"
    "...\n"
    "</｜DSML｜invoke>\n"
    "<｜DSML｜invoke name=\"$FUNCTION_NAME2\">\n"
    "...\n"
    "</｜DSML｜invoke>\n"
    "</｜DSML｜function_calls>\n\n"
    "String and scalar parameters should be specified as is without any escaping or quotes, while lists and objects "
    "should use JSON format. The \"string\" attribute should be set to \"true\" for string type parameters and "
    "\"false\" for other types (numbers, booleans, arrays, objects).\n\n"
    "If the thinking_mode is enabled, then after function results you should strongly consider outputting a thinking "
    "block. Here is an example:\n\n"
    "<｜DSML｜function_calls>\n...\n</｜DSML｜function_calls>\n\n"
    "<function_results>\n...\n</function_results>\n\n"
    "<think>...thinking about results</think>\n\n"
    "Here are the functions available in JSONSchema format:\n"
    "<functions>\n";

// Results stay within the assistant's turn, and reasoning before the user's last message is dropped.
constexpr std::string_view kTurnsOfV32 = R"(
{%- macro function_list() %}
  {{- '\n\n' + functions_preface }}{% for tool in tools %}{{ tool.function | tojson }}{{ '\n' }}{% endfor %}
  {{- '</functions>\n' }}
{%- endmacro %}

{%- set thinks = thinking | default(false) or enable_thinking | default(false) %}
{%- set chat = namespace(last_user=-1) %}
{%- for message in messages %}
  {%- if message.role == 'user' %}{% set chat.last_user = loop.index0 %}{% endif %}
{%- endfor %}

{{- '<｜begin▁of▁sentence｜>' }}
{%- if tools and messages[0].role != 'system' %}{{ function_list() }}{% endif %}
{%- for message in messages %}
  {%- set follows_result = not loop.first and loop.previtem.role == 'tool' %}
  {%- if message.role == 'system' %}
    {{- message.content or '' }}{{ function_list() if tools and loop.first else '' }}
  {%- elif message.role == 'user' %}
    {{- '<｜User｜>' + (message.content or '') }}
  {%- elif message.role == 'tool' %}
    {{- '' if follows_result else '\n\n<function_results>' }}{{ '\n<result>' + (message.content or '') + '</result>' }}
    {{- '\n</function_results>' if loop.last or loop.nextitem.role != 'tool' else '' }}
  {%- elif message.role == 'assistant' %}
    {{- '\n\n' if follows_result else '<｜Assistant｜>' }}
    {%- if thinks and loop.index0 > chat.last_user %}{{ '<think>' + (message.reasoning_content or '') }}{% endif %}
    {{- '</think>' + (message.content or '') }}
    {{- call_block(message.tool_calls, 'function_calls') + '<｜end▁of▁sentence｜>' }}
  {%- else %}
    {{- raise_exception('DeepSeek-V3.2 has no role ' + message.role) }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '\n\n' if messages[-1].role == 'tool' else '<｜Assistant｜>' }}{{ '<think>' if thinks else '</think>' }}
{%- endif %})";

}  // namespace

std::string deepseek_v32_template() { return dsml_template({{"functions_preface", kFunctionsPreface}}, kTurnsOfV32); }

}  // namespace quire
