"""Adapters on the embedding and the head, DoRA, and adapters on ranks, against peft in fp32."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from gguf import GGMLQuantizationType as Q
from safetensors.torch import load_file, save_file
from support import oracle, plain_models
from support.adapters import adapt, projections, served_logprobs
from support.gguf_models import convert, convert_folder
from support.paths import CHAT_MODEL
from support.random_models import CONFIGS, PUBLISHED, random_model, save_model
from support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TOKENS = [0, 330, *np.random.default_rng(0).integers(3, 331, 38).tolist()]
WEIGHTS = "adapter_model.safetensors"


def ends(model):
    wanted = (model.get_input_embeddings(), model.get_output_embeddings())
    return [name for name, module in model.named_modules() if any(module is each for each in wanted)]


def everywhere(model):
    return projections(model) + ends(model)


def serve(model, adapters, *flags, dtype="float32"):
    flags = ["--dtype", dtype, "--threads", 1, "--kv-cache-memory-bytes", "64M", "--max-logprobs", -1, *flags]
    flags += ["--skip-tokenizer-init", "--max-model-len", 128, "--served-model-name", "base", "--enable-lora"]
    return Server(model, *flags, "--lora-modules", *(f"{folder.name}={folder}" for folder in adapters))


def logits_of(model, tokens=TOKENS):
    return oracle.transformers_logits(model, tokens)[:-1]


def tune(model, folder, variants):
    """Each variant's logits, with the base's."""
    expected = {name: logits_of(adapt(model, folder / name, **settings)) for name, settings in variants.items()}
    base = logits_of(model)
    assert all(
        oracle.worst_logprob_error(base, each) > 20 * oracle.RANDOM_MODEL_TOLERANCE for each in expected.values()
    )
    return expected | {"base": base}


def check(server, expected):
    for name, reference in expected.items():
        error = oracle.worst_logprob_error(reference, served_logprobs(server, name, TOKENS))
        print(f"{name}: worst logprob error {error:.2e}")
        assert error <= oracle.RANDOM_MODEL_TOLERANCE, name


# Between them: tied and untied heads, a scaled embedding, capped logits, biases, and fused and transposed projections.
# GGUF reorders the rows of the first and the columns of the last.
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stem", ["Llama", "Gemma2", "Phi", "GPT2", "Qwen3_5"])
def test_ends_and_dora_match_peft(stem, device, tmp_path):
    model = random_model(stem + ("LMHeadModel" if stem == "GPT2" else "ForCausalLM"))
    table, head = ends(model)
    variants = {
        "embedding": {"target_modules": [table]},
        "head": {"target_modules": [head], "r": 3},
        "dora": {"target_modules": everywhere(model), "use_dora": True},
    }
    if stem == "Gemma2":
        variants["tied"] = {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}
    expected = tune(model, tmp_path, variants)
    sources = [save_model(model, tmp_path / "base", "float32")]
    if stem in ("Llama", "Qwen3_5"):
        sources.append(convert_folder(sources[0], tmp_path / "base.gguf"))
    for source in sources:
        with serve(source, [tmp_path / name for name in variants], "--device", device) as server:
            check(server, expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["bfloat16", "quantised"])
def test_16_bit_and_quantised_bases_stay_near_peft(kind, device, tmp_path):
    model = random_model("LlamaForCausalLM", hidden_size=256, num_attention_heads=4, num_hidden_layers=2)
    settings = {"target_modules": everywhere(model), "use_dora": True, "r": 24}
    # The adapter's copies of the embedding and the head are of the weights before they were quantised.
    adapt(model, tmp_path / "tuned", **settings)
    if kind == "quantised":
        base = convert(model, tmp_path / "base.gguf", lambda name, columns: Q.Q8_0 if columns % 32 == 0 else Q.F16)
    else:
        base = save_model(model, tmp_path / "base")
    tuned = adapt(model, tmp_path / "other", **settings)
    stored = load_file(tmp_path / "other" / WEIGHTS)
    copies = {name: tensor for name, tensor in load_file(tmp_path / "tuned" / WEIGHTS).items() if "base_layer" in name}
    assert len(copies) == 2
    save_file(stored | copies, tmp_path / "tuned" / WEIGHTS)
    with serve(base, [tmp_path / "tuned"], "--device", device, "--max-lora-rank", 32, dtype="bfloat16") as server:
        divergence = oracle.mean_kl(logits_of(tuned), served_logprobs(server, "tuned", TOKENS))
    print(f"mean KL {divergence:.2e}")
    # A change of 3% in the copies is more than either base's rounding.
    save_file(stored | {name: tensor * 1.03 for name, tensor in copies.items()}, tmp_path / "tuned" / WEIGHTS)
    with pytest.raises(AssertionError, match="which differs from this model's"):
        serve(base, [tmp_path / "tuned"], "--max-lora-rank", 32)
    assert divergence <= oracle.KL_TOLERANCE < oracle.mean_kl(logits_of(tuned), logits_of(model)) / 20


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A model with biases in every projection and a vocabulary that ranks do not divide, and unlike adapters."""
    folder = tmp_path_factory.mktemp("mixed")
    model = random_model("LlamaForCausalLM", attention_bias=True, mlp_bias=True, num_hidden_layers=2)
    variants = {
        "layers": {"r": 5},
        "ends": {"target_modules": ends(model), "r": 16},
        "dora": {"target_modules": everywhere(model), "use_dora": True},
    }
    expected = tune(model, folder, variants)
    return model, save_model(model, folder / "base"), [folder / name for name in variants], expected


