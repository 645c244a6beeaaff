#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "program/adapter_image.h"
#include "program/program.h"

namespace quire {

bool is_in_layer(const std::string& module);

// Puts an Adapt after the projections of every layer, and reserves `slots` slots. It runs after the other passes, and
// moves a Linear's activation and gating to its Adapt. Heads, routers and experts are left as they are.
void take_adapters(Program& program, int slots, int max_rank);

// What a slot needs for an adapter of the greatest rank at every site.
size_t slot_bytes_of(const AdapterSpace& space);

// What an adapter adds to a module's output is scale * B * A * input.
struct LowRank {
  int rank = 0;
  float scale = 1;
  std::vector<float> a;  // [rank][columns]
  std::vector<float> b;  // [the module's rows][rank]
};

// Builds what a slot holds.
class AdapterImage {
 public:
  explicit AdapterImage(const AdapterSpace& space);

  // Each site at most once. Returns false if a number is not finite in the space's type.
  bool add(int site, const LowRank& matrices);
  std::vector<std::byte> finish() { return std::move(bytes_); }

 private:
  bool append_row(std::span<const float> numbers);

  const AdapterSpace& space_;
  std::vector<std::byte> bytes_;
};

}  // namespace quire
