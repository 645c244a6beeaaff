#include "text/dialects/call_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/json.h"

namespace quire::dialects {
namespace {

class Writer {
 public:
  explicit Writer(const ToolDialect& dialect) : dialect_(dialect), form_(dialect.forms.front()) {}

  std::vector<CallPiece> write(std::span<const CallToWrite> calls) && {
    marker(form_.open);
    for (const CallToWrite& call : calls) {
      if (index_ > 0) marker(form_.separator);
      call_ = &call;
      fill(form_.head);
      arguments(*call.arguments);
      marker(form_.tail);
      ++index_;
    }
    marker(form_.close);
    return std::move(pieces_);
  }

 private:
  void add(std::string_view text, bool is_marker) {
    if (text.empty()) return;
    if (pieces_.empty() || pieces_.back().is_marker != is_marker) pieces_.push_back({{}, is_marker});
    pieces_.back().text += text;
  }
  void marker(std::string_view text) { add(text, true); }
  void input(std::string_view text) { add(text, false); }

  void fill(Pattern pattern, std::string_view key = {}, std::string_view type = {}) {
    for (size_t open = 0; (open = pattern.find('{')) != Pattern::npos;) {
      const size_t close = pattern.find('}');
      const std::string_view hole = pattern.substr(open + 1, close - open - 1);
      marker(pattern.substr(0, open));
      if (hole == "name") input(call_->name);
      if (hole == "key") input(key);
      if (hole == "string") marker(type == "string" ? "true" : "false");
      if (hole == "type") marker(type);
      if (hole == "id" && !call_->id.empty()) {
        input(call_->id);
      } else if (hole == "id" || hole == "index") {
        marker(std::to_string(index_));
      }
      pattern.remove_prefix(close + 1);
    }
    marker(pattern);
  }

  void arguments(const Json& object) {
    if (form_.codec == Codec::object) return literal(object);
    if (form_.codec == Codec::envelope) return envelope(object);
    if (form_.codec == Codec::elements) return elements(object);
    std::string_view separator;
    for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
      if (form_.codec == Codec::tagged) {
        tagged(key, value);
      } else {
        input(fmt::format("{}{}=", std::exchange(separator, ", "), key));
        literal(value);
      }
    }
    if (form_.codec == Codec::keywords) marker(")");
  }

  void envelope(const Json& object) {
    const std::string name = dump_json(Json(call_->name));
    input(dialect_.name_key.empty()
              ? fmt::format("{{{}: ", name)
              : fmt::format(R"({{"{}": {}, "{}": )", dialect_.name_key, name, dialect_.arguments_key));
    literal(object);
    input("}");
  }

  void tagged(const std::string& key, const Json& value) {
    const std::string_view edge = dialect_.value_on_own_line ? "\n" : "";
    const bool is_cdata = dialect_.xml_escapes && dump_json(value).find_first_of("<&") != std::string::npos;
    fill(dialect_.key, key, value.type_name());
    marker(is_cdata ? kCdataOpen : edge);
    if (value.is_string()) {
      input(value.get_ref<const std::string&>());
    } else {
      literal(value);
    }
    marker(is_cdata ? kCdataClose : edge);
    marker(dialect_.value_end);
  }

  // The content of an element. As in the template, a member that is null is left out.
  void elements(const Json& value) {
    if (value.is_string()) return input(value.get_ref<const std::string&>());
    if (!value.is_structured()) return input(dump_json(value));
    for (const auto& [key, inner] : value.items()) {
      if (value.is_object() && inner.is_null()) continue;
      const auto tag = [&, name = value.is_object() ? key : std::string(kItemName)](std::string_view opening) {
        marker(dialect_.marker);
        input(fmt::format("{}{}>", opening, name));
      };
      tag("<");
      elements(inner);
      tag("</");
    }
  }

  // JSON with the spaces that templates give it, or the dialect's variant of that.
  void literal(const Json& value) {
    const bool is_quoted = !dialect_.quote.empty();
    const std::string_view comma = is_quoted ? "," : ", ";
    std::string_view separator;
    if (value.is_object()) {
      input("{");
      for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
        input(std::exchange(separator, comma));
        input(is_quoted ? key + ":" : dump_json(Json(key)) + ": ");
        literal(member);
      }
      input("}");
    } else if (value.is_array()) {
      input("[");
      for (const Json& item : value) {
        input(std::exchange(separator, comma));
        literal(item);
      }
      input("]");
    } else if (value.is_string() && is_quoted) {
      marker(dialect_.quote);
      input(value.get_ref<const std::string&>());
      marker(dialect_.quote);
    } else if (form_.codec == Codec::keywords && (value.is_null() || value.is_boolean())) {
      input(value.is_null() ? "None" : value.get<bool>() ? "True" : "False");
    } else {
      input(dump_json(value));
    }
  }

  const ToolDialect& dialect_;
  const CallForm& form_;
  const CallToWrite* call_ = nullptr;
  int index_ = 0;
  std::vector<CallPiece> pieces_;
};

}  // namespace

std::vector<CallPiece> write_calls(const ToolDialect& dialect, std::span<const CallToWrite> calls) {
  return Writer(dialect).write(calls);
}

}  // namespace quire::dialects
