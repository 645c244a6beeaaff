"""Every family against transformers in fp32."""

import json
import re

import numpy as np
import pytest
import torch
import transformers
from support import mamba_models, oracle
from support.paths import CHAT_MODEL, GPT2
from support.random_models import CONFIGS, ENCODERS, LLAMA3_ROPE, random_model, save_model

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TOKENS = np.random.default_rng(0).integers(0, 331, 2100).tolist()

VARIANTS = {name: (name, {}) for name in CONFIGS} | {
    "llama-biases": ("LlamaForCausalLM", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 6}),
    "llama-linear-rope": (
        "LlamaForCausalLM",
        {"head_dim": 40, "rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e4}},
    ),
    **mamba_models.ORACLE_VARIANTS,
    "gpt2-layer-scale": ("GPT2LMHeadModel", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 200}),
    "qwen2-windows": ("Qwen2ForCausalLM", {"use_sliding_window": True, "sliding_window": 37, "max_window_layers": 1}),
    "gemma4-mixture": (
        "Gemma4ForCausalLM",
        {"enable_moe_block": True, "num_experts": 7, "top_k_experts": 3, "moe_intermediate_size": 48}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_kv_shared_layers": 0}
        | {"hidden_size_per_layer_input": 0, "num_hidden_layers": 12, "layer_types": None},
    ),
    "stablelm-parallel": ("StableLmForCausalLM", {"qk_layernorm": True, "use_parallel_residual": True}),
    "opt-350m": ("OPTForCausalLM", {"do_layer_norm_before": False, "word_embed_proj_dim": 72}),
    "laguna-wide-gates": ("LagunaForCausalLM", {"gating": "per-element"}),
    "phi-moe-near-ties": ("PhimoeForCausalLM", {"router_jitter_noise": 0.3}),
    "smollm3-windows": (
        "SmolLM3ForCausalLM",
        {"use_sliding_window": True, "sliding_window": 37, "no_rope_layer_interval": 2},
    ),
}


@pytest.fixture(scope="module", params=VARIANTS)
def small(request, tmp_path_factory):
    architecture, overrides = VARIANTS[request.param]
    model = random_model(architecture, **overrides)
    tokens = TOKENS if request.param in ("LlamaForCausalLM", "DeepseekV2ForCausalLM") else TOKENS[:300]
    folder = save_model(model, tmp_path_factory.mktemp("model"), max_shard_size="1MB")
    return folder, tokens, oracle.transformers_logits(model, tokens), model


@pytest.mark.parametrize("device", DEVICES)
def test_float32_matches_transformers(small, device):
    folder, tokens, reference, _ = small
    logits = oracle.quire_logits(folder, tokens, "--device", device, "--dtype", "float32")
    error = oracle.worst_logprob_error(reference, logits)
    print(f"worst logprob error {error:.2e}")
    assert error <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bit_modes_stay_near_float32(small, device, dtype):
    folder, tokens, reference, model = small
    divergence = oracle.mean_kl(reference, oracle.quire_logits(folder, tokens, "--device", device, "--dtype", dtype))
    print(f"mean KL {divergence:.2e}")
    if divergence > oracle.KL_TOLERANCE:
        # Near ties in a router go either way in 16 bits, so the bound is then set by transformers in that type.
        peer = type(model).from_pretrained(
            folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager"
        )
        assert divergence <= 1.5 * oracle.mean_kl(reference, oracle.transformers_logits(peer, tokens))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [GPT2, CHAT_MODEL])
def test_real_model_on_real_text(name, device):
    tokens = transformers.AutoTokenizer.from_pretrained(name).encode(oracle.REAL_TEXT)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    reference = oracle.transformers_logits(model, tokens)
    exact = oracle.quire_logits(name, tokens, "--device", device, "--dtype", "float32")
    error = oracle.worst_logprob_error(reference, exact)
    divergence = oracle.mean_kl(reference, oracle.quire_logits(name, tokens, "--device", device))
    print(f"worst logprob error {error:.2e}, mean KL {divergence:.2e}")
    assert error <= oracle.REAL_MODEL_TOLERANCE
    assert divergence <= oracle.KL_TOLERANCE


