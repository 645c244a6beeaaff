#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace quire {

// Markers are patterns: text as the model's template writes it, with holes.
//
//   {name} {id}  the function's name and the call's id     {index}   digits
//   {key}        a parameter's name                        {string}  "true" or "false": whether its value is text
//   {word}       one word, ignored                         {skip}    anything on the line, ignored; never forced
//   {type}       its value's type, as JSON names it
//
// A forced call writes a pattern's whitespace as it stands. A reply may have any or none there, and before '<' or '['.
using Pattern = std::string_view;

enum class Codec {
  object,    // {"city": "Oslo"}
  envelope,  // {"name": "f", "arguments": {"city": "Oslo"}}
  keywords,  // city="Oslo")
  tagged,    // <parameter=city>Oslo</parameter>
  elements,  // <cities><item>Oslo</item></cities>
};

// The calls of one message: open, then head, arguments and tail for each with a separator between, then close.
struct CallForm {
  Pattern open;
  Pattern head;
  Codec codec = Codec::envelope;
  Pattern tail;
  Pattern separator;
  Pattern close;
  // Prose could look like it, so it counts only at the start of a message and only for one of the request's tools.
  bool unmarked = false;
  bool forced = true;  // Whether a forced call may take this form.
};

enum class CallId {
  fresh,            // "call_" and random characters, unless the model writes one.
  nine_characters,  // Mistral's templates refuse any other.
  head,             // Kimi's "functions.NAME:0", which its templates write back in place of the name.
};

struct ToolDialect {
  std::vector<std::string_view> names;  // The first is its own; the others are models that write the same format.
  std::vector<std::vector<std::string_view>> clues;  // A template shows the dialect if it has all of any one list.
  std::vector<CallForm> forms;
  std::vector<Pattern> framing;  // Markers between messages, which are dropped.
  Pattern answer_lead;           // What the template has the model put before an answer that is not a call.
  CallId id = CallId::fresh;
  bool parallel = true;  // Whether one reply can hold several calls.

  // For Codec::envelope. With no `name_key` the name is the key of the arguments.
  std::string_view name_key = "name";
  std::string_view arguments_key = "arguments";
  std::string_view id_key;  // A number before the name. It is unique only within a reply, so it is not the call's id.

  // For Codec::object: where set, it stands around strings, which then have no escapes, and keys are bare.
  std::string_view quote;

  // For Codec::tagged.
  Pattern key;
  Pattern value_end;
  bool value_on_own_line = false;  // One newline on each side of a value is not part of it.
  bool xml_escapes = false;        // A value is a CDATA section or has entities.

  // For Codec::elements: it stands before every tag.
  std::string_view marker;

  // Whether values come with their types. Elsewhere the tool's schema decides them.
  bool writes_json() const {
    return key.empty() && quote.empty() && marker.empty() && forms[0].codec != Codec::keywords;
  }
};

struct ReasoningFormat {
  std::vector<std::string_view> names;
  std::vector<std::vector<std::string_view>> clues;
  std::vector<Pattern> opens;  // The first of each has no holes, and is the one that grammars wait for.
  std::vector<Pattern> closes;
  bool starts_open = false;  // The reply starts inside reasoning unless the prompt has closed it.

  // Tags around the answer, which are dropped.
  std::string_view answer_open;
  std::string_view answer_close;

  // For models whose reply is a series of messages: the markers between them, and what follows the reasoning's close.
  std::vector<Pattern> framing;
  std::string_view next_message;
  std::string_view answer_header;
};

// In the order of detection: a record stands before those whose clues its templates also have.
std::span<const ToolDialect> tool_dialects();
std::span<const ReasoningFormat> reasoning_formats();

// For a model whose template shows no tools, so that the system message has to teach it a dialect.
const ToolDialect& generic_dialect();

inline constexpr std::string_view kItemName = "item";  // Under Codec::elements.
inline constexpr std::string_view kCdataOpen = "<![CDATA[";
inline constexpr std::string_view kCdataClose = "]]>";

}  // namespace quire
