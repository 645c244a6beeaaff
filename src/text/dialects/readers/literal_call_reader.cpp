// Codec::object and Codec::keywords: the arguments are one literal.

#include "text/dialects/readers/call_reader.h"
#include "text/dialects/readers/literal_reader.h"

namespace quire::dialects {
namespace {

class LiteralCallReader : public CallReader {
 public:
  explicit LiteralCallReader(LiteralReader::Options options) : literal_(options) {}

  Progress read(Cursor& cursor, Call& call) override { return literal_.read(cursor, call.arguments); }

 private:
  LiteralReader literal_;
};

}  // namespace

std::unique_ptr<CallReader> make_literal_reader(const ToolDialect& dialect, const CallForm& form,
                                                const ParameterTypes& types) {
  return std::make_unique<LiteralCallReader>(
      LiteralReader::Options{.quote = dialect.quote, .types = &types, .keywords = form.codec == Codec::keywords});
}

}  // namespace quire::dialects
