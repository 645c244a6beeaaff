#pragma once

#include <functional>
#include <string>

// The ways in which quantisation configs pick out modules such as "model.layers.0.mlp.up_proj".
namespace quire::safetensors {

using Pattern = std::function<bool(const std::string& module)>;

Pattern exact_name(std::string name);

// Matches a run of whole dotted parts anywhere in the name; "*" stands for any text. So "mlp" matches each MLP's
// projections, and "gate" does not match "gate_proj".
Pattern name_parts(const std::string& parts);

// Matches at the start of the name, as Python's re.match does. `origin` names the config in errors.
Pattern regular_expression(const std::string& expression, const std::string& origin);

}  // namespace quire::safetensors
