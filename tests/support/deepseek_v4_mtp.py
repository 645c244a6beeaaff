"""DeepSeek-V4's module for predicting further tokens, around transformers' own layer."""

import torch.nn.functional as F

from support.deepseek_v4_models import makers_tensors, save_as_published
from support.drafter_models import Chain, _norm, _random
from support.random_models import random_model


class DeepseekV4Mtp(Chain):
    def __init__(self, target):
        self.target = target
        self.inner = random_model(type(target).__name__, seed=1, num_hidden_layers=1, num_hash_layers=0).model
        size = target.config.hidden_size
        self.own = _random({"enorm": [size], "hnorm": [size], "e_proj": [size, size], "h_proj": [size, size]})
        for name in (
            "e_proj",
            "h_proj",
        ):  # llama.cpp's converter makes Q8_0 of these, which holds such numbers exactly.
            self.own[name] = (self.own[name] * 512).round().clamp(-127, 127) / 512
            self.own[name][:, ::32] = 127 / 512

    def first_hidden(self, streams):
        return streams[-2]

    def forward(self, tokens, hidden):
        epsilon = self.target.config.rms_norm_eps
        embedded = _norm(self.target.model.embed_tokens(tokens), self.own["enorm"], epsilon)
        streams = F.linear(_norm(hidden, self.own["hnorm"], epsilon), self.own["h_proj"])
        streams = streams + F.linear(embedded, self.own["e_proj"])[:, None]
        left = []
        with (
            self.inner.layers[0].register_forward_pre_hook(lambda _, inputs: (streams[None], *inputs[1:])),
            self.inner.hc_head.register_forward_pre_hook(lambda _, inputs: left.append(inputs[0][0, -1])),
        ):
            last = self.inner(inputs_embeds=embedded[None]).last_hidden_state[0, -1]
        return self.target.lm_head(last), left[0]

    def save(self, folder, **options):
        """With the target, as they are published. Both are left with the numbers that the files decode to."""
        module = {name.removeprefix("layers.0."): tensor for name, tensor in makers_tensors(self.inner).items()}
        module |= {f"{name}.weight": tensor for name, tensor in self.own.items()}
        tensors = {f"mtp.0.{name}": tensor for name, tensor in module.items() if name != "embed.weight"}
        return save_as_published(makers_tensors(self.target) | tensors, folder, **options)
