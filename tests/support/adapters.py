"""Random LoRA adapters, made and saved by peft, and a server's logprobs under them."""

import copy

import numpy as np
import peft
import torch
from transformers.pytorch_utils import Conv1D

LACKING = ("lm_head", "kv_b_proj", "o_a_proj", "router", "gate", "shared_expert_gate", "pooler")


def projections(model):
    """Every linear layer that Quire can adapt, and peft too."""
    refused = {"out_proj"} if model.config.model_type == "nemotron_h" else set()
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and any(part.isdigit() for part in name.split("."))
        and not set(name.split(".")) & {*LACKING, *refused, "experts"}
    ]


def adapt(model, folder, seed=0, **settings):
    """Saves an adapter for `model`, and returns a copy of the model with it. `settings` are LoraConfig's."""
    usual = {"r": 8, "lora_alpha": 12, "target_modules": projections(model)}
    usual["fan_in_fan_out"] = any(isinstance(module, Conv1D) for module in model.modules())
    adapted = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(**usual | settings))
    torch.manual_seed(seed)
    for name, tensor in adapted.state_dict().items():
        if "lora_magnitude" in name:
            tensor *= torch.empty_like(tensor).uniform_(0.7, 1.3)
        elif "lora_" in name:
            tensor.copy_(tensor.normal_(0, 0.06).bfloat16())
    adapted.save_pretrained(folder)
    return adapted.eval()


def served_logprobs(server, name, tokens, vocabulary=331):
    """After each token but the last, [tokens][vocabulary]. The server needs `--max-logprobs -1`."""
    reply = server.complete(tokens, model=name, prompt_logprobs=vocabulary, max_tokens=1)
    rows = reply["choices"][0]["prompt_logprobs"][1:]
    return np.array([[row[str(token)]["logprob"] for token in range(vocabulary)] for row in rows])
