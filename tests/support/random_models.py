"""Small random checkpoints, written by transformers."""

import copy

import torch
import transformers

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 50000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}

_DECODER = {
    "vocab_size": 331,
    "hidden_size": 192,
    "intermediate_size": 272,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}

# For each architecture, a config whose sizes are uneven and all different.
CONFIGS = {
    "LlamaForCausalLM": _DECODER | {"head_dim": 64, "rope_parameters": LLAMA3_ROPE},
    "Qwen2ForCausalLM": _DECODER | {"tie_word_embeddings": True},
    "Qwen3ForCausalLM": _DECODER | {"head_dim": 128, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    "GPT2LMHeadModel": {"vocab_size": 331, "n_embd": 192, "n_layer": 3, "n_head": 3, "n_positions": 4096},
}


def random_model(architecture, dtype="bfloat16", seed=0, **overrides):
    """A model in fp32 whose weights `dtype` holds exactly. Norms and biases are random too: ones and zeros would hide
    a missing term."""
    model_class = getattr(transformers, architecture)
    settings = copy.deepcopy(CONFIGS[architecture] | {"bos_token_id": 1, "eos_token_id": 2} | overrides)
    torch.manual_seed(seed)
    model = model_class(model_class.config_class(**settings)).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() == 2:
                parameter.normal_(0, 0.06)
            else:
                parameter.normal_(0 if name.endswith("bias") else 1, 0.2)
            parameter.copy_(parameter.to(getattr(torch, dtype)))
    return model


def save_model(model, folder, dtype="bfloat16", **options):
    """Writes safetensors and a config, but no tokenizer. `model` is left as it was."""
    copy.deepcopy(model).to(getattr(torch, dtype)).save_pretrained(folder, **options)
    return folder
