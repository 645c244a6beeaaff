"""Families as their makers publish them, where transformers has them under other names or not at all."""

import json
from types import SimpleNamespace

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

from support.plain_models import rotate

_EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 48}
_LONGROPE = {"short_factor": torch.linspace(1, 2, 16).tolist(), "long_factor": [3.0] * 16}
_MSCALES = dict.fromkeys(["short_mscale", "long_mscale"], 1.243163121016122)

# What each adds to the common sizes. The limits are low enough to be reached.
DECODERS = {
    "SmolLM3ForCausalLM": {"num_hidden_layers": 4},
    "MiMoForCausalLM": {},
    "MiMoV2FlashForCausalLM": _EXPERTS
    | {"n_routed_experts": 7, "num_key_value_heads": 1, "head_dim": 48, "v_head_dim": 32, "sliding_window": 37}
    | {"layer_types": ["full_attention", "sliding_attention", "full_attention"]},
    "PhimoeForCausalLM": {"num_local_experts": 5, "intermediate_size": 80, "sliding_window": 4096}
    | {"attention_bias": True, "lm_head_bias": True, "rope_theta": 1e4}
    | {"rope_scaling": {"rope_type": "longrope", "original_max_position_embeddings": 512} | _LONGROPE | _MSCALES},
    "HYV3ForCausalLM": _EXPERTS | {"num_experts": 7, "head_dim": 64, "num_shared_experts": 2},
    "Step3p5ForCausalLM": {
        "pad_token_id": 0,
        "head_dim": 64,
        "num_attention_groups": 2,
        "attention_other_setting": {"attention_type": "sliding_attention", "num_attention_heads": 8},
        "layer_types": ["full_attention", "sliding_attention", "full_attention"],
        "sliding_window": 37,
        "rope_theta": [5e4, 1e4, 5e4],
        "partial_rotary_factors": [0.5, 1.0, 0.5],
        "rope_scaling": {"rope_type": "llama3", "factor": 2.0, "original_max_position_embeddings": 128}
        | {"low_freq_factor": 1.0, "high_freq_factor": 32.0},
        "yarn_only_types": ["full_attention"],
        "moe_layers_enum": "1,2",
        "moe_num_experts": 7,
        "moe_top_k": 3,
        "moe_intermediate_size": 48,
        "share_expert_dim": 56,
        "moe_router_scaling_factor": 1.5,
        "swiglu_limits": [0.0, 0.0, 0.7],
        "swiglu_limits_shared": [0.9, 0.0, 0.5],
    },
    "BailingMoeV3ForCausalLM": _EXPERTS
    | {"num_experts": 12, "n_group": 3, "topk_group": 2, "routed_scaling_factor": 1.5, "norm_topk_prob": True}
    | {"num_shared_experts": 2, "moe_shared_expert_intermediate_size": 40, "first_k_dense_replace": 1}
    | {"expert_swiglu_limit_list": [0, 0, 0.7], "share_expert_swiglu_limit_list": [0, 0.5, None]}
    | {"q_lora_rank": 56, "kv_lora_rank": 48, "qk_nope_head_dim": 24, "qk_rope_head_dim": 16, "v_head_dim": 40}
    | {"rope_theta": 6e4, "partial_rotary_factor": 0.5, "gated_attention_proj_granularity_type": "head_wise"}
    | {"head_dim": 32, "short_conv_kernel_size": 4, "no_kda_lora": True, "kda_safe_gate": True, "kda_lower_bound": -5}
    | {"layer_group_size": 2, "rms_norm_eps": 1e-5},
}

# What the maker's config of that MiMo-V2 has in place of transformers' keys.
MAKERS_MIMO_V2 = {"hybrid_layer_pattern": [0, 1, 0], "sliding_window_size": 37, "topk_method": "noaux_tc"}
MAKERS_MIMO_V2 |= {"swa_num_attention_heads": 6, "swa_num_key_value_heads": 2, "swa_head_dim": 48, "swa_v_head_dim": 32}
MAKERS_MIMO_V2 |= {"rope_theta": 5e6, "swa_rope_theta": 1e4, "partial_rotary_factor": 0.334}


