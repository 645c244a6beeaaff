#pragma once

#include "program/builder.h"

namespace quire {

// Each records its model and returns its output rows.
Value bert(Builder& b, const Config& c);
Value chatglm(Builder& b, const Config& c);
Value cohere(Builder& b, const Config& c);
Value cohere2(Builder& b, const Config& c);
Value deepseek_v2(Builder& b, const Config& c);
Value deepseek_v3(Builder& b, const Config& c);
Value deepseek_v32(Builder& b, const Config& c);
Value deepseek_v4(Builder& b, const Config& c);
Value gemma(Builder& b, const Config& c);
Value gemma2(Builder& b, const Config& c);
Value gemma3(Builder& b, const Config& c);
Value gemma4(Builder& b, const Config& c);
Value glm(Builder& b, const Config& c);
Value glm4(Builder& b, const Config& c);
Value mistral4(Builder& b, const Config& c);
Value glm4_moe(Builder& b, const Config& c);
Value glm5_next(Builder& b, const Config& c);
Value gpt2(Builder& b, const Config& c);
Value gpt_oss(Builder& b, const Config& c);
Value granite(Builder& b, const Config& c);
Value granite_hybrid(Builder& b, const Config& c);
Value hy_v3(Builder& b, const Config& c);
Value internlm2(Builder& b, const Config& c);
Value kimi_k3(Builder& b, const Config& c);
Value kimi_linear(Builder& b, const Config& c);
Value laguna(Builder& b, const Config& c);
Value lfm2(Builder& b, const Config& c);
Value lfm2_moe(Builder& b, const Config& c);
Value ling3(Builder& b, const Config& c);
Value llama(Builder& b, const Config& c);
Value llama4(Builder& b, const Config& c);
Value mimo(Builder& b, const Config& c);
Value mimo_v2(Builder& b, const Config& c);
Value minicpm(Builder& b, const Config& c);
Value minicpm3(Builder& b, const Config& c);
Value minimax_m2(Builder& b, const Config& c);
Value minimax_m3(Builder& b, const Config& c);
Value mistral(Builder& b, const Config& c);
Value mixtral(Builder& b, const Config& c);
Value mpnet(Builder& b, const Config& c);
Value nemotron_h(Builder& b, const Config& c);
Value olmo2(Builder& b, const Config& c);
Value olmo3(Builder& b, const Config& c);
Value whisper(Builder& b, const Config& c);
void whisper_encoder(Builder& b, const Config& c);
Value opt(Builder& b, const Config& c);
Value phi(Builder& b, const Config& c);
Value phi3(Builder& b, const Config& c);
Value phi_moe(Builder& b, const Config& c);
Value qwen2(Builder& b, const Config& c);
Value qwen3(Builder& b, const Config& c);
Value qwen3_5(Builder& b, const Config& c);
Value qwen3_5_moe(Builder& b, const Config& c);
Value qwen3_moe(Builder& b, const Config& c);
Value qwen3_next(Builder& b, const Config& c);
Value qwen4_exp(Builder& b, const Config& c);
Value roberta(Builder& b, const Config& c);
Value distilbert(Builder& b, const Config& c);
Value modernbert(Builder& b, const Config& c);
Value nomic_bert(Builder& b, const Config& c);
Value gte(Builder& b, const Config& c);
Value smollm3(Builder& b, const Config& c);
Value step3p5(Builder& b, const Config& c);
Value stablelm(Builder& b, const Config& c);

// The decoder layer within each family's module for predicting further tokens.
struct Decoder;
Value deepseek_v3_further(const Decoder& d, const Scope& layer, Value x);
Value deepseek_v32_further(const Decoder& d, const Scope& layer, Value x);
Value deepseek_v4_further(const Decoder& d, const Scope& layer, Value x);
Value glm4_moe_further(const Decoder& d, const Scope& layer, Value x);
Value hy_v3_further(const Decoder& d, const Scope& layer, Value x);
Value ling3_further(const Decoder& d, const Scope& layer, Value x);
Value mimo_further(const Decoder& d, const Scope& layer, Value x);
Value mimo_v2_further(const Decoder& d, const Scope& layer, Value x);
Value minimax_m3_further(const Decoder& d, const Scope& layer, Value x);
Value glm5_next_further(const Decoder& d, const Scope& layer, Value x);
Value qwen3_5_further(const Decoder& d, const Scope& layer, Value x);
Value qwen3_5_moe_further(const Decoder& d, const Scope& layer, Value x);
Value step3p5_further(const Decoder& d, const Scope& layer, Value x);

// The config in the words that a Decoder reads.
Config minimax_m3_settings(const Config& c);

}  // namespace quire
