"""Nemotron 3's module for predicting further tokens, as vLLM reads it."""

import json

from safetensors.torch import load_file

from support.drafter_models import Mtp, _numpy, _random, _save
from support.gguf_models import _stacked
from support.mamba_models import write_as_gguf
from support.random_models import random_model, save_model


class NemotronMtp(Mtp):
    """Its two layers and last norm are a model of the target's family, from transformers."""

    def __init__(self, target):
        self.target = target
        # These are the names under which the other families have them.
        target.config.rms_norm_eps = target.config.layer_norm_epsilon
        vars(target.model).update(embed_tokens=target.model.embeddings, norm=target.model.norm_f)
        layers = {"num_hidden_layers": 2, "layers_block_type": ["attention", "moe"]}
        self.inner = random_model("NemotronHForCausalLM", seed=1, **layers)
        size = target.config.hidden_size
        self.own = _random({"enorm": [size], "hnorm": [size], "eh_proj": [size, 2 * size]})

    def _parts(self, folder):
        """The config, the target's tensors, and the module's under mtp.layers."""
        inner = load_file(save_model(self.inner, folder / "inner", "float32") / "model.safetensors")
        own = {name.replace("backbone", "mtp"): tensor for name, tensor in inner.items() if ".layers." in name}
        own |= {f"mtp.layers.0.{name}.weight": tensor for name, tensor in self.own.items()}
        own["mtp.layers.1.final_layernorm.weight"] = inner["backbone.norm_f.weight"]
        target = save_model(self.target, folder / "target", "float32")
        config = json.loads((target / "config.json").read_text()) | {"num_nextn_predict_layers": 1}
        return config, load_file(target / "model.safetensors"), own

    def save(self, folder):
        config, tensors, own = self._parts(folder)
        return _save(folder / "whole", config, tensors | own)

    def save_gguf(self, folder):
        config, tensors, own = self._parts(folder)
        last = len(config["layers_block_type"])
        apart = {f"nextn.{name}": own.pop(f"mtp.layers.0.{name}.weight") for name in self.own}
        apart["nextn.shared_head_norm"] = own.pop("mtp.layers.1.final_layernorm.weight")
        apart["post_attention_norm"] = own.pop("mtp.layers.1.norm.weight")
        tensors |= {f"backbone.layers.{last}.{name.split('.', 3)[3]}": tensor for name, tensor in own.items()}
        config["layers_block_type"].append("attention and moe")
        more = _numpy({f"blk.{last}.{name}.weight": tensor for name, tensor in apart.items()})
        return write_as_gguf(config, _stacked(_numpy(tensors)), folder / "whole.gguf", more)
