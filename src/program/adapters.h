#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "program/adapter_image.h"
#include "program/program.h"
#include "program/task.h"

namespace quire {

bool is_in_layer(const std::string& module);

// Puts an Adapt after the projections of every layer, and reserves `slots` slots. It runs after the other passes, and
// moves a Linear's activation and gating to its Adapt. Routers and experts are left as they are.
void take_adapters(Program& program, int slots, int max_rank);

// After that, puts one after each embedding of tokens, and after the output head of a model that generates.
void adapt_ends(Program& program, Task task);

// What a slot needs for an adapter of the greatest rank at every site.
size_t slot_bytes_of(const AdapterSpace& space);

// A module's output becomes gains * (output + scale * B * A * input), where the output is without its bias.
struct LowRank {
  int rank = 0;
  float scale = 1;
  std::vector<float> a;      // [rank][columns]
  std::vector<float> b;      // [the module's rows][rank]
  std::vector<float> gains;  // [the module's rows]; empty but for DoRA.
};

// Builds what a slot holds.
class AdapterImage {
 public:
  explicit AdapterImage(const AdapterSpace& space);

  // Each site at most once. Returns false if a number is not finite in the space's type.
  bool add(int site, const LowRank& matrices);
  // The same from the entry `index` of an image of whole modules.
  void add_part(int site, std::span<const std::byte> whole, size_t index);

  // A table of entries that stands for the image's own, and then the matrices. Only an adapter that uses the end sites
  // has entries for them here, so that the others' identity is a function of the layers alone.
  std::pair<std::vector<std::byte>, std::span<const std::byte>> identity() const;
  std::vector<std::byte> finish() { return std::move(bytes_); }

 private:
  std::byte* append_row(int width, size_t number_bytes);
  bool append_numbers(std::span<const float> numbers, DType type);
  bool append_gains(const AdapterSite& site, std::span<const float> gains);

  const AdapterSpace& space_;
  std::vector<std::byte> bytes_;
};

// The space in which adapters are read. Where `space` is a rank's part, it has a site for each whole module, and is the
// same on every rank.
AdapterSpace whole_space(const AdapterSpace& space);

// What a rank's slot holds, from an image in the whole space.
std::vector<std::byte> own_part(const AdapterSpace& space, std::span<const std::byte> whole);

}  // namespace quire
