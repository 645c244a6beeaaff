#include "text/chat/template_traits.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <utility>

#include "base/error.h"

namespace quire {
namespace {

using jinja::Dict;
using jinja::Text;
using jinja::Value;
using Values = std::vector<Value>;
using Prompt = std::optional<std::string>;  // Nothing where the template refuses.
using Samples = std::initializer_list<const char*>;

constexpr const char* kFirst = "first_sample";
constexpr const char* kSecond = "second_sample";
constexpr const char* kThird = "third_sample";
constexpr const char* kToolName = "sample_tool";
constexpr const char* kFirstId = "a1b2c3d4e";
constexpr const char* kSecondId = "f5g6h7i8j";
constexpr const char* kLongId = "call_a1b2c3d4e5f6g7h8";

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool has_all(const Prompt& prompt, Samples samples) {
  return prompt && std::ranges::all_of(samples, [&](const char* sample) { return contains(*prompt, sample); });
}

Value object(std::initializer_list<Dict::Entry> entries) {
  Dict dict;
  for (const auto& [key, value] : entries) dict.set(key, value);
  return dict;
}

Value with(const Value& message, const char* key, const Value& value) {
  Dict dict = message.dict();
  dict.set(key, value);
  return dict;
}

Value message(const char* role, const Value& content) { return object({{"role", role}, {"content", content}}); }
Value text_part(const char* text) { return object({{"type", "text"}, {"text", text}}); }
Value function(const Value& definition) { return object({{"type", "function"}, {"function", definition}}); }

Value tools_taking(const Value& parameter) {
  const Value properties = object({{"key", parameter}});
  const Value parameters = object({{"type", "object"}, {"properties", properties}, {"required", Values{"key"}}});
  return Values{function(object({{"name", kToolName}, {"description", "A tool."}, {"parameters", parameters}}))};
}

Value described_tools() { return tools_taking(object({{"type", "string"}, {"description", "A key."}})); }

Value result(const char* id, const char* text) {
  return object({{"role", "tool"}, {"content", text}, {"tool_call_id", id}, {"name", kToolName}});
}

// Each step builds its samples in the shapes that the earlier ones found.
class Observer {
 public:
  Observer(const jinja::Template& compiled, std::string_view source, const Dict& variables)
      : compiled_(compiled), source_(source), variables_(variables) {}

  TemplateTraits observe() && {
    traits_.reads_messages = contains(source_, "messages");
    // A sample cannot tell this: many templates print any role that they are given.
    traits_.knows_developer = quotes_word(source_, "developer");
    observe_content();
    traits_.knows_user = shows({user(kFirst)}, {kFirst});
    observe_instructions();
    observe_tools();
    observe_calls();
    observe_results();
    observe_turn_order();
    traits_.prints_names = shows({with(user(), "name", kFirst)}, {kFirst});
    observe_documents();
    observe_efforts();
    return traits_;
  }

 private:
  Prompt render(const Values& messages, const Value& tools = nullptr, const Value& documents = nullptr) const {
    return render(variables_, messages, tools, documents);
  }

