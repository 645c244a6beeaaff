#pragma once

#include "engine/load/loaded_model.h"
#include "engine/random_checkpoint.h"

// A test program that starts more of itself through Open MPI, so that its tests can load models on several ranks.
namespace quire {

// The program's main(). Rank 0 runs the tests that `filter` names, unless the command line has a filter.
int run_job(int argc, char** argv, const std::string& filter);

// Loads a random checkpoint on as many ranks as `options` asks for. Their caches start as NaN. Any number of models may
// be loaded at once.
LoadedModel load_on_ranks(std::string_view architecture, const ModelShape& shape, const Encoding& encoding,
                          EngineOptions options);

// For the same-bits suite.
inline LoadedModel load_on_two_ranks(std::string_view architecture, const ModelShape& shape, const Encoding& encoding,
                                     EngineOptions options) {
  options.backend.parallel.tensor = 2;
  return load_on_ranks(architecture, shape, encoding, std::move(options));
}

// Of that suite, a dense, a mixture, a latent, a hybrid and a sparse family, GPT-2, and a K-quant.
inline constexpr const char* kUsualRankTests =
    "Ranks.*:Each/SameBits.HoweverItIsRun/LlamaForCausalLM:*IsRun/Qwen3MoeForCausalLM:*IsRun/DeepseekV3ForCausalLM:"
    "*IsRun/Qwen3NextForCausalLM:*IsRun/GPT2LMHeadModel:*IsRun/GlmMoeDsaForCausalLM:*IsRun/Q4_K_*";

}  // namespace quire