def bits(server, name, prompt):
    reply = server.complete(prompt, model=name, max_tokens=6, seed=1, logprobs=3, ignore_eos=True)
    return reply["system_fingerprint"], reply["choices"][0]["logprobs"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ranks", [[], ["-tp", 2], ["-tp", 2, "-pp", 2]], ids=["alone", "tensor", "both"])
def test_ranks_batches_slots_and_the_cache_change_no_bit(mixed, ranks, device):
    _, base, adapters, expected = mixed
    requests = [(name, TOKENS * 2 + TOKENS[:extra]) for extra in (1, 9) for name in expected]
    flags = ["--device", device, *ranks, "--max-loras", 2, "--max-num-batched-tokens", 50]
    with serve(base, adapters, *flags) as server:
        check(server, expected)
        alone = [bits(server, *request) for request in requests]
        hits = server.metric("prefix_cache_hits_total")
        with ThreadPoolExecutor(len(requests)) as pool:
            assert list(pool.map(lambda request: bits(server, *request), requests)) == alone
        assert server.metric("prefix_cache_hits_total") > hits > 0 and server.metric("lora_loads_total") > 3
    assert len({fingerprint for fingerprint, _ in alone}) == len(expected)
    # Pipeline stages change no bit, so this server stands for either kind of split.
    with serve(base, adapters, "--device", device, *ranks[:2], "--no-enable-prefix-caching") as server:
        assert [bits(server, *request)[1] for request in requests] == [logprobs for _, logprobs in alone]


# The first has fused projections, and the second recurrent layers.
QUICK = ["Phi3ForCausalLM", "Qwen3_5ForCausalLM"]
WRAPPABLE = [name for name in CONFIGS if hasattr(transformers, name) and not hasattr(plain_models, name)]


@pytest.mark.parametrize(
    "architecture", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.long) for name in WRAPPABLE]
)
def test_every_family_takes_dora_everywhere_on_ranks(architecture, tmp_path):
    model = random_model(architecture, **PUBLISHED.get(architecture, {}))
    expected = tune(model, tmp_path, {"dora": {"target_modules": everywhere(model), "use_dora": True}})
    ranks = 3 if model.config.num_attention_heads == 3 else 2
    with serve(save_model(model, tmp_path / "base"), [tmp_path / "dora"], "-tp", ranks) as server:
        check(server, expected)


def test_an_encoders_embedding_and_dora_match_peft(tmp_path):
    model = random_model("BertModel")
    tuned = adapt(model, tmp_path / "tuned", target_modules=everywhere(model), use_dora=True)
    with torch.no_grad():
        expected = tuned(torch.tensor([TOKENS]))[0][0, 0].numpy()
    with serve(save_model(model, tmp_path / "base"), [tmp_path / "tuned"]) as server:
        reply = server.post("/v1/embeddings", model="tuned", input=TOKENS, use_activation=False)
    assert np.abs(reply["data"][0]["embedding"] - expected).max() <= oracle.RANDOM_MODEL_TOLERANCE


def test_weights_that_differ_from_the_bases_and_broken_dora_are_refused(mixed, tmp_path):
    model, base, adapters, _ = mixed
    trained = copy.deepcopy(model)
    trained.lm_head.weight.data[7] *= 1.02
    adapt(trained, tmp_path / "trained", target_modules=["lm_head"])
    resized = copy.deepcopy(model)
    resized.resize_token_embeddings(340, mean_resizing=False)
    adapt(resized, tmp_path / "resized").save_pretrained(tmp_path / "resized", save_embedding_layers=True)
    adapt(model, tmp_path / "biases", bias="lora_only")
    causes = {
        "trained": "lm_head.base_layer.weight, which differs from this model's",
        "resized": ".weight, which differs from this model's",
        "biases": "bias, but Quire lacks whole modules and biases",
    }
    edits = {
        "has use_dora true, but .* has no lora_magnitude_vector": lambda tensor: None,
        r"lora_magnitude_vector .*has the shape": lambda tensor: tensor[1:],
        "not finite": lambda tensor: tensor / 0,
    }
    for index, (cause, edit) in enumerate(edits.items()):
        adapt(model, tmp_path / str(index), use_dora=True, target_modules=["v_proj"])
        file = tmp_path / str(index) / WEIGHTS
        edited = {name: edit(tensor) if "magnitude" in name else tensor for name, tensor in load_file(file).items()}
        save_file({name: tensor.clone() for name, tensor in edited.items() if tensor is not None}, file)
        causes[str(index)] = cause
    with serve(base, adapters[:1], "--allow-runtime-lora-updating") as server:
        for name, cause in causes.items():
            error = server.refusal("/v1/load_lora_adapter", lora_name=name, lora_path=str(tmp_path / name))
            assert re.search(cause, error["message"])


@pytest.mark.long
def test_a_real_model_matches_peft(tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)(oracle.REAL_TEXT)["input_ids"][:8]
    tuned = adapt(model, tmp_path / "tuned", lora_alpha=2, target_modules=everywhere(model), use_dora=True)
    reference = logits_of(tuned, tokens)
    with serve(CHAT_MODEL, [tmp_path / "tuned"]) as server:
        error = oracle.worst_logprob_error(reference, served_logprobs(server, "tuned", tokens, reference.shape[1]))
    print(f"worst logprob error {error:.2e}")
    assert error <= oracle.REAL_MODEL_TOLERANCE < oracle.worst_logprob_error(reference, logits_of(model, tokens))
