// Codec::elements: each member and item is an element, and the tool's schema decides what its content is.

#include <optional>
#include <vector>

#include "base/json.h"
#include "text/dialects/readers/call_reader.h"
#include "text/dialects/readers/literal_reader.h"

namespace quire::dialects {
namespace {

// The JSON for an element without children, unless it is text.
std::optional<std::string> read_leaf(std::string_view text, Types allowed) {
  const bool may_be_text = (allowed & kString) != 0;
  if (!may_be_text && trimmed(text).empty() && (allowed & (kArray | kObject)) != 0) {
    return (allowed & kArray) != 0 ? "[]" : "{}";
  }
  std::optional<std::string> json = literal_to_json(text);
  if (!json || !may_be_text) return json;
  if (*json != text) return std::nullopt;
  Types type = text.find_first_of(".eE") == std::string_view::npos ? kInteger : kFraction;
  if (text == "null") type = kNull;
  if (text == "true" || text == "false") type = kBoolean;
  const bool is_scalar = text.find_first_of("\"[{") != 0;
  return is_scalar && (allowed & type) != 0 ? json : std::nullopt;
}

class ElementReader : public CallReader {
 public:
  ElementReader(const ToolDialect& dialect, const CallForm& form, const ParameterTypes& types)
      : marker_(dialect.marker), tail_(form.tail), types_(types) {}

  Progress read(Cursor& cursor, Call& call) override {
    if (open_.empty()) {
      open_.push_back({ParameterTypes::kArguments, Content::members});
      call.arguments += '{';
    }
    Step stop;
    while (!stop) stop = step(cursor, call.arguments);
    return *stop == Progress::more && cursor.ended ? Progress::broken : *stop;
  }

 private:
  using Step = std::optional<Progress>;  // Nothing where reading goes on.

  enum class Content { unknown, text, members, items };
  struct Element {
    size_t place = 0;
    Content content = Content::unknown;
    bool has_children = false;
  };

  Step step(Cursor& cursor, std::string& out) {
    const bool takes_text = open_.back().content == Content::unknown || open_.back().content == Content::text;
    if (takes_text) {
      add(cursor.take_until(marker_.substr(0, 1)), out);
    } else {
      cursor.skip_spaces();
    }
    const Lookahead marked = Lookahead(cursor).literal(marker_);
    if (marked.ran_out()) return Progress::more;
    if (!marked.matched()) {
      if (!takes_text) return Progress::broken;
      add(cursor.take(1), out);
      return std::nullopt;
    }
    const Lookahead tag = Lookahead(marked).pattern("<{key}>");
    if (!tag.matched()) return tag.ran_out() ? Progress::more : Progress::broken;
    const bool closes = tag.key.starts_with('/');
    if (closes && open_.size() == 1) {
      // It is the call's tail, which the parser reads.
      if (!Lookahead(cursor).pattern(tail_).matched()) return Progress::broken;
      out += '}';
      return Progress::done;
    }
    if (closes) {
      close(out);
    } else if (!open(tag.key, out)) {
      return Progress::broken;
    }
    cursor.position = tag.position();
    return std::nullopt;
  }

  // Text streams as soon as it can be nothing else. Other values wait for their end.
  void add(std::string_view text, std::string& out) {
    Element& element = open_.back();
    if (element.content == Content::text) return append_escaped(out, text);
    held_ += text;
    const bool is_text = (types_.place(element.place).types & ~kNull) == kString;
    if (is_text && held_.size() > std::string_view("null").size()) start_text(out);
  }

  void start_text(std::string& out) {
    out += '"';
    append_escaped(out, held_);
    open_.back().content = Content::text;
  }

  bool open(std::string_view name, std::string& out) {
    Element& parent = open_.back();
    const Place& place = types_.place(parent.place);
    if (parent.content == Content::text || std::ssize(open_) >= kMaxJsonDepth) return false;
    if (parent.content == Content::unknown) {
      if (!trimmed(held_).empty()) return false;
      const bool is_list = place.has_lists() && (name == kItemName || (place.types & kObject) == 0);
      parent.content = is_list ? Content::items : Content::members;
      out += is_list ? '[' : '{';
    }
    if (parent.has_children) out += ", ";
    parent.has_children = true;
    if (parent.content == Content::members) out += json_string(name) + ": ";
    const size_t own = parent.content == Content::items ? place.items : place.member(name);
    open_.push_back({own});
    held_.clear();
    return true;
  }

  // A closing tag ends the innermost element, whatever it names.
  void close(std::string& out) {
    if (open_.back().content == Content::unknown) {
      const std::optional<std::string> json = read_leaf(held_, types_.place(open_.back().place).types);
      if (json) out += *json;
      if (!json) start_text(out);
    }
    const Content content = open_.back().content;
    if (content != Content::unknown) out += content == Content::text ? '"' : content == Content::items ? ']' : '}';
    open_.pop_back();
  }

  std::string_view marker_;
  Pattern tail_;
  const ParameterTypes& types_;
  std::vector<Element> open_;
  std::string held_;  // The innermost element's text, while its type is unknown.
};

}  // namespace

std::unique_ptr<CallReader> make_element_reader(const ToolDialect& dialect, const CallForm& form,
                                                const ParameterTypes& types) {
  return std::make_unique<ElementReader>(dialect, form, types);
}

}  // namespace quire::dialects
