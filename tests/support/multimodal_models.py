"""The text models of the multimodal architectures."""


def mrope(*section, **more):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e5, "mrope_section": list(section)} | more}


# For each stem of a class's name, its text model and what that config adds.
MULTIMODAL = {
    "Idefics3": ("LlamaForCausalLM", {}),
    "SmolVLM": ("LlamaForCausalLM", {}),
    "Qwen2VL": ("Qwen2ForCausalLM", mrope(4, 6, 6)),
    "Qwen2_5_VL": ("Qwen2ForCausalLM", mrope(4, 6, 6)),
    "Qwen3VL": ("Qwen3ForCausalLM", mrope(24, 20, 20)),
    "Qwen3VLMoe": ("Qwen3MoeForCausalLM", mrope(12, 10, 10)),
    "Qwen3_5": ("Qwen3_5ForCausalLM", mrope(4, 2, 2)),
    "Qwen3_5Moe": ("Qwen3_5MoeForCausalLM", mrope(4, 2, 2)),
    "Qwen4Exp": ("Qwen4ExpForCausalLM", mrope(4, 2, 2, partial_rotary_factor=0.25)),
    "Glm5Next": ("Glm5NextForCausalLM", {"pad_token_id": 1}),
    "Gemma3": ("Gemma3ForCausalLM", {}),
    "Gemma4": ("Gemma4ForCausalLM", {}),
    "Gemma4Unified": ("Gemma4ForCausalLM", {}),
    "Mistral3": ("MistralForCausalLM", {"model_type": "mistral"}),
    "Llama4": ("Llama4ForCausalLM", {}),
    "Glm4v": ("Glm4ForCausalLM", mrope(4, 6, 6, partial_rotary_factor=0.5) | {"head_dim": 64, "hidden_size": 384}),
}
