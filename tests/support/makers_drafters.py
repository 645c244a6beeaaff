"""The modules that predict further tokens in MiMo, MiniMax-M3, Step, Hy3 and Ling 3, as their makers store them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from safetensors.torch import load_file
from torch.nn import functional

from support.drafter_models import Chain, _norm, _random, _save
from support.random_models import CONFIGS, random_model, save_model
from support.sparse_models import publish_minimax_m3


@dataclass
class Module:
    one_layer: dict  # The settings of a model that has just the module's layer.
    prefix: str = "model.layers.3"
    names: dict = field(default_factory=dict)
    before_norm: bool = False
    own_before_norm: bool = False
    hidden_first: bool = False
    within: str = ""  # Where the layer is, beside the module's own tensors.
    publish: Callable = lambda folder: folder
    norm_offset: int = 0
    settings: dict = field(default_factory=lambda: {"num_nextn_predict_layers": 1})


_STEP_LAYER = {"layer_types": ["sliding_attention"], "rope_theta": [1e4], "partial_rotary_factors": [1.0]}
_STEP_LAYER |= {"swiglu_limits": [0.0], "swiglu_limits_shared": [0.0]}
_STEP_LISTS = {key: CONFIGS["Step3p5ForCausalLM"][key] + entry * 3 for key, entry in _STEP_LAYER.items()}

MODULES = {
    "MiMoForCausalLM": Module(
        {},
        "model.mtp_layers.0",
        {"enorm": "token_layernorm", "hnorm": "hidden_layernorm", "eh_proj": "input_proj"},
        before_norm=True,
        hidden_first=True,
    ),
    "MiMoV2FlashForCausalLM": Module(
        {"layer_types": ["sliding_attention"]},
        "model.mtp.layers.0",
        {"post_attention_layernorm": "pre_mlp_layernorm"},
        before_norm=True,
        settings={},
    ),
    "Step3p5ForCausalLM": Module(
        _STEP_LAYER,
        names={"final_layernorm": "transformer.shared_head.norm", "head": "transformer.shared_head.output"},
        before_norm=True,
        norm_offset=1,
        settings=_STEP_LISTS | {"num_nextn_predict_layers": 3},
    ),
    "MiniMaxM3VLForCausalLM": Module(
        {"layer_types": ["minimax_m3_sparse"], "mlp_layer_types": ["sparse"]},
        "model.mtp.layers.0",
        own_before_norm=True,
        within="transformer_layer.",
        publish=publish_minimax_m3,
        norm_offset=1,
        settings={"num_mtp_modules": 1},
    ),
    "HYV3ForCausalLM": Module({"mlp_layer_types": ["sparse"]}),
    "BailingMoeV3ForCausalLM": Module({"first_k_dense_replace": 0}),
}


class MakersMtp(Chain):
    """The layer and its last norm are a one-layer model of the target's family."""

    def __init__(self, target):
        self.target, self.module = target, MODULES[type(target).__name__]
        self.inner = random_model(type(target).__name__, seed=1, num_hidden_layers=1, **self.module.one_layer)
        self.has_head = "head" in self.module.names
        size = target.config.hidden_size
        self.own = _random({"enorm": [size], "hnorm": [size], "eh_proj": [size, 2 * size]})

    def first_hidden(self, streams):
        return streams[-2 if self.module.before_norm else -1]

    def forward(self, tokens, hidden):
        norm = self.inner.model.norm
        epsilon = getattr(norm, "variance_epsilon", None) or norm.eps
        both = [self.target.model.embed_tokens(tokens), hidden]
        both = [_norm(x, self.own[name], epsilon) for x, name in zip(both, ("enorm", "hnorm"), strict=True)]
        x = functional.linear(torch.cat(both[::-1] if self.module.hidden_first else both, -1), self.own["eh_proj"])
        streams = []
        with norm.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0][0, -1])):
            last = self.inner.model(inputs_embeds=x[None]).last_hidden_state[0, -1]
        own = streams[0] if self.module.before_norm or self.module.own_before_norm else last
        return (self.inner if self.has_head else self.target).lm_head(last), own

    def save(self, folder):
        inner = load_file(
            self.module.publish(save_model(self.inner, folder / "inner", "float32")) / "model.safetensors"
        )
        parts = {
            self.module.within + name.split("layers.0.")[1]: tensor
            for name, tensor in inner.items()
            if "layers.0." in name
        }
        parts |= {
            f"{name}.weight": tensor - self.module.norm_offset * ("norm" in name) for name, tensor in self.own.items()
        }
        parts["final_layernorm.weight"] = inner["model.norm.weight"]
        parts |= {"head.weight": inner["lm_head.weight"]} if self.has_head else {}
        target = self.module.publish(save_model(self.target, folder / "target", "float32"))
        tensors = load_file(target / "model.safetensors")
        for name, tensor in parts.items():
            first, rest = name.split(".", 1)
            tensors[f"{self.module.prefix}.{self.module.names.get(first, first)}.{rest}"] = tensor
        return _save(folder / "whole", json.loads((target / "config.json").read_text()) | self.module.settings, tensors)
