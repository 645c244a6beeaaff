#pragma once

#include <memory>
#include <string>

#include "text/dialects/readers/cursor.h"
#include "text/dialects/records.h"
#include "text/dialects/tool_index.h"

namespace quire::dialects {

// What has been read of one call.
struct Call {
  std::string name;
  bool certain = false;   // Until then the text may yet turn out to be content.
  std::string arguments;  // JSON text that has not been handed on.
};

// Reads what stands between a call's head and its tail, in one codec.
class CallReader {
 public:
  virtual ~CallReader() = default;
  // It never asks for more of an ended text. After `done`, the call is certain and its arguments are a JSON object.
  virtual Progress read(Cursor& cursor, Call& call) = 0;
};

// The arguments must outlive the readers.
std::unique_ptr<CallReader> make_literal_reader(const ToolDialect& dialect, const CallForm& form,
                                                const ParameterTypes& types);
std::unique_ptr<CallReader> make_envelope_reader(const ToolDialect& dialect, const CallForm& form,
                                                 const ToolIndex& tools);
std::unique_ptr<CallReader> make_tagged_reader(const ToolDialect& dialect, const CallForm& form,
                                               const ParameterTypes& types);
std::unique_ptr<CallReader> make_element_reader(const ToolDialect& dialect, const CallForm& form,
                                                const ParameterTypes& types);

}  // namespace quire::dialects
