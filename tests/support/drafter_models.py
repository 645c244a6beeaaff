"""Small random drafters in PyTorch, and their checkpoints in each published layout.

A drafter's `logits(streams, tokens, drafts)` are those that pick each of `drafts` after `tokens`. It keeps no cache:
every call computes the whole text again.
"""

import json
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, rotate_half

from support.gguf_models import write_model
from support.random_models import random_model, save_model

EPSILON = 1e-5
DRAFT_VOCABULARY = 300


def streams_of(target, tokens):
    """What enters each layer, what leaves the last, and that after the last norm."""
    streams = []
    last = next(name for name in ("hc_head", "hyper_connection_mixer", "norm") if hasattr(target.model, name))
    modules = [*target.model.layers, getattr(target.model, last)]
    hooks = [module.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0][0])) for module in modules]
    normed = target.model(torch.tensor([tokens])).last_hidden_state[0]
    for hook in hooks:
        hook.remove()
    return [*streams, normed]


def _random(shapes):
    return {
        name: (1 + 0.2 * torch.randn(shape) if "norm" in name else 0.06 * torch.randn(shape)).bfloat16().float()
        for name, shape in shapes.items()
    }


def _norm(x, weight, epsilon=EPSILON):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + epsilon) * weight


def _numpy(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _save(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    return folder


class Chain:
    """Row p pairs a hidden state of position p with token p + 1. Past the known tokens, that state is its own."""

    def logits(self, streams, tokens, drafts):
        hidden = self.first_hidden([stream[: len(tokens) - 1] for stream in streams])
        rows = []
        for count in range(len(drafts)):
            logits, own = self.forward(torch.tensor(tokens[1:] + drafts[:count]), hidden)
            rows.append(logits)
            hidden = torch.cat([hidden, own[None]])
        return torch.stack(rows)


class DraftModel:
    def __init__(self, model):
        self.model = model

    def logits(self, streams, tokens, drafts):
        return self.model(torch.tensor([tokens + drafts[:-1]])).logits[0, len(tokens) - 1 :]


class Mtp(Chain):
    """The layer and its last norm are a one-layer model of the target's family, from transformers."""

    def __init__(self, target):
        self.target = target
        self.is_qwen = target.config.model_type.startswith("qwen")
        one = {"layer_types": ["full_attention"]} if self.is_qwen else {"first_k_dense_replace": 0}
        if hasattr(target.config, "indexer_types"):
            one["indexer_types"] = ["full"]
        self.inner = random_model(type(target).__name__, seed=1, num_hidden_layers=1, **one)
        size = target.config.hidden_size
        self.own = _random({"enorm": [size], "hnorm": [size], "eh_proj": [size, 2 * size]})

    def first_hidden(self, streams):
        return streams[-1]

    def forward(self, tokens, hidden):
        epsilon = self.target.config.rms_norm_eps
        embedded = _norm(self.target.model.embed_tokens(tokens), self.own["enorm"], epsilon)
        x = F.linear(torch.cat([embedded, _norm(hidden, self.own["hnorm"], epsilon)], -1), self.own["eh_proj"])
        last = self.inner.model(inputs_embeds=x[None]).last_hidden_state[0, -1]
        return self.target.lm_head(last), last

    def _parts(self, folder):
        """The target's config and tensors, the layer's tensors without a prefix, and the last norm."""
        inner = load_file(save_model(self.inner, folder / "inner", "float32") / "model.safetensors")
        layer = {name.split("layers.0.")[1]: tensor for name, tensor in inner.items() if "layers.0." in name}
        norm = next(tensor for name, tensor in inner.items() if name.endswith("model.norm.weight"))
        target = save_model(self.target, folder / "target", "float32")
        return json.loads((target / "config.json").read_text()), load_file(target / "model.safetensors"), layer, norm

    def save(self, folder):
        config, tensors, layer, norm = self._parts(folder)
        if self.is_qwen:
            config["mtp_num_hidden_layers"] = 1
            tensors |= {f"mtp.layers.0.{name}": tensor for name, tensor in layer.items()}
            tensors |= {"mtp.fc.weight": self.own["eh_proj"], "mtp.norm.weight": norm}
            tensors["mtp.pre_fc_norm_embedding.weight"] = self.own["enorm"] - 1
            tensors["mtp.pre_fc_norm_hidden.weight"] = self.own["hnorm"] - 1
        else:
            config["num_nextn_predict_layers"] = 1
            layer |= {f"{name}.weight": tensor for name, tensor in self.own.items()}
            layer |= {"shared_head.norm.weight": norm, "shared_head.head.weight": tensors["lm_head.weight"].clone()}
            layer["embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
            tensors |= {f"model.layers.{config['num_hidden_layers']}.{name}": value for name, value in layer.items()}
        return _save(folder / "whole", config, tensors)

    def save_gguf(self, folder, alone=False):
        """With `alone`, as the converter's --mtp writes it: without the target's layers."""
        config, tensors, layer, norm = self._parts(folder)
        last = config["num_hidden_layers"]
        tensors = {name: tensor for name, tensor in tensors.items() if not (alone and ".layers." in name)}
        tensors |= {f"model.layers.{last}.{name}": tensor for name, tensor in layer.items()}
        own = self.own | {"shared_head_norm": norm + self.is_qwen}
        return write_model(
            config | {"num_hidden_layers": last + 1},
            _numpy(tensors),
            folder / ("mtp.gguf" if alone else "whole.gguf"),
            more_keys={"nextn_predict_layers": 1},
            more_tensors=_numpy({f"blk.{last}.nextn.{name}.weight": tensor for name, tensor in own.items()}),
        )


class Standalone:
    """Llama's layers over a table of weights, which has the names of the speculators format."""

    def __init__(self, target, streams, layers, hidden_size=None, qk_norm=False, embeds=False, maps=False, **settings):
        torch.manual_seed(2)
        self.target, self.streams, self.settings = target, streams, settings
        size, vocabulary = hidden_size or target.config.hidden_size, target.config.vocab_size
        self.layer_config = {
            "model_type": "qwen3" if qk_norm else "llama",
            "vocab_size": vocabulary,
            "hidden_size": size,
            "intermediate_size": 224,
            "num_hidden_layers": layers,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 64,
            "max_position_embeddings": 2048,
            "rms_norm_eps": EPSILON,
            "rope_theta": 3e4,
        }
        self.rotary = LlamaRotaryEmbedding(transformers.LlamaConfig(**self.layer_config | {"model_type": "llama"}))
        shapes = {"fc": [size, len(streams) * target.config.hidden_size], "norm": [size]}
        shapes |= {"embed_tokens": [vocabulary, size]} if embeds else {}
        shapes |= {"lm_head": [DRAFT_VOCABULARY, size]} if maps else {}
        for index in range(layers):
            layer = {"input_layernorm": [size], "post_attention_layernorm": [size], "self_attn.o_proj": [size, 256]}
            layer |= {f"self_attn.{name}_proj": [256 if name == "q" else 128, size] for name in "qkv"}
            layer |= {f"self_attn.{name}_norm": [64] for name in "qk" if qk_norm}
            layer |= {"mlp.gate_proj": [224, size], "mlp.up_proj": [224, size], "mlp.down_proj": [size, 224]}
            shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
        self.weights = _random(shapes | self.own_shapes(size, shapes["fc"][1]))
        self.ids = torch.randperm(vocabulary)[:DRAFT_VOCABULARY].sort().values if maps else None

    def layer(self, index):
        prefix = f"layers.{index}."
        own = {name.split(".")[-1]: weight for name, weight in self.weights.items() if name.startswith(prefix)}
        return SimpleNamespace(**own)

    def embed(self, tokens):
        return self.weights.get("embed_tokens", self.target.model.embed_tokens.weight)[tokens]

    def attend(self, layer, x, visible):
        """For the last rows of `x`, one for each row of `visible`."""
        q, k, v = (
            F.linear(x, w).unflatten(-1, (-1, 64)).transpose(0, 1) for w in (layer.q_proj, layer.k_proj, layer.v_proj)
        )
        if hasattr(layer, "q_norm"):
            q, k = _norm(q, layer.q_norm), _norm(k, layer.k_norm)
        cos, sin = self.rotary(x, torch.arange(len(x))[None])
        q, k = (part * cos + rotate_half(part) * sin for part in (q, k))
        out = F.scaled_dot_product_attention(q[:, -len(visible) :], k, v, visible, enable_gqa=True)
        return F.linear(out.transpose(0, 1).flatten(1), layer.o_proj)

    def feed(self, layer, x):
        x = _norm(x, layer.post_attention_layernorm)
        return F.linear(F.silu(F.linear(x, layer.gate_proj)) * F.linear(x, layer.up_proj), layer.down_proj)

    def head(self, x):
        if self.ids is None:
            return self.target.lm_head(x)
        logits = torch.full((*x.shape[:-1], self.layer_config["vocab_size"]), -torch.inf)
        logits[..., self.ids] = F.linear(x, self.weights["lm_head"])
        return logits

    def tensors(self):
        tensors = {f"{name}.weight": weight.bfloat16() for name, weight in self.weights.items()}
        if self.ids is not None:
            tensors["d2t"] = self.ids - torch.arange(len(self.ids))
            tensors["t2d"] = torch.isin(torch.arange(self.layer_config["vocab_size"]), self.ids)
        return tensors

    def sizes(self):
        drafted = self.layer_config["vocab_size"] if self.ids is None else len(self.ids)
        return {"draft_vocab_size": drafted, "target_hidden_size": self.target.config.hidden_size}

    def save_speculators(self, folder, method, architecture, settings, layer_settings=None):
        config = {
            "architectures": [architecture],
            "speculators_model_type": method,
            "speculators_config": {"algorithm": method, "proposal_methods": [{"speculative_tokens": 3}]},
            "transformer_layer_config": self.layer_config | (layer_settings or {}),
        }
        return _save(folder / "drafter", config | self.sizes() | settings, self.tensors())

    def write_gguf(self, folder, method, like, own_names, keys):
        """`own_names` are GGUF's for the tensors that a model of the architecture `like` lacks."""
        usual = {name: weight for name, weight in self.weights.items() if name not in own_names}
        usual = {f"{'' if name == 'lm_head' else 'model.'}{name}.weight": weight for name, weight in usual.items()}
        more = {f"{stored}.weight": self.weights[name] for name, stored in own_names.items() if name in self.weights}
        more |= {} if self.ids is None else {"d2t": self.ids}
        tokens = [f"t{index}" for index in range(self.layer_config["vocab_size"])]
        keys |= {"target_layers": self.streams, "tokenizer.ggml.tokens": tokens, "vocab_size": None}
        config = self.layer_config | {"architectures": [like]}
        return write_model(config, _numpy(usual), folder / "drafter.gguf", None, keys, _numpy(more), method)


class Eagle3(Standalone, Chain):
    def own_shapes(self, size, mixed):
        shapes = {f"layers.0.self_attn.{name}_proj": [256 if name == "q" else 128, 2 * size] for name in "qkv"}
        shapes |= {"input_norm": [mixed]} if self.settings.get("norm_before_fc") else {}
        shapes |= {f"fc_norm.{index}": [mixed // 3] for index in range(3) if self.settings.get("fc_norm")}
        return shapes | {"layers.0.hidden_norm": [size]}

    def first_hidden(self, streams):
        parts = [streams[index] for index in self.streams]
        if self.settings.get("fc_norm"):
            parts = [_norm(part, self.weights[f"fc_norm.{index}"]) for index, part in enumerate(parts)]
        x = torch.cat(parts, -1)
        return F.linear(_norm(x, self.weights["input_norm"]) if "input_norm" in self.weights else x, self.weights["fc"])

    def forward(self, tokens, x):
        causal = torch.ones(len(x), len(x), dtype=torch.bool).tril()
        for index in range(self.layer_config["num_hidden_layers"]):
            layer = self.layer(index)
            if index == 0:
                normed = _norm(x, layer.hidden_norm)
                x = normed if self.settings.get("norm_before_residual") else x
                inputs = torch.cat([_norm(self.embed(tokens), layer.input_layernorm), normed], -1)
            else:
                inputs = _norm(x, layer.input_layernorm)
            x = x + self.attend(layer, inputs, causal)
            x = x + self.feed(layer, x)
        normed = _norm(x[-1], self.weights["norm"])
        return self.head(normed), normed if self.settings.get("norm_output") else x[-1]

    def save(self, folder, **settings):
        """As its makers and SpecForge do."""
        config = self.layer_config | {"architectures": ["LlamaForCausalLMEagle3"]} | self.sizes() | self.settings
        tensors = {name.replace("layers.0.", "midlayer."): tensor for name, tensor in self.tensors().items()}
        return _save(folder / "drafter", config | settings, tensors)

    def save_as_speculator(self, folder):
        settings = self.settings | {"eagle_aux_hidden_state_layer_ids": self.streams}
        return self.save_speculators(folder, "eagle3", "Eagle3Speculator", settings)

    def save_gguf(self, folder):
        names = {"fc": "fc", "input_norm": "enc.output_norm", "layers.0.hidden_norm": "blk.0.attn_norm_2"}
        keys = self.settings | {"target_hidden_size": self.target.config.hidden_size}
        return self.write_gguf(folder, "eagle3", "LlamaForCausalLM", names, keys)


class Dflash(Standalone):
    MASK = 7
    WINDOW = 24

    def __init__(self, target, streams, slides, block, causal_windows=True, **options):
        super().__init__(target, streams, len(slides), qk_norm=True, **options)
        self.slides, self.block, self.causal_windows = slides, block, causal_windows

    def own_shapes(self, size, mixed):
        return {"hidden_norm": [size]}

    def logits(self, streams, tokens, drafts):
        known = len(tokens) - 1
        mixed = F.linear(torch.cat([streams[index][:known] for index in self.streams], -1), self.weights["fc"])
        context = _norm(mixed, self.weights["hidden_norm"])
        x = self.embed(torch.tensor([tokens[-1]] + [self.MASK] * (self.block - 1)))
        distance = torch.arange(known, known + self.block)[:, None] - torch.arange(known + self.block)
        windowed = (distance < self.WINDOW) & ((distance >= 0) | (not self.causal_windows))
        for index, slides in enumerate(self.slides):
            layer = self.layer(index)
            visible = windowed if slides else torch.ones_like(windowed)
            x = x + self.attend(layer, torch.cat([context, _norm(x, layer.input_layernorm)]), visible)
            x = x + self.feed(layer, x)
        return self.head(_norm(x, self.weights["norm"]))[1 : 1 + len(drafts)]

    def windows(self):
        types = np.where(self.slides, "sliding_attention", "full_attention").tolist()
        return {"layer_types": types, "sliding_window": self.WINDOW if any(self.slides) else None}

    def save(self, folder, **settings):
        own = {"mask_token_id": self.MASK, "target_layer_ids": [index - 1 for index in self.streams]}
        config = self.layer_config | self.windows() | {"architectures": ["DFlashDraftModel"], "dflash_config": own}
        config |= {"block_size": self.block, "num_target_layers": self.target.config.num_hidden_layers}
        return _save(folder / "drafter", config | settings, self.tensors())

    def save_as_speculator(self, folder):
        settings = {"aux_hidden_state_layer_ids": self.streams, "mask_token_id": self.MASK, "block_size": self.block}
        settings["sliding_window_non_causal"] = not self.causal_windows
        return self.save_speculators(folder, "dflash", "DFlashDraftModel", settings, self.windows())

    def save_gguf(self, folder):
        keys = {"block_size": self.block, "tokenizer.ggml.mask_token_id": self.MASK}
        keys |= {"attention.sliding_window": self.WINDOW, "attention.sliding_window_pattern": self.slides}
        return self.write_gguf(
            folder, "dflash", "Qwen3ForCausalLM", {"fc": "fc", "hidden_norm": "enc.output_norm"}, keys
        )
