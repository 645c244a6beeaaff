#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "serving/flags/syntax/flags.h"

namespace quire {

// The parts of vLLM's command-line syntax that CLI11 lacks.

std::vector<std::string> split(const std::string& text, char separator);

std::string with_dashes(std::string name);

// 3 and true are what they look like; anything that is not JSON is a string.
Json json_or_text(const std::string& text);

// "--quantization" and "-q" from "--quantization,-q".
std::vector<std::string> names_of(const Flag& flag);

// Null where no flag has that name.
const Flag* find_flag(const Flags& flags, const std::string& name);

struct SpeltFlag {
  const Flag* flag = nullptr;
  bool negated = false;  // It is a toggle's --no- form.
};

// The flag with that name or else, as in Python's argparse, the only one whose name starts so. Fails where there is
// none, and suggests one.
SpeltFlag resolve_flag(const Flags& flags, const std::string& name);

// Turns underscores in names into dashes, "-tp" and "--tensor-par" into the whole name, and the dotted keys of a JSON
// flag, as in "--name.key value" and "--name.list+ a,b", into one value. Fails where a flag is unknown or lacks its
// value.
std::vector<std::string> normalize_arguments(const Flags& flags, std::vector<std::string> arguments);

// A YAML document as JSON, with its aliases written out.
Json parse_yaml(const std::string& text);

struct Setting {
  const Flag* flag = nullptr;
  std::vector<std::string> values;
};

// Reads a YAML map from flags' names, without their leading dashes, to their values.
std::vector<Setting> read_settings(const Flags& flags, const std::string& text);
std::vector<Setting> read_config_file(const Flags& flags, const std::filesystem::path& path);

}  // namespace quire