class MakersModel(nn.Module):
    """As much of a transformers model as the tests use, around a `model` that gives hidden states."""

    def __init__(self, settings, model):
        super().__init__()
        self.settings, self.config, self.model = settings, SimpleNamespace(**settings), model
        self.lm_head = nn.Linear(settings["hidden_size"], settings["vocab_size"], bias=False)

    def forward(self, tokens):
        return SimpleNamespace(logits=self.lm_head(self.model(tokens).last_hidden_state))

    def published(self):
        """Views of the weights, under their makers' names."""
        return self.state_dict()

    def save_pretrained(self, folder, **_):
        folder.mkdir(exist_ok=True, parents=True)
        save_file(
            {name: view.contiguous().clone() for name, view in self.published().items()}, folder / "model.safetensors"
        )
        dtype = str(self.lm_head.weight.dtype).removeprefix("torch.")
        config = self.settings | {"architectures": [type(self).__name__], "torch_dtype": dtype}
        (folder / "config.json").write_text(json.dumps(config))

    @classmethod
    def from_pretrained(cls, folder, dtype, **_):
        settings = json.loads((folder / "config.json").read_text())
        model = cls({key: value for key, value in settings.items() if key != "torch_dtype"})
        stored = load_file(folder / "model.safetensors")
        for name, view in model.published().items():
            view.copy_(stored[name])
        for parameter in model.parameters():
            parameter.data = parameter.data.to(getattr(torch, dtype))
        return model.eval()


def _from_transformers(model_class, config_class, settings):
    config = config_class(**json.loads(json.dumps(settings)))
    return model_class._from_config(config, attn_implementation="eager")


class MiMoForCausalLM(MakersModel):
    def __init__(self, settings):
        super().__init__(settings, _from_transformers(transformers.Qwen2Model, transformers.Qwen2Config, settings))


class Step3p5ForCausalLM(MakersModel):
    def __init__(self, settings):
        model = _from_transformers(transformers.Step3p7TextModel, transformers.Step3p7TextConfig, settings)
        super().__init__(settings, model)

    def published(self):
        names = {"mlp.gate.weight": "moe.gate.weight", "mlp.gate.e_score_correction_bias": "moe.router_bias"}
        names |= {"mlp.experts.down_proj": "moe.down_proj.weight", "mlp.shared_experts": "share_expert"}
        tensors = {}
        for name, tensor in self.state_dict().items():
            if name.endswith("mlp.experts.gate_up_proj"):
                for part, half in zip(("gate", "up"), tensor.chunk(2, dim=1), strict=True):
                    tensors[name.replace("mlp.experts.gate_up_proj", f"moe.{part}_proj.weight")] = half
            else:
                tensors[next((name.replace(old, new) for old, new in names.items() if old in name), name)] = tensor
        return tensors


def _linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


class _LimitedMlp(nn.Module):
    def __init__(self, c, inner, limit=None):
        super().__init__()
        self.gate_proj, self.up_proj = _linear(c.hidden_size, inner), _linear(c.hidden_size, inner)
        self.down_proj, self.limit = _linear(inner, c.hidden_size), limit or torch.inf

    def forward(self, x):
        gate = functional.silu(self.gate_proj(x)).clamp(max=self.limit)
        return self.down_proj(gate * self.up_proj(x).clamp(-self.limit, self.limit))


class _LingMixture(nn.Module):
    def __init__(self, c, index):
        super().__init__()
        self.c, self.gate = c, _linear(c.hidden_size, c.num_experts)
        self.gate.expert_bias = nn.Parameter(torch.zeros(c.num_experts))
        limit = c.expert_swiglu_limit_list[index]
        self.experts = nn.ModuleList(_LimitedMlp(c, c.moe_intermediate_size, limit) for _ in range(c.num_experts))
        shared = c.moe_shared_expert_intermediate_size * c.num_shared_experts
        self.shared_experts = _LimitedMlp(c, shared, c.share_expert_swiglu_limit_list[index])

    def forward(self, x):
        scores = functional.linear(x.float(), self.gate.weight.float()).sigmoid()
        ranks = (scores + self.gate.expert_bias).unflatten(-1, (self.c.n_group, -1))
        groups = ranks.topk(2).values.sum(-1)
        barred = groups < groups.topk(self.c.topk_group).values[:, -1:]
        chosen = ranks.masked_fill(barred[..., None], -torch.inf).flatten(1).topk(self.c.num_experts_per_tok).indices
        weights = torch.zeros_like(scores).scatter(1, chosen, scores.gather(1, chosen))
        weights = (weights / weights.sum(-1, keepdim=True) * self.c.routed_scaling_factor).to(x.dtype)
        return self.shared_experts(x) + sum(weights[:, [i]] * expert(x) for i, expert in enumerate(self.experts))


