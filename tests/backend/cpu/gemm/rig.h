#pragma once

#include <vector>

#include "backend/cpu/kernel.h"
#include "backend/cpu/pages.h"

namespace quire::cpu {

struct RigOptions {
  Tier tier = available_tiers().back();
  int threads = 1;
  DType dtype = DType::bf16;
  int max_tokens = 16;
};

// Runs one Linear alone, and an Embed of its first weight if asked, on views whose neighbours are watched.
class GemmRig {
 public:
  GemmRig(Linear linear, const RigOptions& options, bool with_embed = false);

  // Both take and give dense rows.
  std::vector<float> multiply(std::span<const float> inputs);
  std::vector<float> embed(const std::vector<TokenId>& tokens);

  size_t weight_bytes() const { return weight_bytes_; }
  const std::string& note() const { return note_; }

 private:
  ValueId add_view(int width);
  std::vector<float> run(const Kernel& kernel, const Batch& batch, std::span<const float> inputs, ValueId out);

  ThreadPool pool_;
  Program program_;
  ValueId in_ = kNoValue;
  ValueId out_ = kNoValue;
  std::unique_ptr<Kernel> linear_;
  std::unique_ptr<Kernel> embed_;
  size_t weight_bytes_ = 0;
  std::string note_;
  Pages scratch_;
};

}  // namespace quire::cpu
