"""Adapters against peft in fp32."""

import json
import re

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Q
from safetensors.torch import load_file, save_file
from support import makers_models, oracle, plain_models, stream_models
from support.adapters import adapt, served_logprobs
from support.gguf_models import convert, convert_folder
from support.paths import CHAT_MODEL, GPT2
from support.random_models import CONFIGS, ENCODERS, PUBLISHED, random_model, save_model
from support.server import Server

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TOKENS = np.random.default_rng(0).integers(3, 331, 40).tolist()
PLAIN = [name for name in CONFIGS if hasattr(plain_models, name) or hasattr(makers_models, name)]
PLAIN += ["KimiK3ForCausalLM"]
UNADAPTED = {"kv_b_proj", "gate", "experts", "self_attention_res_proj", "mlp_res_proj"}
# Between them these have fused, sliced, transposed and renamed projections, and each reordering that GGUF makes.
QUICK = ["Llama", "Phi3", "GPT2", "Qwen3_5", "KimiLinear", "InternLM2"]
FAMILIES = [
    pytest.param(name, marks=[] if re.sub("(ForCausalLM|LMHeadModel)$", "", name) in QUICK else pytest.mark.long)
    for name in CONFIGS
]
# llama.cpp has no OPT or MiMo, and takes these families' fused projections apart.
NO_GGUF = ["OPTForCausalLM", "MiMoForCausalLM", *stream_models.NOT_AS_GGUF]
SPLIT_IN_GGUF = ["InternLM2ForCausalLM", "Qwen3NextForCausalLM", "GraniteMoeHybridForCausalLM"]
# Every column count is a multiple of 256, which Hopper's own kernels need, and one is of several slices.
WIDE = {"hidden_size": 256, "intermediate_size": 2304, "num_attention_heads": 4, "head_dim": 64}


def serve(model, adapters, device="cpu", dtype="float32", *flags):
    modules = [f"{folder.name}={folder}" for folder in adapters]
    flags = ["--device", device, "--dtype", dtype, "--threads", 1, "--kv-cache-memory-bytes", "64M", *flags]
    flags += ["--skip-tokenizer-init", "--max-model-len", 128, "--max-logprobs", -1]
    return Server(model, *flags, "--enable-lora", "--lora-modules", *modules)


def expected_logits(model, tokens=TOKENS):
    return oracle.transformers_logits(model, tokens)[:-1]


def merge_adapter(model, folder):
    """peft cannot wrap the plain models, so this adds B * A to their weights."""
    tensors = {}
    for name, weight in getattr(model, "published", model.state_dict)().items():
        if weight.dim() == 2 and ".layers." in name and not UNADAPTED & set(name.split(".")):
            a, b = 0.06 * torch.randn(4, weight.shape[1]), 0.06 * torch.randn(weight.shape[0], 4)
            weight += 3 * b @ a
            module = "base_model.model." + name.removesuffix(".weight")
            tensors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 12}))
    return model


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", FAMILIES)
def test_every_family_matches_peft(architecture, device, tmp_path):
    model = random_model(architecture, **PUBLISHED.get(architecture, {}))
    sources = [save_model(model, tmp_path / "base", "float32")]
    if architecture not in NO_GGUF:
        sources.append(convert_folder(sources[0], tmp_path / "base.gguf"))
    base = expected_logits(model)
    adapted = expected_logits((merge_adapter if architecture in PLAIN else adapt)(model, tmp_path / "tuned"))
    assert oracle.worst_logprob_error(base, adapted) > 50 * oracle.RANDOM_MODEL_TOLERANCE
    if architecture in SPLIT_IN_GGUF:
        with pytest.raises(AssertionError, match="is not a projection of this model"):
            serve(sources.pop(), [tmp_path / "tuned"], device)
    for source in sources:
        with serve(source, [tmp_path / "tuned"], device) as server:
            for name, reference in (("tuned", adapted), (None, base)):
                error = oracle.worst_logprob_error(reference, served_logprobs(server, name, TOKENS))
                print(f"worst logprob error {error:.2e}")
                assert error <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.mark.parametrize("device", DEVICES)
