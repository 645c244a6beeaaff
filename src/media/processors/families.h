#pragma once

#include "media/processors/processor.h"

namespace quire {

// Each gets settings whose `image` and `video` already hold the changes.
using MakeProcessors = std::vector<MediumProcessor>(const ProcessorSettings& settings, const Tokenizer& tokenizer);

MakeProcessors idefics3_processors;
MakeProcessors smolvlm_processors;
MakeProcessors qwen2_vl_processors;
MakeProcessors qwen2_5_vl_processors;
MakeProcessors qwen3_vl_processors;
MakeProcessors gemma3_processors;
MakeProcessors gemma4_processors;
MakeProcessors gemma4_unified_processors;
MakeProcessors pixtral_processors;
MakeProcessors qwen3_asr_processors;
MakeProcessors voxtral_processors;

// `filler` stands for a sound, whose tokens lie between `opening` and `closing`.
MediumProcessor gemma4_sound_processor(const ProcessorSettings& settings, bool is_unified, const std::string& opening,
                                       const std::string& filler, const std::string& closing);

}  // namespace quire
