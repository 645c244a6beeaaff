#pragma once

#include <memory>
#include <vector>

#include "base/source_rows.h"

namespace quire {

class Builder;
class Scope;
struct Value;

// Lays a window's features, [frames][bands], out as the encoder reads them.
std::shared_ptr<const SourceRows> whisper_source(std::vector<float> features, int bands);

// The encoder's two convolutions, of fed rows of five frames. A row's position on the first axis is its place.
Value whisper_convolutions(const Scope& encoder, Builder& b, int bands, int hidden, int rows);

}  // namespace quire
