"""The modules of GLM-5.3 and Qwen4 that predict further tokens, from transformers' layers, joined as vLLM joins them.

Their indexers are left out, as they are in Quire. That changes nothing up to the indexer's budget.
"""

import json
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from support.drafter_models import Chain, _norm, _random, _save
from support.random_models import random_model, save_model


def _stored(model, folder):
    return load_file(save_model(model, folder, "float32") / "model.safetensors")


def _under(tensors, part):
    return {name.split(part)[1]: tensor for name, tensor in tensors.items() if part in name}


class Glm5NextMtp(Chain):
    def __init__(self):
        self.whole = random_model("Glm5NextForCausalLM")
        self.target = SimpleNamespace(model=self.whole.model.language_model)
        one = {"layer_types": ["full_attention"], "mlp_layer_types": ["sparse"], "indexer_types": ["full"]}
        self.inner = random_model("Glm5NextForCausalLM", seed=1, num_hidden_layers=1, index_topk=512, **one)
        size = self.target.model.config.hidden_size
        self.own = _random({"enorm": [size], "hnorm": [size], "eh_proj": [size, 2 * size], "shared_head.norm": [size]})

    def first_hidden(self, streams):
        return streams[-1]

    def forward(self, tokens, hidden):
        model, layer = self.target.model, self.inner.model.language_model.layers[0]
        epsilon = model.config.rms_norm_eps
        both = [
            _norm(model.embed_tokens(tokens), self.own["enorm"], epsilon),
            _norm(hidden, self.own["hnorm"], epsilon),
        ]
        x = F.linear(torch.cat(both, -1), self.own["eh_proj"])[None]
        x = x + layer.self_attn(layer.input_layernorm(x), torch.ones(x.shape[:2], dtype=torch.bool))[0]
        x = x[:, -1:] + layer.mlp(layer.post_attention_layernorm(x[:, -1:]))
        last = _norm(x[0, 0], self.own["shared_head.norm"], epsilon)
        return self.whole.lm_head(last), last

    def save(self, folder):
        tensors = _stored(self.whole, folder / "target")
        config = json.loads((folder / "target/config.json").read_text())
        config["text_config"]["num_nextn_predict_layers"] = 1
        layer = _under(_stored(self.inner, folder / "inner"), "language_model.layers.0.")
        layer = {name: tensor for name, tensor in layer.items() if not name.startswith("hc_")}
        layer |= {f"{name}.weight": tensor for name, tensor in self.own.items()}
        prefix = f"model.language_model.layers.{config['text_config']['num_hidden_layers']}."
        return _save(folder / "whole", config, tensors | {prefix + name: tensor for name, tensor in layer.items()})


class Qwen4Mtp(Chain):
    def __init__(self):
        self.target = random_model("Qwen4ExpForCausalLM")
        one = {"num_hidden_layers": 1, "layer_types": ["full_attention"], "ple_layer_ids": []}
        self.inner = random_model("Qwen4ExpForCausalLM", seed=1, **one)
        self.inner.model.layers[0].self_attn.indexer.forward = lambda *_: 0
        size, streams = self.target.config.hidden_size, self.target.config.hc_count
        norms = {"pre_fc_norm_embedding": [size], "pre_fc_norm_hidden": [streams * size]}
        self.own = _random(norms | {"fc_embedding": [size, size], "fc_hidden": [size, size]})

    def first_hidden(self, streams):
        return streams[-2]

    def forward(self, tokens, hidden):
        model, epsilon = self.inner.model, self.target.config.rms_norm_eps
        embedded = _norm(self.target.model.embed_tokens(tokens), self.own["pre_fc_norm_embedding"], epsilon)
        streams = _norm(hidden, self.own["pre_fc_norm_hidden"], epsilon).unflatten(1, (-1, embedded.shape[1]))
        x = F.linear(streams, self.own["fc_hidden"]) + F.linear(embedded, self.own["fc_embedding"])[:, None]
        rotations = model.rotary_emb(x, torch.arange(len(x)).expand(3, 1, -1))
        causal = torch.full((1, 1, len(x), len(x)), -torch.inf).triu(1)
        last = model.layers[0](x.flatten(1)[None], rotations, causal)[0, -1]
        return self.target.lm_head(model.hyper_connection_mixer(last)), last

    def save(self, folder):
        tensors = _stored(self.target, folder / "target")
        config = json.loads((folder / "target/config.json").read_text()) | {"mtp_num_hidden_layers": 1}
        inner = _stored(self.inner, folder / "inner")
        for part in ("layers.0.", "hyper_connection_mixer."):
            tensors |= {f"mtp.{part}{name}": tensor for name, tensor in _under(inner, part).items()}
        tensors |= {f"mtp.{name}.weight": tensor - int("norm" in name) for name, tensor in self.own.items()}
        return _save(folder / "whole", config, tensors)
