#include "text/dialects/records.h"

#include <algorithm>

namespace quire {
namespace {

const std::vector<Pattern>& harmony_framing() {
  static const std::vector<Pattern> markers = {"<|start|>assistant", "<|channel|>{skip}<|message|>", "<|end|>",
                                               "<|call|>", "<|return|>"};
  return markers;
}

const std::vector<Pattern>& inkling_framing() {
  static const std::vector<Pattern> markers = {"<|message_model|>",      "<|content_text|>",
                                               "<|end_message|>",        "<|content_invoke_tool_text|>",
                                               "<|content_tool_error|>", "<|content_model_end_sampling|>"};
  return markers;
}

const std::vector<Pattern>& command_framing() {
  static const std::vector<Pattern> markers = {"<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>",
                                               "<|END_TEXT|>"};
  return markers;
}

const std::vector<Pattern>& solar_framing() {
  static const std::vector<Pattern> markers = {"<|begin|>assistant", "<|content|>", "<|end|>", "<|calls|>"};
  return markers;
}

constexpr Pattern kK3Response = "<|open|>response<|sep|>";

const std::vector<Pattern>& kimi_k3_framing() {
  static const std::vector<Pattern> markers = {kK3Response, "<|close|>response<|sep|>", "<|close|>message<|sep|>"};
  return markers;
}

CallForm json_list(Pattern open, Pattern close) { return {.open = open, .separator = ", ", .close = close}; }

CallForm python_list(Pattern open, Pattern close) {
  return {.open = open, .head = "{name}(", .codec = Codec::keywords, .separator = ", ", .close = close};
}

CallForm invokes(Pattern open, Pattern head, Pattern tail, Pattern close) {
  return {.open = open, .head = head, .codec = Codec::tagged, .tail = tail, .close = close};
}

CallForm unmarked(CallForm form) {
  form.unmarked = true;
  return form;
}

CallForm never_forced(CallForm form) {
  form.forced = false;
  return form;
}

std::vector<ToolDialect> tagged_dialects() {
  const CallForm qwen = {.head = "<tool_call>\n<function={name}>\n",
                         .codec = Codec::tagged,
                         .tail = "</function>\n</tool_call>",
                         .separator = "\n"};
  const auto kimi_k3 = [](Pattern open) {
    return invokes(open, "<|open|>call tool=\"{name}\" index=\"{index}\"<|sep|>", "<|close|>call<|sep|>",
                   "<|close|>tools<|sep|>");
  };
  return {
      {.names = {"kimi_k3"},
       .clues = {{"<|open|>", "<|end_of_msg|>"}},
       // Calls follow a response, which is open by the time that one is forced.
       .forms = {kimi_k3("<|close|>response<|sep|><|open|>tools<|sep|>"),
                 never_forced(kimi_k3("<|open|>tools<|sep|>"))},
       .framing = kimi_k3_framing(),
       .key = "<|open|>argument key=\"{key}\" type=\"{type}\"<|sep|>",
       .value_end = "<|close|>argument<|sep|>"},
      {.names = {"seed_oss"},
       .clues = {{"<seed:tool_call>"}},
       .forms = {{.head = "<seed:tool_call>\n<function={name}>\n",
                  .codec = Codec::tagged,
                  .tail = "</function>\n</seed:tool_call>",
                  .separator = "\n"}},
       .key = "<parameter={key}>",
       .value_end = "</parameter>\n"},
      {.names = {"mimo"},
       .clues = {{"<tool_call>", "<parameter=example_parameter_1>value_1</parameter>"}},
       .forms = {{.head = qwen.head, .codec = Codec::tagged, .tail = qwen.tail}},
       .key = "<parameter={key}>",
       .value_end = "</parameter>\n"},
      {.names = {"qwen3_coder", "qwen3_xml", "step3p5"},
       .clues = {{"<tool_call>", "<function=", "<parameter="}},
       // Qwen3-Coder often leaves the outer tag out.
       .forms = {qwen, never_forced(invokes("", "<function={name}>", qwen.tail, ""))},
       .key = "<parameter={key}>",
       .value_end = "</parameter>\n",
       .value_on_own_line = true},
      {.names = {"minimax_m2"},
       .clues = {{"<minimax:tool_call>"}},
       .forms = {invokes("<minimax:tool_call>\n", "<invoke name=\"{name}\">\n", "</invoke>\n", "</minimax:tool_call>")},
       .key = "<parameter name=\"{key}\">",
       .value_end = "</parameter>\n"},
      {.names = {"minimax_m3"},
       .clues = {{"]<]minimax[>["}},
       .forms = {{.open = "]<]minimax[>[<tool_call>\n",
                  .head = "]<]minimax[>[<invoke name=\"{name}\">",
                  .codec = Codec::elements,
                  .tail = "]<]minimax[>[</invoke>\n",
                  .close = "]<]minimax[>[</tool_call>"}},
       .marker = "]<]minimax[>["},
      {.names = {"deepseek_v32"},
       .clues = {{"｜DSML｜", "function_calls>"}},
       .forms = {invokes("<｜DSML｜function_calls>\n", "<｜DSML｜invoke name=\"{name}\">\n", "</｜DSML｜invoke>\n",
                         "</｜DSML｜function_calls>")},
       .key = "<｜DSML｜parameter name=\"{key}\" string=\"{string}\">",
       .value_end = "</｜DSML｜parameter>\n"},
      {.names = {"deepseek_v4"},
       .clues = {{"｜DSML｜", "tool_calls>"}},
       .forms = {invokes("<｜DSML｜tool_calls>\n", "<｜DSML｜invoke name=\"{name}\">\n", "</｜DSML｜invoke>\n",
                         "</｜DSML｜tool_calls>")},
       .key = "<｜DSML｜parameter name=\"{key}\" string=\"{string}\">",
       .value_end = "</｜DSML｜parameter>\n"},
      {.names = {"step3"},
       .clues = {{"<steptml:invoke"}},
       .forms = {invokes("<｜tool_calls_begin｜>",
                         "<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name=\"{name}\">",
                         "</steptml:invoke><｜tool_call_end｜>", "<｜tool_calls_end｜>")},
       .key = "<steptml:parameter name=\"{key}\">",
       .value_end = "</steptml:parameter>"},
      {.names = {"minicpm5"},
       .clues = {{"<function name=", "<param name="}},
       .forms =
           {{.head = "<function name=\"{name}\">", .codec = Codec::tagged, .tail = "</function>", .separator = "\n"}},
       .key = "<param name=\"{key}\">",
       .value_end = "</param>",
       .xml_escapes = true},
      // Hy3's template puts each of its tags together from a stem and this suffix.
      {.names = {"hy_v3_opensource"},
       .clues = {{":opensource", "<tool_sep"}},
       .forms = {invokes("<tool_calls:opensource>\n", "<tool_call:opensource>{name}<tool_sep:opensource>\n",
                         "</tool_call:opensource>\n", "</tool_calls:opensource>")},
       .key = "<arg_key:opensource>{key}</arg_key:opensource>\n<arg_value:opensource>",
       .value_end = "</arg_value:opensource>\n"},
      {.names = {"hy_v3"},
       .clues = {{"<tool_sep>", "<arg_key>"}},
       .forms = {invokes("<tool_calls>\n", "<tool_call>{name}<tool_sep>\n", "</tool_call>\n", "</tool_calls>")},
       .key = "<arg_key>{key}</arg_key>\n<arg_value>",
       .value_end = "</arg_value>\n"},
      {.names = {"glm47", "ling3"},
       .clues = {{"</arg_key><arg_value>"}},
       .forms = {invokes("", "<tool_call>{name}", "</tool_call>", "")},
       .key = "<arg_key>{key}</arg_key><arg_value>",
       .value_end = "</arg_value>"},
      {.names = {"glm45", "poolside_v1"},
       .clues = {{"<arg_key>"}},
       .forms = {{.head = "<tool_call>{name}\n", .codec = Codec::tagged, .tail = "</tool_call>", .separator = "\n"}},
       .key = "<arg_key>{key}</arg_key>\n<arg_value>",
       .value_end = "</arg_value>\n"},
  };
}

std::vector<ToolDialect> object_dialects() {
  return {
      {.names = {"openai"},
       .clues = {{"<|channel|>", "<|message|>"}},
       .forms =
           {{.head = "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>", .codec = Codec::object},
            {.head = " to=functions.{name}<|channel|>commentary json<|message|>",
             .codec = Codec::object,
             .unmarked = true},
            never_forced({.head = "<|channel|>{word} to=functions.{name}{skip}<|message|>", .codec = Codec::object}),
            never_forced({.head = "to=functions.{name}<|channel|>{skip}<|message|>", .codec = Codec::object}),
            // Without `functions.` it may address one of its built-in tools, so the name must be the request's.
            never_forced(unmarked({.head = "<|channel|>{word} to={name}{skip}<|message|>", .codec = Codec::object})),
            never_forced(unmarked({.head = "to={name}<|channel|>{skip}<|message|>", .codec = Codec::object}))},
       .framing = harmony_framing(),
       .parallel = false},
      {.names = {"deepseek_v3"},
       .clues = {{"<｜tool▁sep｜>", "```json"}},
       .forms = {{.open = "<｜tool▁calls▁begin｜>",
                  .head = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n",
                  .codec = Codec::object,
                  .tail = "\n```<｜tool▁call▁end｜>",
                  .separator = "\n",
                  .close = "<｜tool▁calls▁end｜>"}}},
      {.names = {"deepseek_v31"},
       .clues = {{"<｜tool▁sep｜>"}},
       .forms = {{.open = "<｜tool▁calls▁begin｜>",
                  .head = "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>",
                  .codec = Codec::object,
                  .tail = "<｜tool▁call▁end｜>",
                  .close = "<｜tool▁calls▁end｜>"}}},
      {.names = {"kimi_k2"},
       .clues = {{"<|tool_call_argument_begin|>"}},
       .forms = {{.open = "<|tool_calls_section_begin|>",
                  .head = "<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>",
                  .codec = Codec::object,
                  .tail = "<|tool_call_end|>",
                  .close = "<|tool_calls_section_end|>"},
                 never_forced({.open = "<|tool_calls_section_begin|>",
                               .head = "<|tool_call_begin|>{name}:{index}<|tool_call_argument_begin|>",
                               .codec = Codec::object,
                               .tail = "<|tool_call_end|>",
                               .close = "<|tool_calls_section_end|>"}),
                 never_forced({.open = "<|tool_calls_section_begin|>",
                               .head = "<|tool_call_begin|>{name}<|tool_call_argument_begin|>",
                               .codec = Codec::object,
                               .tail = "<|tool_call_end|>",
                               .close = "<|tool_calls_section_end|>"})},
       .id = CallId::head},
      {.names = {"mistral"},
       .clues = {{"[TOOL_CALLS]"}},
       .forms = {{.head = "[TOOL_CALLS]{name}[ARGS]", .codec = Codec::object},
                 {.head = "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]", .codec = Codec::object},
                 json_list("[TOOL_CALLS][", "]"),
                 never_forced({.head = "[TOOL_CALLS]{name}", .codec = Codec::object})},
       .id = CallId::nine_characters},
      {.names = {"gemma4"},
       .clues = {{"<|tool_call>"}},
       .forms = {{.head = "<|tool_call>call:{name}", .codec = Codec::object, .tail = "<tool_call|>"},
                 never_forced({.head = "<|tool_call>:{name}", .codec = Codec::object, .tail = "<tool_call|>"})},
       .quote = "<|\"|>"},
      {.names = {"functiongemma"},
       .clues = {{"<start_function_call>"}},
       .forms = {{.head = "<start_function_call>call:{name}", .codec = Codec::object, .tail = "<end_function_call>"}},
       .quote = "<escape>"},
      {.names = {"solar_open"},
       .clues = {{"<|tool_call:name|>"}},
       .forms = {{.open = "<|tool_calls|>",
                  .head = "<|tool_call:begin|>{id}<|tool_call:name|>{name}<|tool_call:args|>",
                  .codec = Codec::object,
                  .tail = "<|tool_call:end|>"}},
       .framing = solar_framing()},
      {.names = {"functionary_v31"},
       .clues = {{"<function=", "<|eom_id|>"}},
       .forms = {{.head = "<function={name}>", .codec = Codec::object, .tail = "</function>"}}},
  };
}

std::vector<ToolDialect> python_dialects() {
  return {
      {.names = {"lfm2"},
       .clues = {{"<|tool_call_start|>"}, {"<|tool_list_start|>"}, {"List of tools: [", "<|im_start|>"}},
       .forms = {python_list("<|tool_call_start|>[", "]<|tool_call_end|>")}},
      {.names = {"olmo3"},
       .clues = {{"<function_calls>", "<functions>"}},
       .forms = {{.open = "<function_calls>",
                  .head = "{name}(",
                  .codec = Codec::keywords,
                  .separator = "\n",
                  .close = "</function_calls>"}}},
      {.names = {"llama4_pythonic"},
       .clues = {{"<|header_start|>", "func_name1("}},
       .forms = {unmarked(python_list("[", "]")), python_list("<|python_start|>[", "]<|python_end|>")}},
      {.names = {"pythonic"}, .clues = {{"func_name1("}}, .forms = {unmarked(python_list("[", "]"))}},
  };
}

std::vector<ToolDialect> envelope_dialects() {
  return {
      {.names = {"inkling"},
       .clues = {{"<|content_invoke_tool_json|>"}},
       .forms = {{.head = "<|content_invoke_tool_json|>", .tail = "<|end_message|>", .separator = "<|message_model|>"},
                 unmarked({.head = "{name}<|content_invoke_tool_json|>",
                           .tail = "<|end_message|>",
                           .separator = "<|message_model|>"})},
       .framing = inkling_framing(),
       .arguments_key = "args"},
      {.names = {"cohere_command3", "cohere_command4"},
       .clues = {{"<|START_ACTION|>"}},
       .forms = {{.open = "<|START_ACTION|>[\n    ", .separator = ",\n    ", .close = "\n]<|END_ACTION|>"}},
       .framing = command_framing(),
       .name_key = "tool_name",
       .arguments_key = "parameters",
       .id_key = "tool_call_id"},
      {.names = {"cohere_command_r"},
       .clues = {{"Action:", "\"tool_name\""}},
       .forms = {{.open = "Action: ```json\n[\n    ", .separator = ",\n    ", .close = "\n]\n```"}},
       .name_key = "tool_name",
       .arguments_key = "parameters"},
      {.names = {"apertus"},
       .clues = {{"<|tools_prefix|>"}},
       .forms = {json_list("<|tools_prefix|>[", "]<|tools_suffix|>")},
       .name_key = ""},
      {.names = {"gigachat3"},
       .clues = {{"<|role_sep|>", "<|message_sep|>"}},
       .forms = {{.head = "<|function_call|>"},
                 {.head = "<|message_sep|>\n\nfunction call<|role_sep|>\n"},
                 never_forced({.head = "function call<|role_sep|>\n"})},
       .framing = {"<|message_sep|>"},
       .parallel = false},
      {.names = {"internlm"},
       .clues = {{"<|plugin|>"}},
       .forms = {{.head = "<|action_start|><|plugin|>\n", .tail = "<|action_end|>"}},
       .parallel = false,
       .arguments_key = "parameters"},
      {.names = {"longcat"},
       .clues = {{"<longcat_tool_call>"}},
       .forms = {{.head = "<longcat_tool_call>\n", .tail = "\n</longcat_tool_call>", .separator = "\n"}}},
      {.names = {"granite"},
       .clues = {{"<|tool_call|>", "<|start_of_role|>"}},
       .forms = {json_list("<|tool_call|>[", "]"), json_list("<tool_call>[", "]")}},
      {.names = {"granite-20b-fc"},
       .clues = {{"<function_call>"}},
       .forms = {{.head = "<function_call> ", .separator = " "}}},
      {.names = {"phi4_mini_json"}, .clues = {{"functools["}}, .forms = {json_list("functools[", "]")}},
      {.names = {"nemotron_json"}, .clues = {{"<TOOLCALL>"}}, .forms = {json_list("<TOOLCALL>[", "]</TOOLCALL>")}},
      {.names = {"hunyuan_a13b"},
       .clues = {{"<tool_calls>", "<|extra_0|>"}},
       .forms = {json_list("<tool_calls>[", "]</tool_calls>")},
       .answer_lead = "助手："},
      {.names = {"jamba"}, .clues = {{"<tool_calls>"}}, .forms = {json_list("<tool_calls>[", "]</tool_calls>")}},
      {.names = {"hermes", "qwen3_json", "granite4", "ernie45"},
       .clues = {{"<tool_call>"}},
       .forms = {{.head = "<tool_call>\n", .tail = "\n</tool_call>", .separator = "\n"}}},
      {.names = {"xlam"},
       .clues = {{"[{\"name\": \"tool_call_name\""}},
       .forms = {unmarked(json_list("[", "]")), never_forced(unmarked(json_list("```json\n[", "]\n```"))),
                 never_forced(unmarked(json_list("```\n[", "]\n```"))), never_forced(json_list("[TOOL_CALLS][", "]")),
                 never_forced(json_list("<tool_call>[", "]</tool_call>"))}},
      {.names = {"llama3_json", "llama4_json"},
       .clues = {{"ipython", "\"parameters\": "}},
       .forms = {unmarked({.separator = "; "}), never_forced({.open = "<|python_tag|>", .separator = "; "})},
       .arguments_key = "parameters"},
      // A model that was never trained to call copies the example loosely.
      {.names = {"generic"},
       .forms = {{.head = "<tool_call>\n", .tail = "\n</tool_call>", .separator = "\n"},
                 never_forced(json_list("<tool_call>[", "]</tool_call>")),
                 never_forced(unmarked({.separator = "\n"})),
                 never_forced(unmarked({.head = "```json\n", .tail = "\n```", .separator = "\n"}))}},
  };
}

}  // namespace

std::span<const ToolDialect> tool_dialects() {
  static const std::vector<ToolDialect> all = [] {
    std::vector<ToolDialect> dialects;
    for (const auto& group : {tagged_dialects(), object_dialects(), python_dialects(), envelope_dialects()}) {
      dialects.insert(dialects.end(), group.begin(), group.end());
    }
    return dialects;
  }();
  return all;
}

const ToolDialect& generic_dialect() {
  static const ToolDialect& generic =
      *std::ranges::find(tool_dialects(), "generic", [](const ToolDialect& each) { return each.names[0]; });
  return generic;
}

std::span<const ReasoningFormat> reasoning_formats() {
  static const std::vector<ReasoningFormat> all = {
      {.names = {"openai_gptoss"},
       .clues = {{"<|channel|>", "<|message|>"}},
       .opens = {"<|channel|>analysis<|message|>", "<|channel|>analysis{skip}<|message|>"},
       .closes = {"<|end|>"},
       .framing = harmony_framing(),
       .next_message = "<|start|>assistant",
       .answer_header = "<|channel|>final<|message|>"},
      {.names = {"kimi_k3"},
       .clues = {{"<|open|>", "<|end_of_msg|>"}},
       .opens = {"<|open|>think<|sep|>"},
       .closes = {"<|close|>think<|sep|>", kK3Response},
       .framing = kimi_k3_framing(),
       .next_message = kK3Response},
      {.names = {"inkling"},
       .clues = {{"<|content_thinking|>"}},
       .opens = {"<|content_thinking|>"},
       .closes = {"<|end_message|>"},
       .framing = inkling_framing(),
       .next_message = "<|message_model|>",
       .answer_header = "<|content_text|>"},
      {.names = {"solar_open"},
       .clues = {{"<|think|>", "<|content|>"}},
       .opens = {"<|think|>"},
       .closes = {"<|end|>"},
       .framing = solar_framing(),
       .next_message = "<|begin|>assistant",
       .answer_header = "<|content|>"},
      {.names = {"cohere_command3", "cohere_command4"},
       .clues = {{"<|START_THINKING|>"}},
       .opens = {"<|START_THINKING|>"},
       .closes = {"<|END_THINKING|>"},
       .framing = command_framing()},
      {.names = {"gemma4"},
       .clues = {{"<|channel>"}},
       .opens = {"<|channel>thought\n", "<|channel>"},
       .closes = {"<channel|>"}},
      {.names = {"minimax_m3"}, .clues = {{"<mm:think>"}}, .opens = {"<mm:think>"}, .closes = {"</mm:think>"}},
      {.names = {"seed_oss"}, .clues = {{"<seed:think>"}}, .opens = {"<seed:think>"}, .closes = {"</seed:think>"}},
      {.names = {"hy_v3_opensource"},
       .clues = {{":opensource", "</think"}},
       .opens = {"<think:opensource>"},
       .closes = {"</think:opensource>"}},
      {.names = {"mistral"},
       .clues = {{"[THINK]"}},
       .opens = {"[THINK]", "<think>"},
       .closes = {"[/THINK]", "</think>"}},
      {.names = {"apertus"},
       .clues = {{"<|inner_prefix|>"}},
       .opens = {"<|inner_prefix|>"},
       .closes = {"<|inner_suffix|>"}},
      {.names = {"granite"},
       .clues = {{"Here is my thought process:"}},
       .opens = {"Here is my thought process:", "Here's my thought process:"},
       .closes = {"Here is my response:", "Here's my response:"}},
      {.names = {"ernie45"},
       .clues = {{"<response></response>"}, {"</think>", "<response>", "<global_setting>"}},
       .opens = {"<think>"},
       .closes = {"</think>"},
       .answer_open = "<response>",
       .answer_close = "</response>"},
      {.names = {"hunyuan_a13b"},
       .clues = {{"</think>", "<|extra_0|>"}},
       .opens = {"<think>"},
       .closes = {"</think>"},
       .answer_open = "<answer>",
       .answer_close = "</answer>"},
      {.names = {"qwen3", "deepseek_v3", "deepseek_v4", "glm45", "glm47", "kimi_k2", "nemotron_v3", "hy_v3",
                 "poolside_v1", "holo2", "ling3", "mimo"},
       .clues = {{"<think>"}, {"</think>"}},
       .opens = {"<think>"},
       .closes = {"</think>"}},
      {.names = {"deepseek_r1", "minimax_m2", "step3", "step3p5", "olmo3"},
       .opens = {"<think>"},
       .closes = {"</think>"},
       .starts_open = true},
  };
  return all;
}

}  // namespace quire