  Prompt render(Dict variables, const Values& messages, const Value& tools, const Value& documents) const {
    variables.set("messages", messages);
    variables.set("tools", tools);
    variables.set("documents", documents);
    variables.set("add_generation_prompt", true);
    try {
      return std::string(compiled_.render(variables, {.steps = 1'000'000}).view());
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  // A template for tool use may need tools, and another may refuse them.
  Prompt render_somehow(const Values& messages) const {
    const Prompt prompt = render(messages);
    return prompt ? prompt : render(messages, described_tools());
  }

  Prompt render_with_tools(const Values& messages) const {
    return render(messages, traits_.prints_tools ? described_tools() : Value(nullptr));
  }

  bool shows(const Values& messages, Samples samples) const { return has_all(render_somehow(messages), samples); }
  bool shows_with_tools(const Values& messages, Samples samples) const {
    return has_all(render_with_tools(messages), samples);
  }

  static Value say(const char* role, const TemplateTraits::Content& taken, const char* text) {
    return message(role, taken.takes_string ? Value(text) : Value(Values{text_part(text)}));
  }
  Value system(const char* text, const char* role = "system") const { return say(role, traits_.system, text); }
  Value user(const char* text = "Hi.") const { return say("user", traits_.user, text); }
  Value assistant(const char* text = "Hello.") const { return say("assistant", traits_.assistant, text); }

  Value call(const char* id, const char* sample) const {
    const Value arguments = traits_.wants_arguments_as_text ? Value(Text(fmt::format(R"({{"key": "{}"}})", sample)))
                                                            : object({{"key", sample}});
    return with(function(object({{"name", kToolName}, {"arguments", arguments}})), "id", id);
  }

  Value calling(const Values& calls) const {
    return with(traits_.wants_null_content_with_calls ? message("assistant", nullptr) : assistant(""), "tool_calls",
                calls);
  }

  // `messages` gives a conversation that holds the content.
  template <typename Messages>
  TemplateTraits::Content content(Messages messages) const {
    const std::string parts = render_somehow(messages(Values{text_part(kFirst), text_part(kSecond)})).value_or("");
    // A template that prints the list as it is shows the sample in quotes.
    const bool is_quoted =
        contains(parts, fmt::format("'{}'", kFirst)) || contains(parts, fmt::format("\"{}\"", kFirst));
    const bool takes_parts = contains(parts, kFirst) && contains(parts, kSecond) && !is_quoted;
    const bool needs_list = !shows(messages(kFirst), {kFirst}) && contains(parts, kFirst) && !is_quoted;
    return {.takes_string = !needs_list, .takes_parts = takes_parts};
  }

  void observe_content() {
    traits_.user = content([&](const Value& given) { return Values{message("user", given)}; });
    // Qwen3-ASR's prints a user's audio, and none of their text.
    const auto with_parts = [&](const Values& parts) { return render_somehow({message("user", parts)}); };
    if (const Prompt bare = with_parts({}); bare && with_parts({text_part(kFirst)}) == bare) {
      traits_.user.takes_parts = with_parts({object({{"type", "audio"}})}).value_or(*bare) != *bare;
    }
    traits_.system = content([&](const Value& given) { return Values{message("system", given), user()}; });
    traits_.assistant =
        content([&](const Value& given) { return Values{user(), message("assistant", given), user()}; });
  }

  void observe_instructions() {
    using System = TemplateTraits::System;
    if (!traits_.knows_user) return;
    const Prompt leading = render_somehow({system(kFirst), user()});
    if (!has_all(leading, {kFirst})) {
      traits_.leading_system = System::not_printed;
      traits_.takes_late_system = traits_.takes_late_developer = false;
      return;
    }
    const Prompt answered = render_somehow({system(kFirst), user(), assistant()});
    if (answered && !has_all(answered, {kFirst})) traits_.leading_system = System::printed_before_final_user;

    const Value second = system(kSecond, traits_.knows_developer ? "developer" : "system");
    traits_.takes_two_instructions = shows({system(kFirst), second, user()}, {kFirst, kSecond});
    const auto takes_late = [&](const char* role) {
      // One that gathers them at the top would change the prompt's start with each, and so miss the prefix cache.
      const Prompt prompt = render_somehow({system(kFirst), user(), assistant(kThird), system(kSecond, role), user()});
      return has_all(prompt, {kFirst, kSecond}) && prompt->find(kThird) < prompt->find(kSecond);
    };
    traits_.takes_late_system = takes_late("system");
    traits_.takes_late_developer = traits_.knows_developer && takes_late("developer");
  }

  // Where a template that reads tools or calls refuses the samples, the request gets the template's own answer.
  void observe_tools() {
    const Prompt prompt = render({user()}, described_tools());
    traits_.prints_tools = has_all(prompt, {kToolName}) || (!prompt && contains(source_, "tools")) ||
                           has_all(render({system("Be brief."), user()}, described_tools()), {kToolName});
    traits_.takes_bare_tools = render({user()}, Values{function(object({{"name", kToolName}}))}).has_value();
    traits_.takes_bare_parameters = !prompt || render({user()}, tools_taking(object({{"type", "string"}})));
  }

  void observe_documents() {
    const Value documents = Values{object({{"title", kSecond}, {"text", kFirst}})};
    Prompt prompt = render({user()}, nullptr, documents);
    if (!prompt) prompt = render({user()}, described_tools(), documents);
    traits_.prints_documents = has_all(prompt, {kFirst});
    traits_.prints_whole_documents = has_all(prompt, {kFirst, kSecond});
  }

  void observe_calls() {
    bool renders = false;
    for (const bool as_text : {false, true}) {
      for (const bool null_content : {false, true}) {
        traits_.wants_arguments_as_text = as_text;
        traits_.wants_null_content_with_calls = null_content;
        const Prompt prompt = render_with_tools({user(), calling({call(kFirstId, kFirst)}), result(kFirstId, "Done.")});
        if (has_all(prompt, {kFirst})) return observe_call_shapes();
        renders |= prompt.has_value();
      }
    }
    traits_.wants_arguments_as_text = traits_.wants_null_content_with_calls = false;
    traits_.prints_calls = !renders && contains(source_, "tool_calls");
  }

  void observe_call_shapes() {
    const Value one = calling({call(kFirstId, kFirst)});
    const Value two = calling({call(kFirstId, kFirst), call(kSecondId, kSecond)});
    const Value done = result(kFirstId, "Done.");
    const auto shows_both = [&](const Values& messages) { return shows_with_tools(messages, {kFirst, kSecond}); };
    traits_.takes_parallel_calls = shows_both({user(), two, done, result(kSecondId, "Done.")});

    traits_.wants_nine_character_ids =
        !render_with_tools({user(), calling({call(kLongId, kFirst)}), result(kLongId, "Done.")});
    const std::string two_rounds = render_with_tools({user(), one, done, one, done}).value_or("");
    traits_.numbers_calls_by_message =
        contains(two_rounds, fmt::format("{}:0", kToolName)) && !contains(two_rounds, fmt::format("{}:1", kToolName));

    const Value with_text = with(one, "content", *assistant(kSecond).dict().find_name("content"));
    traits_.prints_text_with_calls = shows_both({user(), with_text, done});
    traits_.prints_text_with_later_calls =
        traits_.prints_text_with_calls && shows_both({user(), one, done, with_text, done});
    traits_.prints_text_of_answered_calls = shows_both({user(), with_text, done, assistant(), user()});
    traits_.takes_text_before_calls = shows_both({user(), assistant(kSecond), one, done, assistant(), user()});

    const auto reads = [&](const char* key) { return shows_both({user(), with(one, key, kSecond), done}); };
    traits_.wants_thinking_key = reads("thinking") && !reads("reasoning") && !reads("reasoning_content");
    traits_.takes_thinking_with_text = shows_both({user(), with(with_text, "thinking", "Hm."), done});
  }

  void observe_results() {
    const Value before = traits_.prints_calls ? calling({call(kFirstId, kSecond)}) : assistant();
    const Prompt prompt = render_with_tools({user(), before, result(kFirstId, kFirst)});
    // One that prints any role, and knows nothing of tools, belongs to a model that has never seen this one.
    const bool knows_role = traits_.prints_calls || traits_.prints_tools || quotes_word(source_, "tool");
    traits_.prints_results = prompt ? has_all(prompt, {kFirst}) && knows_role : traits_.prints_calls;
    traits_.takes_result_without_call = shows_with_tools({user(), result(kFirstId, kFirst)}, {kFirst});
  }

  // `render_sample` gives the prompt of some messages.
  template <typename Render>
  TemplateTraits::Opening opening(Render render_sample) const {
    if (!has_all(render_sample({user(kFirst)}), {kFirst})) return {};
    const Value first = traits_.prints_calls ? calling({call(kFirstId, kFirst)}) : assistant(kFirst);
    const Value second = traits_.prints_calls ? result(kFirstId, "Done.") : user();
    const bool prints_system = traits_.leading_system == TemplateTraits::System::printed;
    return {.needs_user = prints_system && !has_all(render_sample({system(kFirst)}), {kFirst}),
            .wants_user_first = has_all(render_sample({user(), first, second}), {kFirst}) &&
                                !has_all(render_sample({first, second, assistant(), user()}), {kFirst}) &&
                                !has_all(render_sample({first, second}), {kFirst})};
  }

  void observe_turn_order() {
    if (!traits_.knows_user) return;
    traits_.opening = opening([&](const Values& messages) { return render_somehow(messages); });
    traits_.opening_with_tools = opening([&](const Values& messages) { return render_with_tools(messages); });
    if (!render_somehow({user(), assistant(), user()})) return;
    traits_.roles_alternate = !render_somehow({user(), user()});
    traits_.takes_empty_answer = render_somehow({user(), assistant(""), user()}).has_value();
  }

  void observe_efforts() {
    traits_.nearest_efforts = find_nearest_efforts(source_, [&](std::string_view effort, bool thinking) {
      Dict variables = variables_;
      // Prompts are compared, so the clock must not show in them.
      variables.set("strftime_now", jinja::make_function([](const jinja::Arguments&) { return Value("2000-01-01"); }));
      variables.set("reasoning_effort", Text(effort));
      for (const char* name : {"enable_thinking", "thinking"}) variables.set(name, thinking);
      return render(std::move(variables), {user()}, nullptr, nullptr);
    });
  }

  const jinja::Template& compiled_;
  std::string_view source_;
  const Dict& variables_;
  TemplateTraits traits_;
};

}  // namespace

bool quotes_word(std::string_view source, std::string_view word) {
  return contains(source, fmt::format("'{}'", word)) || contains(source, fmt::format("\"{}\"", word));
}

TemplateTraits observe_traits(const jinja::Template& compiled, std::string_view source, const Dict& variables) {
  return Observer(compiled, source, variables).observe();
}

}  // namespace quire
