#include "text/chat/built_in/dsml.h"

#include <fmt/core.h>

#include "base/json.h"

namespace quire {
namespace {

constexpr std::string_view kCallBlock = R"(
{%- macro call_block(calls, tag) %}
  {%- for call in calls or [] %}
    {{- '\n\n<｜DSML｜' + tag + '>\n' if loop.first else '' }}
    {{- '<｜DSML｜invoke name="' + call.function.name + '">\n' }}
    {%- for key, value in call.function.arguments.items() %}
      {{- '' if loop.first else '\n' }}
      {{- '<｜DSML｜parameter name="' + key + '" string="' + ('true' if value is string else 'false') + '">' }}
      {{- value if value is string else value | tojson }}{{ '</｜DSML｜parameter>' }}
    {%- endfor %}
    {{- '\n</｜DSML｜invoke>\n' }}{{ '</｜DSML｜' + tag + '>' if loop.last else '' }}
  {%- endfor %}
{%- endmacro %})";

}  // namespace

std::string dsml_template(std::initializer_list<std::pair<std::string_view, std::string_view>> texts,
                          std::string_view turns) {
  std::string source;
  for (const auto& [name, text] : texts) source += fmt::format("{{%- set {} = {} %}}", name, dump_json(Json(text)));
  return source.append(kCallBlock).append(turns);
}

}  // namespace quire