def test_settings_match_peft(device, tmp_path):
    variants = {
        "stabilised": {"use_rslora": True, "r": 5},
        "patterns": {
            "rank_pattern": {"layers.1.self_attn.q_proj": 3, "q_proj": 33, "^model.layers.0.mlp.(up|down)_proj": 1},
            "alpha_pattern": {"v_proj": 2.5, r"layers\.[12]\..*": 30},
            "use_rslora": True,
        },
        "some": {"target_modules": ["k_proj", "up_proj"], "layers_to_transform": [1]},
        "regex": {"target_modules": r".*\.(o|gate)_proj", "lora_dropout": 0.5, "init_lora_weights": "gaussian"},
        "all": {"target_modules": "all-linear", "task_type": "CAUSAL_LM"},
    }
    model = random_model("LlamaForCausalLM")
    expected = {name: expected_logits(adapt(model, tmp_path / name, **each)) for name, each in variants.items()}
    # Trained without the head, and saved in 16 bits.
    headless = adapt(model.model, tmp_path / "headless")
    file = tmp_path / "headless/adapter_model.safetensors"
    save_file({name: tensor.bfloat16() for name, tensor in load_file(file).items()}, file)
    expected["headless"] = expected_logits(
        lambda tokens: type("Output", (), {"logits": model.lm_head(headless(tokens)[0])})
    )

    base = save_model(model, tmp_path / "base")
    with serve(base, [tmp_path / name for name in expected], device, "float32", "--max-lora-rank", 64) as server:
        for name, reference in expected.items():
            error = oracle.worst_logprob_error(reference, served_logprobs(server, name, TOKENS))
            assert error <= oracle.RANDOM_MODEL_TOLERANCE, name


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["bfloat16", "float16", "quantised"])
def test_16_bit_and_quantised_bases_stay_near_peft(kind, device, tmp_path):
    model = random_model("LlamaForCausalLM", **WIDE, rope_parameters={"rope_type": "default", "rope_theta": 1e4})
    for name, tensor in model.state_dict().items():
        tensor /= 4 if "down_proj" in name else 1
    if kind == "quantised":
        # Projections of one input then differ in their encodings, and are not merged.
        base = tmp_path / "base.gguf"
        convert(model, base, lambda name, columns: Q.Q4_0 if "attn_v" in name or "0.ffn_up" in name else Q.Q8_0)
    else:
        base = save_model(model, tmp_path / "base")
    reference = expected_logits(adapt(model, tmp_path / "tuned", r=24))
    assert oracle.mean_kl(reference, expected_logits(model)) > 20 * oracle.KL_TOLERANCE
    dtype = "float16" if kind == "quantised" else kind
    with serve(base, [tmp_path / "tuned"], device, dtype, "--max-lora-rank", 32) as server:
        divergence = oracle.mean_kl(reference, served_logprobs(server, "tuned", TOKENS))
    print(f"mean KL {divergence:.2e}")
    assert divergence <= oracle.KL_TOLERANCE


@pytest.mark.parametrize("architecture", [name for name in ENCODERS if name not in ("GteModel", "NomicBertModel")])
def test_embeddings_match_peft(architecture, tmp_path):
    model = random_model(architecture)
    with torch.no_grad():
        expected = adapt(model, tmp_path / "tuned")(torch.tensor([TOKENS]))[0][0, 0].numpy()
    with serve(save_model(model, tmp_path / "base"), [tmp_path / "tuned"]) as server:
        reply = server.post("/v1/embeddings", model="tuned", input=TOKENS, use_activation=False)
    assert reply["model"] == "tuned" and "-lora-" in reply["system_fingerprint"]
    assert np.abs(reply["data"][0]["embedding"] - expected).max() <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.mark.long
@pytest.mark.parametrize("name", [GPT2, CHAT_MODEL])
def test_real_models_match_peft(name, tmp_path):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(name)(oracle.REAL_TEXT)["input_ids"][:12]
    reference = expected_logits(adapt(model, tmp_path / "tuned", lora_alpha=2), tokens)
    with serve(name, [tmp_path / "tuned"]) as server:
        error = oracle.worst_logprob_error(reference, served_logprobs(server, "tuned", tokens, reference.shape[1]))
    print(f"worst logprob error {error:.2e}")
    assert error <= oracle.REAL_MODEL_TOLERANCE < oracle.worst_logprob_error(reference, expected_logits(model, tokens))
