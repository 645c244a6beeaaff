"""What llama.cpp's converter makes of Kimi-K3."""

import numpy as np

PREFIX = "language_model."


def as_kimi_linear(config, tensors):
    """A saved model as Kimi Linear, whose GGUF is alike, and the arguments that add the rest to that file."""
    c = config["text_config"]
    own, more = c["linear_attn_config"], {}
    tensors = {name.removeprefix(PREFIX): tensor for name, tensor in tensors.items() if name.startswith(PREFIX)}

    def score(site):
        return tensors.pop(f"{site}_norm.weight") * tensors.pop(f"{site}_proj.weight")[0]

    more["output_res_score.weight"] = score("model.output_attn_res")
    is_linear = [index + 1 in own["kda_layers"] for index in range(c["num_hidden_layers"])]
    for index, linear in enumerate(is_linear):
        layer, block = f"model.layers.{index}", f"blk.{index}"
        more[f"{block}.attn_res_score.weight"] = score(f"{layer}.self_attention_res")
        more[f"{block}.ffn_res_score.weight"] = score(f"{layer}.mlp_res")
        more[f"{block}.{'ssm_g' if linear else 'attn_gate'}.weight"] = tensors.pop(f"{layer}.self_attn.g_proj.weight")
        if linear:
            more[f"{block}.ssm_a"] = -np.exp(tensors.pop(f"{layer}.self_attn.A_log")[: own["num_heads"]])
        for part in ("down_proj", "up_proj", "norm") if index >= c["first_k_dense_replace"] else ():
            stored = tensors.pop(f"{layer}.block_sparse_moe.routed_expert_{part}.weight")
            more[f"{block}.ffn_routed_{part.removesuffix('_proj')}.weight"] = stored
    keys = {
        "kda.gate_lower_bound": own["gate_lower_bound"],
        "expert_weights_norm": c["moe_renormalize"],
        "expert_latent_length": c["routed_expert_hidden_size"],
        "activation.situ_beta": c["activation_situ_beta"],
        "activation.situ_linear_beta": c["activation_situ_linear_beta"],
        "attn_res.block_size": c["attn_res_block_size"],
    }
    flat = c | {"linear_head_dim": own["head_dim"], "linear_conv_kernel_dim": own["short_conv_kernel_size"]}
    flat["layer_types"] = ["linear_attention" if linear else "full_attention" for linear in is_linear]
    return flat, tensors, {"more_keys": keys, "more_tensors": more, "stored_as": "kimi-k3"}
