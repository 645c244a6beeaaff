"""Kimi-K3 in plain PyTorch, saved as Moonshot publishes it. tests/models/test_kimi_k3.py holds it to mlx-lm's."""

import json
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from support.plain_models import PlainModel

PREFIX = "language_model."
SPARE_RATES = 5  # The published A_log is longer than the number of heads.


class KimiK3ForCausalLM(PlainModel):
    def shapes(self, c):
        hidden = c.hidden_size
        weights = {"model.embed_tokens": (c.vocab_size, hidden), "lm_head": (c.vocab_size, hidden)}
        weights |= {"model.norm": (hidden,), "model.output_attn_res_norm": (hidden,)}
        weights["model.output_attn_res_proj"] = (1, hidden)
        for index in range(c.num_hidden_layers):
            layer = f"model.layers.{index}"
            own = {f"{name}norm": (hidden,) for name in ("input_layer", "post_attention_layer")}
            for site in ("self_attention_res", "mlp_res"):
                own |= {f"{site}_norm": (hidden,), f"{site}_proj": (1, hidden)}
            if index + 1 in c.linear_attn_config["kda_layers"]:
                heads, size = c.linear_attn_config["num_heads"], c.linear_attn_config["head_dim"]
                mixer = self.delta_shapes(c, heads, size)
                yield f"{layer}.self_attn.A_log", (heads + SPARE_RATES,)
                yield f"{layer}.self_attn.dt_bias", (heads * size,)
            else:
                mixer = self.latent_shapes(c)
            own |= {f"self_attn.{name}": shape for name, shape in mixer.items()}
            if index < c.first_k_dense_replace:
                own |= self.mlp_shapes("mlp", hidden, c.intermediate_size)
            else:
                own |= {f"block_sparse_moe.{name}": shape for name, shape in self.mixture_shapes(c).items()}
                yield f"{layer}.block_sparse_moe.gate.e_score_correction_bias", (c.num_experts,)
            weights |= {f"{layer}.{name}": shape for name, shape in own.items()}
        yield from ((f"{name}.weight", shape) for name, shape in weights.items())

    def delta_shapes(self, c, heads, size):
        hidden, width = c.hidden_size, heads * size
        shapes = {f"{part}_proj": (width, hidden) for part in "qkvg"}
        shapes |= {f"{part}_conv1d": (width, 1, c.linear_attn_config["short_conv_kernel_size"]) for part in "qkv"}
        shapes |= {"f_a_proj": (size, hidden), "f_b_proj": (width, size), "b_proj": (heads, hidden)}
        return shapes | {"o_norm": (size,), "o_proj": (hidden, width)}

    def latent_shapes(self, c):
        hidden, heads = c.hidden_size, c.num_attention_heads
        return {
            "q_a_proj": (c.q_lora_rank, hidden),
            "q_a_layernorm": (c.q_lora_rank,),
            "q_b_proj": (heads * (c.qk_nope_head_dim + c.qk_rope_head_dim), c.q_lora_rank),
            "kv_a_proj_with_mqa": (c.kv_lora_rank + c.qk_rope_head_dim, hidden),
            "kv_a_layernorm": (c.kv_lora_rank,),
            "kv_b_proj": (heads * (c.qk_nope_head_dim + c.v_head_dim), c.kv_lora_rank),
            "g_proj": (heads * c.v_head_dim, hidden),
            "o_proj": (hidden, heads * c.v_head_dim),
        }

    def mlp_shapes(self, scope, width, inner, names=("gate_proj", "up_proj", "down_proj")):
        shapes = [(inner, width), (inner, width), (width, inner)]
        return {f"{scope}.{name}": shape for name, shape in zip(names, shapes, strict=True)}

    def mixture_shapes(self, c):
        hidden, latent = c.hidden_size, c.routed_expert_hidden_size
        shapes = {"gate": (c.num_experts, hidden), "routed_expert_norm": (latent,)}
        shapes |= {"routed_expert_down_proj": (latent, hidden), "routed_expert_up_proj": (hidden, latent)}
        for index in range(c.num_experts):
            shapes |= self.mlp_shapes(f"experts.{index}", latent, c.moe_intermediate_size, ("w1", "w3", "w2"))
        return shapes | self.mlp_shapes("shared_experts", hidden, c.num_shared_experts * c.moe_intermediate_size)

    def save_pretrained(self, folder, **_):
        folder.mkdir(exist_ok=True)
        tensors = {PREFIX + name: tensor for name, tensor in self.tensors.items()}
        dtype = next(iter(tensors.values())).dtype
        tensors["vision_tower.patch_embed.proj.weight"] = torch.ones(2, dtype=dtype)
        save_file(tensors, folder / "model.safetensors")
        text = self.settings | {"architectures": ["KimiLinearForCausalLM"], "model_type": "kimi_linear"}
        config = {"architectures": ["KimiK3ForConditionalGeneration"], "model_type": "kimi_k3", "text_config": text}
        (folder / "config.json").write_text(json.dumps(config | {"dtype": str(dtype).removeprefix("torch.")}))

    @classmethod
    def from_pretrained(cls, folder, dtype, **_):
        model = cls(json.loads((folder / "config.json").read_text())["text_config"])
        stored = load_file(folder / "model.safetensors")
        model.tensors = {name: stored[PREFIX + name] for name in model.tensors}
        return model.to(getattr(torch, dtype))

    def attend_residuals(self, c, site, sources):
        sources = torch.stack(sources)
        scores = self.linear(f"{site}_proj", self.norm(f"{site}_norm", sources, c.rms_norm_eps))
        return (scores.softmax(0) * sources).sum(0)

    def delta_attention(self, c, scope, x):
        own = SimpleNamespace(**c.linear_attn_config)

        def convolved(part):
            padded = functional.pad(self.linear(f"{scope}.{part}_proj", x).T, (own.short_conv_kernel_size - 1, 0))
            mixed = functional.conv1d(padded, self.tensors[f"{scope}.{part}_conv1d.weight"], groups=len(padded))
            return functional.silu(mixed).T.unflatten(1, (own.num_heads, -1)).float()

        query, key, value = map(convolved, "qkv")
        query, key = (part * (part.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for part in (query, key))
        logits = self.linear(f"{scope}.f_b_proj", self.linear(f"{scope}.f_a_proj", x)).float()
        logits = (logits + self.tensors[f"{scope}.dt_bias"]).view_as(key)
        rates = self.tensors[f"{scope}.A_log"][: own.num_heads, None].float().exp()
        kept = (own.gate_lower_bound * (rates * logits).sigmoid()).exp()
        beta = self.linear(f"{scope}.b_proj", x).float().sigmoid()
        state, rows = torch.zeros(own.num_heads, own.head_dim, own.head_dim), []
        for t in range(len(x)):
            state = state * kept[t, :, :, None]
            change = beta[t, :, None] * (value[t] - torch.einsum("hk,hkv->hv", key[t], state))
            state = state + key[t, :, :, None] * change[:, None]
            rows.append(torch.einsum("hk,hkv->hv", query[t], state) / own.head_dim**0.5)
        return self.norm(f"{scope}.o_norm", torch.stack(rows).to(x.dtype), c.rms_norm_eps).flatten(1)

    def latent_attention(self, c, scope, x):
        heads = c.num_attention_heads
        query = self.norm(f"{scope}.q_a_layernorm", self.linear(f"{scope}.q_a_proj", x), 1e-6)
        query = self.linear(f"{scope}.q_b_proj", query).unflatten(1, (heads, -1))
        latent, shared = self.linear(f"{scope}.kv_a_proj_with_mqa", x).split([c.kv_lora_rank, c.qk_rope_head_dim], 1)
        expanded = self.linear(f"{scope}.kv_b_proj", self.norm(f"{scope}.kv_a_layernorm", latent, 1e-6))
        key, value = expanded.unflatten(1, (heads, -1)).split([c.qk_nope_head_dim, c.v_head_dim], 2)
        key = torch.cat([key, shared[:, None].expand(-1, heads, -1)], 2)
        parts = (part.transpose(0, 1) for part in (query, key, value))
        return functional.scaled_dot_product_attention(*parts, is_causal=True).transpose(0, 1).flatten(1)

    def mlp(self, c, scope, x, names=("gate_proj", "up_proj", "down_proj")):
        gate, up = (self.linear(f"{scope}.{name}", x).float() for name in names[:2])
        gate_bound, up_bound = c.activation_situ_beta, c.activation_situ_linear_beta
        inner = gate_bound * (gate / gate_bound).tanh() * gate.sigmoid() * up_bound * (up / up_bound).tanh()
        return self.linear(f"{scope}.{names[2]}", inner.to(x.dtype))

    def mixture(self, c, scope, x):
        scores = self.linear(f"{scope}.gate", x).float().sigmoid()
        chosen = (scores + self.tensors[f"{scope}.gate.e_score_correction_bias"]).topk(c.num_experts_per_token).indices
        weights = torch.zeros_like(scores).scatter(1, chosen, scores.gather(1, chosen))
        weights = (weights / weights.sum(1, keepdim=True) * c.routed_scaling_factor).to(x.dtype)
        latent = self.linear(f"{scope}.routed_expert_down_proj", x)
        routed = sum(
            weights[:, index, None] * self.mlp(c, f"{scope}.experts.{index}", latent, ("w1", "w3", "w2"))
            for index in range(c.num_experts)
        )
        routed = self.norm(f"{scope}.routed_expert_norm", routed, c.rms_norm_eps)
        return self.linear(f"{scope}.routed_expert_up_proj", routed) + self.mlp(c, f"{scope}.shared_experts", x)

    def logits(self, c, tokens):
        blocks = [self.tensors["model.embed_tokens.weight"][tokens]]
        for index in range(c.num_hidden_layers):
            layer = f"model.layers.{index}"
            x = self.attend_residuals(c, f"{layer}.self_attention_res", blocks)
            x = self.norm(f"{layer}.input_layernorm", x, c.rms_norm_eps)
            if index % c.attn_res_block_size == 0:
                blocks.append(0)
            mix = self.delta_attention if index + 1 in c.linear_attn_config["kda_layers"] else self.latent_attention
            heads = mix(c, f"{layer}.self_attn", x) * self.linear(f"{layer}.self_attn.g_proj", x).sigmoid()
            blocks[-1] = blocks[-1] + self.linear(f"{layer}.self_attn.o_proj", heads)
            x = self.attend_residuals(c, f"{layer}.mlp_res", blocks)
            x = self.norm(f"{layer}.post_attention_layernorm", x, c.rms_norm_eps)
            is_dense = index < c.first_k_dense_replace
            added = self.mlp(c, f"{layer}.mlp", x) if is_dense else self.mixture(c, f"{layer}.block_sparse_moe", x)
            blocks[-1] = blocks[-1] + added
        x = self.attend_residuals(c, "model.output_attn_res", blocks)
        return self.linear("lm_head", self.norm("model.norm", x, c.rms_norm_eps))
