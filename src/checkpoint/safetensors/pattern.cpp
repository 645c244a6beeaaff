#include "checkpoint/safetensors/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>

#include <memory>

#include "base/error.h"

namespace quire::safetensors {

Pattern exact_name(std::string name) {
  return [name = std::move(name)](const std::string& module) { return module == name; };
}

Pattern name_parts(const std::string& parts) {
  // A mixture tries each pattern on tens of thousands of names, and a plain search rules most of them out.
  return
      [glob = "*." + parts + ".*", start = parts.substr(0, parts.find_first_of("*?[\\"))](const std::string& module) {
        return module.find(start) != std::string::npos && fnmatch(glob.c_str(), ("." + module + ".").c_str(), 0) == 0;
      };
}

Pattern regular_expression(const std::string& expression, const std::string& origin) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()),
                                                       expression.size(), PCRE2_ANCHORED, &error, &offset, nullptr),
                                         pcre2_code_free);
  if (!code) fail("{}: the pattern '{}' is no valid regular expression, at offset {}", origin, expression, offset);
  return [=](const std::string& module) {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                    pcre2_match_data_free);
    const int result =
        pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0, 0, match.get(), nullptr);
    if (result < PCRE2_ERROR_NOMATCH) fail("{}: the pattern '{}' is too costly to match", origin, expression);
    return result >= 0;
  };
}

}  // namespace quire::safetensors
