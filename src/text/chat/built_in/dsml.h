#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace quire {

// A template for a DeepSeek model that writes its calls in DSML. `turns` may use each of `texts` by its name, and
// `call_block(calls, tag)`, which prints a message's calls, if it has any, within the element `tag`.
std::string dsml_template(std::initializer_list<std::pair<std::string_view, std::string_view>> texts,
                          std::string_view turns);

}  // namespace quire