class _LingDelta(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.c, heads, width = c, c.num_attention_heads, c.num_attention_heads * c.head_dim
        for name in "qkvfg":
            self.add_module(f"{name}_proj", _linear(c.hidden_size, width))
        taps = c.short_conv_kernel_size
        for name in "qkv":
            self.add_module(f"{name}_conv1d", nn.Conv1d(width, width, taps, padding=taps - 1, groups=width, bias=False))
        self.A_log, self.dt_bias = nn.Parameter(torch.zeros(heads)), nn.Parameter(torch.zeros(width))
        self.b_proj, self.o_proj = _linear(c.hidden_size, heads), _linear(width, c.hidden_size)
        self.o_norm = nn.RMSNorm(c.head_dim, c.rms_norm_eps)

    def forward(self, x):
        def heads(rows):
            return rows.unflatten(-1, (-1, self.c.head_dim)).float()

        q, k, v = (
            heads(functional.silu(getattr(self, f"{name}_conv1d")(getattr(self, f"{name}_proj")(x).T).T[: len(x)]))
            for name in "qkv"
        )
        q, k = (part * torch.rsqrt(part.square().sum(-1, keepdim=True) + 1e-6) for part in (q, k))
        rates = self.A_log.float().exp()[:, None]
        decays = (self.c.kda_lower_bound * torch.sigmoid(rates * heads(self.f_proj(x) + self.dt_bias))).exp()
        state, outs = torch.zeros(*q.shape[1:], self.c.head_dim), []
        for query, key, value, decay, beta in zip(q, k, v, decays, self.b_proj(x).float().sigmoid(), strict=True):
            state = state * decay[..., None]
            state = state + key[..., None] * (beta[:, None, None] * (value[:, None] - key[:, None] @ state))
            outs.append((query[:, None] @ state)[:, 0] / self.c.head_dim**0.5)
        out = self.o_norm(torch.stack(outs).to(x.dtype)).flatten(1)
        return self.o_proj(out * self.g_proj(x).sigmoid())


class _LingLatent(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.c, heads = c, c.num_attention_heads
        self.q_a_proj = _linear(c.hidden_size, c.q_lora_rank)
        self.q_a_layernorm = nn.RMSNorm(c.q_lora_rank, c.rms_norm_eps)
        self.q_b_proj = _linear(c.q_lora_rank, heads * (c.qk_nope_head_dim + c.qk_rope_head_dim))
        self.kv_a_proj_with_mqa = _linear(c.hidden_size, c.kv_lora_rank + c.qk_rope_head_dim)
        self.kv_a_layernorm = nn.RMSNorm(c.kv_lora_rank, c.rms_norm_eps)
        self.kv_b_proj = _linear(c.kv_lora_rank, heads * (c.qk_nope_head_dim + c.v_head_dim))
        self.g_proj, self.dense = _linear(c.hidden_size, heads), _linear(heads * c.v_head_dim, c.hidden_size)

    def forward(self, x):
        c = self.c

        def heads(rows):
            return (
                rows.unflatten(-1, (c.num_attention_heads, -1)).transpose(0, 1).tensor_split([c.qk_nope_head_dim], -1)
            )

        def joined(plain, turning):
            turned = rotate(turning.float(), c.rope_theta, c.qk_rope_head_dim, interleaved=True).to(x.dtype)
            return torch.cat([plain, turned.expand(len(plain), -1, -1)], -1)

        latent, turning = self.kv_a_proj_with_mqa(x).tensor_split([c.kv_lora_rank], -1)
        key, value = heads(self.kv_b_proj(self.kv_a_layernorm(latent)))
        query = joined(*heads(self.q_b_proj(self.q_a_layernorm(self.q_a_proj(x)))))
        out = functional.scaled_dot_product_attention(query, joined(key, turning[None]), value, is_causal=True)
        return self.dense((out.transpose(0, 1) * self.g_proj(x).sigmoid()[..., None]).flatten(1))


class _LingLayer(nn.Module):
    def __init__(self, c, index):
        super().__init__()
        whole_groups = c.num_hidden_layers - c.num_hidden_layers % c.layer_group_size
        is_linear = index < whole_groups and index % c.layer_group_size < c.layer_group_size - 1
        self.attention = _LingDelta(c) if is_linear else _LingLatent(c)
        self.mlp = _LimitedMlp(c, c.intermediate_size) if index < c.first_k_dense_replace else _LingMixture(c, index)
        self.input_layernorm = nn.RMSNorm(c.hidden_size, c.rms_norm_eps)
        self.post_attention_layernorm = nn.RMSNorm(c.hidden_size, c.rms_norm_eps)

    def forward(self, batch):
        x = batch[0] + self.attention(self.input_layernorm(batch[0]))
        return (x + self.mlp(self.post_attention_layernorm(x)))[None]


class _LingModel(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.embed_tokens = nn.Embedding(c.vocab_size, c.hidden_size)
        self.layers = nn.Sequential(*(_LingLayer(c, index) for index in range(c.num_hidden_layers)))
        self.norm = nn.RMSNorm(c.hidden_size, c.rms_norm_eps)

    def forward(self, tokens=None, inputs_embeds=None):
        x = self.embed_tokens(tokens) if inputs_embeds is None else inputs_embeds
        return SimpleNamespace(last_hidden_state=self.norm(self.layers(x)))


class BailingMoeV3ForCausalLM(MakersModel):
    def __init__(self, settings):
        super().__init__(settings, _LingModel(SimpleNamespace(**settings)))

    def published(self):
        return {name.replace("embed_tokens", "word_embeddings"): view for name, view in self.state_dict().items()}