LONGROPE = {
    "rope_type": "longrope",
    "short_factor": np.linspace(1, 2, 16).tolist(),
    "long_factor": np.linspace(1, 30, 16).tolist(),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("Phi3ForCausalLM", {"rope_scaling": LONGROPE, "original_max_position_embeddings": 128}),
        (
            "LlamaForCausalLM",
            {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}, "max_position_embeddings": 128},
        ),
    ],
    ids=["longrope", "dynamic"],
)
def test_rope_that_depends_on_length_is_fixed_by_the_flag(architecture, settings, device, tmp_path):
    """transformers takes the length from each input, so an input as long as the context pins it."""
    model = random_model(architecture, **settings)
    save_model(model, tmp_path)
    flags = ["--device", device, "--dtype", "float32"]
    short = oracle.quire_logits(tmp_path, TOKENS[:100], *flags)
    long = oracle.quire_logits(tmp_path, TOKENS[:100], *flags, "--max-model-len", "300")
    for logits, length in ((short, 100), (long, 300)):
        reference = oracle.transformers_logits(model, TOKENS[:length])[:100]
        assert oracle.worst_logprob_error(reference, logits) <= oracle.RANDOM_MODEL_TOLERANCE
    assert oracle.worst_logprob_error(short, long) > 0.1
    assert "maximum context length is 128" in oracle.run_probe(tmp_path, TOKENS[:200], *flags).stderr.decode()


def edit_config(folder, remove=(), **changes):
    path = folder / "config.json"
    config = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps(config | changes))


@pytest.fixture
def llama(tmp_path):
    return save_model(random_model("LlamaForCausalLM", num_hidden_layers=2), tmp_path)


@pytest.mark.fault(24)
def test_old_and_new_config_spellings_give_equal_logits_at_far_positions(llama):
    new = oracle.quire_logits(llama, TOKENS, "--device", "cpu")
    scaling = {key: value for key, value in LLAMA3_ROPE.items() if key != "rope_theta"}
    edit_config(
        llama,
        remove=["rope_parameters", "dtype"],
        rope_theta=LLAMA3_ROPE["rope_theta"],
        rope_scaling=scaling,
        torch_dtype="bfloat16",
    )
    assert np.array_equal(oracle.quire_logits(llama, TOKENS, "--device", "cpu"), new)
    edit_config(llama, remove=["rope_theta"])
    assert oracle.worst_logprob_error(new[2000:], oracle.quire_logits(llama, TOKENS, "--device", "cpu")[2000:]) > 0.1


def load_error(folder):
    result = oracle.run_probe(folder, [1], "--device", "cpu")
    assert result.returncode == 1
    return result.stderr.decode()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rope_parameters": {"rope_type": "spiral"}}, "rope_type is 'spiral'"),
        ({"rope_parameters": {"llama_4_scaling_beta": 0.1}}, "llama_4_scaling_beta is 0.1"),
        ({"is_causal": False}, "is_causal is false"),
        ({"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ({"num_hidden_layers": 3}, r"model\.layers\.2\."),
        ({"num_hidden_layers": 1}, r"does not use.*model\.layers\.1\."),
        ({"intermediate_size": 100}, r"gate_proj.*272"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_by_name(llama, changes, message):
    edit_config(llama, **changes)
    assert re.search(message, load_error(llama))


def test_every_registered_family_has_an_oracle(llama):
    edit_config(llama, architectures=["MadeUpForCausalLM"])
    refusal = re.search(r"MadeUpForCausalLM is not supported; Quire has (.*)", load_error(llama))
    in_speech_tests = {"WhisperForConditionalGeneration"}
    assert set(refusal[1].split(", ")) == set(CONFIGS) | set(ENCODERS) | in_speech_tests
