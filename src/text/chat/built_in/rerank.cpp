#include "text/chat/built_in/rerank.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"

namespace quire {

std::string rerank_template(std::string_view wording) {
  std::string source = R"({% if messages | map(attribute='role') | list != ['query', 'document'] %})"
                       R"({{ raise_exception('this model scores a query with a document; use /rerank or /score') }})"
                       R"({% endif %})";
  while (!wording.empty()) {
    const size_t query = wording.find("{query}");
    const size_t place = std::min(query, wording.find("{document}"));
    source += fmt::format("{{{{ {} }}}}", dump_json(wording.substr(0, place)));
    if (place == std::string_view::npos) break;
    source += place == query ? "{{ messages[0].content }}" : "{{ messages[1].content }}";
    wording.remove_prefix(wording.find('}', place) + 1);
  }
  return source;
}

}  // namespace quire
