"""A multimodal checkpoint, as transformers saves it, serves its text model."""

import copy

import numpy as np
import pytest
import torch
import transformers
from support import oracle
from support.random_models import CONFIGS, randomise, save_model

TOKENS = np.random.default_rng(0).integers(3, 331, 60).tolist()
SMALL_TOWER = {
    "depth": 1,
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "embed_dim": 32,
    "intermediate_size": 32,
    "num_heads": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "out_hidden_size": 192,
    "projector_input_dim": 32,
    "projector_output_dim": 32,
    "vision_output_dim": 32,
}


def mrope(*section, **more):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e5, "mrope_section": list(section)} | more}


# For each stem of a class's name, its text model and what that config adds.
MODELS = {
    "Qwen2VL": ("Qwen2ForCausalLM", mrope(4, 6, 6)),
    "Qwen2_5_VL": ("Qwen2ForCausalLM", mrope(4, 6, 6)),
    "Qwen3VL": ("Qwen3ForCausalLM", mrope(24, 20, 20)),
    "Qwen3VLMoe": ("Qwen3MoeForCausalLM", mrope(12, 10, 10)),
    "Qwen3_5": ("Qwen3_5ForCausalLM", mrope(4, 2, 2)),
    "Qwen3_5Moe": ("Qwen3_5MoeForCausalLM", mrope(4, 2, 2)),
    "Gemma3": ("Gemma3ForCausalLM", {}),
    "Gemma4": ("Gemma4ForCausalLM", {}),
    "Mistral3": ("MistralForCausalLM", {"model_type": "mistral"}),
    "Llama4": ("Llama4ForCausalLM", {}),
    "Glm4v": ("Glm4ForCausalLM", mrope(4, 6, 6, partial_rotary_factor=0.5) | {"head_dim": 64, "hidden_size": 384}),
}


@pytest.mark.parametrize("stem", MODELS)
def test_the_text_model_matches_transformers(stem, tmp_path):
    model_class = getattr(transformers, f"{stem}ForConditionalGeneration")
    architecture, settings = MODELS[stem]
    text = copy.deepcopy(CONFIGS[architecture] | settings | {"pad_token_id": 0})
    tower = {key: value for key, value in SMALL_TOWER.items() if key != "embed_dim" or stem == "Qwen2VL"}
    config = model_class.config_class(text_config=text, vision_config=tower)
    torch.manual_seed(0)
    model = randomise(model_class._from_config(config, attn_implementation="eager", experts_implementation="eager"))

    result = oracle.run_probe(save_model(model, tmp_path), TOKENS, "--device", "cpu", "--dtype", "float32")
    assert result.returncode == 0, result.stderr.decode()[-300:]
    assert b"runs its text model alone" in result.stderr
    logits = np.frombuffer(result.stdout, np.float32).reshape(len(TOKENS), -1)
    error = oracle.worst_logprob_error(oracle.transformers_logits(model, TOKENS), logits)
    assert error <= oracle.RANDOM_MODEL_TOLERANCE
