"""What Quire makes of a config is what transformers makes of it: as published, and with each key removed or null."""

import copy
import json

import pytest
import torch
import transformers
from support.multimodal_models import MULTIMODAL
from support.paths import DATA
from support.probe import Probe, ProbeError
from support.random_models import CONFIGS, ENCODERS

NESTS = ("thinker_config", "text_config")

# These fix the shapes of the weights. Quire may refuse a config that lacks one, by name, rather than guess.
MAIN_SIZES = {
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("dim", "hidden_dim", "n_heads", "n_layers"),
    *("n_embd", "n_layer", "n_head", "ffn_dim", "intermediate_size_mlp"),
    *("num_experts", "num_local_experts", "n_routed_experts", "moe_intermediate_size"),
    *("shared_expert_intermediate_size", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim"),
    *("linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim"),
    "linear_conv_kernel_dim",
}
NOT_SETTINGS = {
    "architectures",
    "model_type",
    "auto_map",
    "vision_config",
    "audio_config",
    "talker_config",
    "token2wav_config",
    *NESTS,
}


@pytest.fixture(scope="module")
def quire(tmp_path_factory):
    """What Quire records for a config, or else its error."""
    folder = tmp_path_factory.mktemp("config")
    seen = {}
    with Probe("model") as probe:

        def record(config):
            text = json.dumps(config)
            if text not in seen:
                (folder / "config.json").write_text(text)
                try:
                    seen[text] = probe("record", folder=str(folder))
                except ProbeError as error:
                    seen[text] = str(error)
            return seen[text]

        yield record


def text_part(config):
    for nest in NESTS:
        config = config.get(nest) or config
    return config


def resolve(config):
    """transformers' reading of a config, or None where it refuses it."""
    model_type = {"kimi_k2": "deepseek_v3", "mimo": "qwen2"}.get(config["model_type"], config["model_type"])
    config = copy.deepcopy(config)
    if model_type == "deepseek_ref":  # SGLang's copies of DeepSeek-V4 leave out a scale that is not Pro's default.
        model_type = config["model_type"] = "deepseek_v4"
        config.setdefault("routed_scaling_factor", 2.5 if config.get("n_routed_experts") == 384 else 1.5)
    # MiniMax's own code rotates only `rotary_dim` of each head. transformers knows that only as a share.
    if config.get("rotary_dim") and not config.get("partial_rotary_factor"):
        config["partial_rotary_factor"] = config["rotary_dim"] / (config.get("head_dim") or 128)
    try:
        config = transformers.PreTrainedConfig._decode_special_floats(config)  # As it does on reading a file.
        return transformers.CONFIG_MAPPING[model_type].from_dict(config)
    except Exception:
        return None


def spelled_out(config, resolved):
    """A flat config with all that transformers resolved, so that neither nesting nor any default has a part in it."""
    text = resolved.get_text_config()
    flat = json.loads(text.to_json_string(use_diff=False))
    flat |= {alias: getattr(text, alias, None) for alias in text.attribute_map if alias not in flat}
    # Where the levels disagree Quire ties, which matters only to a checkpoint that has no head to load.
    ties = getattr(resolved, "tie_word_embeddings", False) or text_part(config).get("tie_word_embeddings")
    if flat.get("partial_rotary_factor") is None:
        flat["partial_rotary_factor"] = 1
    for key in ("head_dim", "per_layer_config"):  # These are left out where there is none.
        flat.setdefault(key, None)
    return flat | {
        "architectures": config["architectures"],
        "tie_word_embeddings": bool(ties),
        "dtype": config["dtype"],
    }


def text_model(resolved):
    """transformers' text model without weights, or None where it cannot build one."""
    text = resolved.get_text_config()
    if text.model_type == "minicpm3" and text.rope_parameters["rope_type"] == "longrope":
        # Its attention fails without the key, which the published config leaves to be worked out.
        stretch = text.max_position_embeddings / text.rope_parameters["original_max_position_embeddings"]
        text.rope_parameters.setdefault("factor", stretch)
    try:
        with torch.device("meta"):
            if text.model_type == "qwen2_5_omni_text":
                return transformers.Qwen2_5OmniThinkerTextModel._from_config(text)
            if text.model_type == "llama4_text":
                return transformers.Llama4TextModel._from_config(text)
            if text.model_type == "step3p5":
                return transformers.Step3p7TextModel._from_config(text)
            return transformers.AutoModel.from_config(text)
    except Exception:
        return None


def reach_of(config, index):
    window = getattr(config, "sliding_window", None) or 0
    if getattr(config, "layer_types", None) and config.model_type != "deepseek_v4":  # Its every layer has the window.
        reaches = {"sliding_attention": window, "chunked_attention": getattr(config, "attention_chunk_size", None)}
        return reaches.get(config.layer_types[index]) or 0
    # Phi-3 names a window that is no shorter than its context.
    return 0 if config.model_type in ("phi3", "phimoe") and window >= config.max_position_embeddings else window


def check_attention(model, recorded):
    if model.config.model_type == "modernbert":  # Its layers state no scale, and count a window as Quire does.
        layers = [(layer.attn.head_dim, layer.attn.sliding_window or 0) for layer in model.layers]
        assert [(ours["head_size"], ours["reach"]) for ours in recorded] == layers
        return
    if model.config.model_type == "mpnet":  # Its layers state no scale either.
        sizes = [layer.attention.attn.attention_head_size for layer in model.encoder.layer]
        assert [(ours["head_size"], ours["scale"]) for ours in recorded] == [(n, pytest.approx(n**-0.5)) for n in sizes]
        return
    layers = [
        module for module in model.modules() if hasattr(module, "scaling") or hasattr(module, "scale_attn_weights")
    ]
    assert len(layers) == len(recorded)
    for index, (layer, ours) in enumerate(zip(layers, recorded, strict=True)):
        assert ours["scale"] == pytest.approx(layer.scaling, rel=1e-6)
        assert ours["cap"] == (getattr(layer, "attn_logit_softcapping", None) or 0)
        assert ours["reach"] == reach_of(model.config, getattr(layer, "layer_idx", index))
        if not ours["is_latent"]:
            assert ours["head_size"] == (getattr(layer, "head_dim", None) or layer.attention_head_size)
            assert ours["group"] == getattr(layer, "num_key_value_groups", 1)


def check_rotations(model, recorded):
    module = getattr(model, "pos_emb" if model.config.model_type == "lfm2_moe" else "rotary_emb", None)
    if module is None:
        assert not recorded
        return
    rotary = type(module)(model.config)
    tables = {name: table for name, table in rotary.named_buffers() if "original" not in name}
    if model.config.model_type == "deepseek_v4" and "sliding_attention" not in model.config.layer_types:
        del tables["main_inv_freq"]
    assert tables
    for name, table in tables.items():
        scale = getattr(rotary, name.replace("inv_freq", "attention_scaling"))
        scale = model.config.rope_parameters.get("short_mscale", scale)  # Phi-MoE applies this one instead.
        expected = {"frequencies": pytest.approx(table.tolist(), rel=1e-5), "scale": pytest.approx(scale, rel=1e-6)}
        assert expected in recorded, name


def check_routes(model, recorded):
    routers = [module for name, module in model.named_modules() if name.endswith((".gate", ".router"))]
    assert len(routers) == len(recorded)
    for router, ours in zip(routers, recorded, strict=True):
        assert ours["experts"] == getattr(router, "proj", router).weight.shape[0]
        assert ours["chosen"] == (getattr(router, "top_k", None) or model.config.top_k_experts)
        # A router with no such setting always normalises, but for these two, which never do.
        usual = model.config.model_type not in ("llama4_text", "deepseek_v2")
        assert ours["normalise"] == bool(getattr(router, "norm_topk_prob", usual))
        scale = getattr(router, "routed_scaling_factor", getattr(model.config, "moe_routed_scaling_factor", 1))
        scale = getattr(router, "router_scaling_factor", getattr(model.config, "moe_router_scaling_factor", scale))
        if model.config.model_type == "minimax_m3_vl_text":  # It scales the experts' sum.
            scale = model.config.routed_scaling_factor
        assert ours["scale"] == pytest.approx(scale, rel=1e-6)


def check_against_modules(model, recorded):
    check_attention(model, recorded["attention"])
    check_rotations(model, recorded["rotations"])
    check_routes(model, recorded["routes"])
    norms = [module for module in model.modules() if type(module).__name__.endswith("Norm")]
    epsilons = {getattr(norm, "variance_epsilon", None) or norm.eps for norm in norms}
    assert recorded["epsilons"] == pytest.approx(sorted(epsilons), rel=1e-6)


def variants(config):
    """Each key, at the top and in the text config, removed and then null."""
    for level in (lambda c: c, text_part)[: 1 if text_part(config) is config else 2]:
        for key in sorted(level(config).keys() - NOT_SETTINGS - {"dtype"}):
            removed, null = copy.deepcopy(config), copy.deepcopy(config)
            del level(removed)[key]
            level(null)[key] = None
            yield key, "removed", removed
            if level(config)[key] is not None:
                yield key, "null", null


def check_config(quire, config, tried):
    """`tried` holds the changes that another config of this architecture has been through."""
    for level in (config, text_part(config)):
        for key in ("quantization_config", "torch_dtype", "dtype"):
            level.pop(key, None)
    config["dtype"] = "bfloat16"
    resolved, recorded = resolve(config), quire(config)
    assert not isinstance(recorded, str), recorded
    check_against_modules(text_model(resolved), recorded)
    assert recorded == quire(spelled_out(config, resolved))

    # A few layers show the same, sooner, unless the config lists them.
    text = text_part(config)
    if not any(isinstance(value, list) and len(value) == text.get("num_hidden_layers") for value in text.values()):
        text |= {"num_hidden_layers": 8} if text.get("num_hidden_layers", 0) > 8 else {}
        recorded = quire(config)
    faults = []
    for key, change, variant in variants(config):
        kind = (config["architectures"][0], text_part(config) is config, key, change, key in text_part(variant))
        if kind in tried or (resolved := resolve(variant)) is None:
            continue
        tried.add(kind)
        ours, theirs = quire(variant), quire(spelled_out(variant, resolved))
        if isinstance(ours, str) and key in MAIN_SIZES and "is missing" in ours:
            continue
        # A null may mean something that the spelled-out config does not show, so those are held to the modules too.
        if ours == theirs and (change == "removed" or ours == recorded) and not isinstance(ours, str):
            continue
        if (model := text_model(resolved)) is None:
            continue
        if isinstance(ours, str) or isinstance(theirs, str):
            if not (isinstance(ours, str) and isinstance(theirs, str)):
                faults.append(f"{key} {change}: {ours if isinstance(ours, str) else theirs}")
        elif ours != theirs:
            faults.append(f"{key} {change}: {[name for name in ours if ours[name] != theirs[name]]} differ")
        else:
            check_against_modules(model, ours)
    assert not faults, "\n".join(faults)


@pytest.fixture(scope="module")
def tried():
    return set()


@pytest.mark.parametrize("path", sorted((DATA / "configs").glob("*.json")), ids=lambda path: path.stem)
@pytest.mark.corpus
def test_a_published_config(path, quire, tried):
    config = json.loads(path.read_text())
    if "is not supported" in str(quire(config)):
        assert config["architectures"][0] not in CONFIGS | ENCODERS
    elif config["model_type"] == "chatglm":  # transformers has no class for it.
        assert (
            quire(config)["attention"][0]["group"] == config["num_attention_heads"] // config["multi_query_group_num"]
        )
    elif config["model_type"] == "step3p7" and "text_config" not in config:  # transformers would read none of it.
        text = {key: value for key, value in config.items() if key not in ("quantization_config", "model_type")}
        check_against_modules(text_model(resolve({"model_type": "step3p7", "text_config": text})), quire(config))
    elif config["model_type"] == "kimi_k3":  # Nor for this.
        recorded, text = quire(config), config["text_config"]
        assert len(recorded["attention"]) == len(text["linear_attn_config"]["full_attn_layers"])
        route = {"experts": text["num_experts"], "chosen": text["num_experts_per_token"], "normalise": True, "scale": 1}
        assert recorded["routes"] == [route] * (text["num_hidden_layers"] - text["first_k_dense_replace"])
    else:
        check_config(quire, config, tried)


def saved(config):
    return json.loads(config.to_json_string(use_diff=False))


@pytest.mark.parametrize("architecture", [name for name in CONFIGS | ENCODERS if hasattr(transformers, name)])
def test_a_config_as_transformers_saves_it(architecture, quire):
    settings = {"pad_token_id": 1} | copy.deepcopy((CONFIGS | ENCODERS)[architecture])
    config = getattr(transformers, architecture).config_class(**settings)
    check_config(quire, saved(config) | {"architectures": [architecture]}, set())


@pytest.mark.parametrize("stem", MULTIMODAL)
def test_a_multimodal_config_as_transformers_saves_it(stem, quire):
    name = f"{stem}ForConditionalGeneration"
    architecture, settings = MULTIMODAL[stem]
    config = getattr(transformers, name).config_class(text_config=copy.deepcopy(CONFIGS[architecture] | settings))
    check_config(quire, saved(config) | {"architectures": [name]}, set())
