#pragma once

#include <string>
#include <string_view>

namespace quire {

// Where a GGUF file keeps a reranker's wording. It is no Jinja, but text with the places {query} and {document}.
inline constexpr const char* kRerankTemplateKey = "tokenizer.chat_template.rerank";

// The same as a Jinja template of two messages with those roles.
std::string rerank_template(std::string_view wording);

}  // namespace quire
