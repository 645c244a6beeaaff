"""Each drafter's own logits, as the engine drives it, against PyTorch. A broken drafter still gives right answers."""

import json
import subprocess
from collections import namedtuple

import numpy as np
import pytest
import torch
from support import oracle
from support.deepseek_v4_mtp import DeepseekV4Mtp
from support.drafter_models import Dflash, DraftModel, Eagle3, Mtp, streams_of
from support.gguf_models import convert_folder
from support.llama_cpp import Converter
from support.makers_drafters import MODULES, MakersMtp
from support.makers_models import MAKERS_MIMO_V2
from support.nemotron_mtp import NemotronMtp
from support.paths import BUILD
from support.random_models import PUBLISHED, random_model, save_model
from support.stream_drafters import Glm5NextMtp, Qwen4Mtp

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TOKENS = np.random.default_rng(0).integers(3, 331, 400).tolist()
# These run together, in chunks. The longest crosses a segment of attention while it drafts.
PROMPTS = [TOKENS[:1], TOKENS[10:70], TOKENS[100:348]]
REPLY = 16
DRAFTS = 3

Setup = namedtuple("Setup", "target reference model config")
Round = namedtuple("Round", "request tokens drafts logits")


def separate(folder, target, reference, path, method, **config):
    return Setup(
        target, reference, save_model(target, folder / "target"), {"method": method, "model": str(path)} | config
    )


def mtp(architecture, form="safetensors"):
    def make(folder):
        target = random_model(architecture)
        drafter = (MakersMtp if architecture in MODULES else Mtp)(target)
        config = {"method": "mtp", "num_speculative_tokens": DRAFTS}
        if form == "apart":
            config["model"] = str(drafter.save_gguf(folder, alone=True))
            return Setup(target, drafter, convert_folder(folder / "target", folder / "target.gguf"), config)
        return Setup(target, drafter, drafter.save_gguf(folder) if form == "gguf" else drafter.save(folder), config)

    return make


def mtp_deepseek_v4(folder, **options):
    target = random_model("DeepseekV4ForCausalLM")
    drafter = DeepseekV4Mtp(target)
    config = {"method": "mtp", "num_speculative_tokens": DRAFTS}
    return Setup(target, drafter, drafter.save(folder / "whole", **options), config)


def mtp_of_streams(drafter_class):
    def make(folder):
        drafter = drafter_class()
        return Setup(drafter.target, drafter, drafter.save(folder), {"method": "mtp", "num_speculative_tokens": DRAFTS})

    return make


def nemotron_mtp(save):
    def make(folder):
        drafter = NemotronMtp(random_model("NemotronHForCausalLM", **PUBLISHED["NemotronHForCausalLM"]))
        return Setup(
            drafter.target, drafter, save(drafter, folder), {"method": "mtp", "num_speculative_tokens": DRAFTS}
        )

    return make


def eagle3_of_its_makers(folder):
    target = random_model("LlamaForCausalLM", num_hidden_layers=8)
    drafter = Eagle3(target, [2, 4, 5], 1, maps=True)
    return separate(folder, target, drafter, drafter.save(folder), "eagle3")


def eagle3_naming_the_layers_left(folder):
    target = random_model("GptOssForCausalLM")
    drafter = Eagle3(target, [2, 1, 3], 1, fc_norm=True, norm_output=True)
    path = drafter.save(folder, eagle_config={"eagle_aux_hidden_state_layer_ids": [1, 0, 2]})
    return separate(folder, target, drafter, path, "eagle3")


def eagle3_speculator(folder):
    target = random_model("Qwen3_5ForCausalLM")
    drafter = Eagle3(target, [0, 2, 3], 2, 128, qk_norm=True, embeds=True, maps=True, norm_before_residual=True)
    return separate(folder, target, drafter, drafter.save_as_speculator(folder), "eagle3")


def eagle3_gguf(folder):
    target = random_model("Gemma3ForCausalLM")
    drafter = Eagle3(target, [0, 1, 2], 1, maps=True, norm_before_residual=True, norm_before_fc=True)
    return separate(folder, target, drafter, drafter.save_gguf(folder), "eagle3")


def dflash_of_its_makers(folder):
    target = random_model("Qwen3_5ForCausalLM")
    drafter = Dflash(target, [1, 3], [False, False], block=16)
    return separate(folder, target, drafter, drafter.save(folder), "dflash")


def dflash_speculator(folder):
    target = random_model("Qwen3ForCausalLM")
    drafter = Dflash(target, [1, 2], [True, False], DRAFTS + 1, causal_windows=False, embeds=True, maps=True)
    return separate(folder, target, drafter, drafter.save_as_speculator(folder), "dflash")


def dflash_gguf(folder):
    target = random_model("MistralForCausalLM")
    drafter = Dflash(target, [1, 2, 3], [True, False, True], block=8)
    return separate(folder, target, drafter, drafter.save_gguf(folder), "dflash")


def draft_model(folder):
    target = random_model("Qwen3ForCausalLM")
    small = random_model("LlamaForCausalLM", seed=1, num_hidden_layers=2)
    path = save_model(small, folder / "drafter")
    return separate(folder, target, DraftModel(small), path, "draft_model", num_speculative_tokens=DRAFTS)


SETUPS = {
    "mtp-qwen3.5": mtp("Qwen3_5ForCausalLM"),
    "mtp-qwen3.5-moe": mtp("Qwen3_5MoeForCausalLM"),
    "mtp-qwen3-next": mtp("Qwen3NextForCausalLM"),
    "mtp-nemotron": nemotron_mtp(NemotronMtp.save),
    "mtp-nemotron-gguf": nemotron_mtp(NemotronMtp.save_gguf),
    "mtp-deepseek-v3": mtp("DeepseekV3ForCausalLM"),
    "mtp-glm-5": mtp("GlmMoeDsaForCausalLM"),
    "mtp-deepseek-v3.2-gguf": mtp("DeepseekV32ForCausalLM", "gguf"),
    "mtp-glm": mtp("Glm4MoeForCausalLM"),
    **{f"mtp-{name.removesuffix('ForCausalLM')}": mtp(name) for name in MODULES},
    "mtp-glm5.3": mtp_of_streams(Glm5NextMtp),
    "mtp-qwen4": mtp_of_streams(Qwen4Mtp),
    "mtp-qwen3.5-gguf": mtp("Qwen3_5ForCausalLM", "gguf"),
    "mtp-glm-gguf": mtp("Glm4MoeForCausalLM", "gguf"),
    "mtp-deepseek-v3-gguf-apart": mtp("DeepseekV3ForCausalLM", "apart"),
} | {
    make.__name__.replace("_", "-"): make
    for make in (
        mtp_deepseek_v4,
        *(eagle3_of_its_makers, eagle3_naming_the_layers_left, eagle3_speculator, eagle3_gguf),
        *(dflash_of_its_makers, dflash_speculator, dflash_gguf, draft_model),
    )
}


def run_probe(model, config, *flags):
    text = "\n".join(" ".join(map(str, [REPLY, *prompt])) for prompt in PROMPTS)
    speculation = ["--speculative-config", json.dumps(config | {"adaptive": False})]
    limits = ["--max-num-batched-tokens", "40", "--max-num-seqs", "4", "--max-model-len", "512", "--threads", "1"]
    command = [BUILD / "draft_logits_probe", model, *speculation, *limits, *flags]
    return subprocess.run(command, input=text.encode(), capture_output=True)


def drafting_rounds(setup, *flags):
    result = run_probe(setup.model, setup.config, *flags)
    assert result.returncode == 0, result.stderr.decode()[-400:]
    rest = np.frombuffer(result.stdout, np.int32)
    while len(rest):
        request, known, count, numbers = rest[:4]
        tokens, drafts, logits, rest = np.split(rest[4:], np.cumsum([known, count, numbers]))
        if count:
            yield Round(request, tokens.tolist(), drafts.tolist(), logits.view(np.float32).reshape(count, -1))


@torch.no_grad()
def beside_reference(setup, rounds):
    """The reference's logits and Quire's, over the tokens that the drafter has."""
    longest = {round.request: round.tokens for round in rounds}
    streams = {request: streams_of(setup.target, tokens) for request, tokens in longest.items()}
    expected = np.concatenate([setup.reference.logits(streams[r.request], r.tokens, r.drafts) for r in rounds])
    logits = np.concatenate([round.logits for round in rounds])
    has = np.isfinite(expected[0])
    assert (logits[:, ~has] < -1e4).all()
    return expected[:, has], logits[:, has]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """These products are too small to share out."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module", params=SETUPS)
def setup(request, tmp_path_factory):
    return SETUPS[request.param](tmp_path_factory.mktemp("drafter"))


@pytest.mark.parametrize("device", DEVICES)
def test_float32_matches_pytorch(setup, device):
    rounds = list(drafting_rounds(setup, "--device", device, "--dtype", "float32"))
    error = oracle.worst_logprob_error(*beside_reference(setup, rounds))

    # Whether each round's first draft was accepted, where the request went on to draft again.
    accepted = []
    latest = {}
    for round in rounds:
        if before := latest.get(round.request):
            accepted.append(round.tokens[len(before.tokens)] == before.drafts[0])
        latest[round.request] = round
    print(f"worst logprob error {error:.2e} over {len(rounds)} rounds, {sum(accepted)} after an accepted draft")
    assert error <= oracle.RANDOM_MODEL_TOLERANCE
    assert any(accepted) and not all(accepted)
    assert len(latest) == len(PROMPTS) + 1
    assert max(len(round.drafts) for round in rounds) >= DRAFTS


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["mtp-qwen3.5", "eagle3-of-its-makers", "dflash-of-its-makers"])
def test_bfloat16_stays_near_float32(name, device, tmp_path):
    setup = SETUPS[name](tmp_path)
    rounds = list(drafting_rounds(setup, "--device", device, "--dtype", "bfloat16"))
    divergence = oracle.mean_kl(*beside_reference(setup, rounds))
    print(f"mean KL {divergence:.2e}")
    assert divergence <= oracle.KL_TOLERANCE


@pytest.mark.parametrize("device", DEVICES)
def test_room_for_adapters_changes_no_draft(device, tmp_path):
    setup = SETUPS["mtp-glm"](tmp_path)
    rounds = list(drafting_rounds(setup, "--device", device, "--dtype", "float32", "--enable-lora"))
    assert oracle.worst_logprob_error(*beside_reference(setup, rounds)) <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.mark.long
def test_modules_as_llama_cpp_converts_them(tmp_path):
    with Converter() as convert:
        for name in ("MiMoV2Flash", "Step3p5", "HYV3", "BailingMoeV3"):
            (folder := tmp_path / name).mkdir()
            setup = SETUPS[f"mtp-{name}"](folder)
            config = json.loads((setup.model / "config.json").read_text()) | {"model_type": "makers_own"}
            if name == "MiMoV2Flash":
                config = {key: value for key, value in config.items() if key != "rope_parameters"} | MAKERS_MIMO_V2
            (setup.model / "config.json").write_text(json.dumps(config))
            setup = setup._replace(model=convert(setup.model, folder / "model.gguf"))
            rounds = list(drafting_rounds(setup, "--device", "cpu", "--dtype", "float32"))
            assert oracle.worst_logprob_error(*beside_reference(setup, rounds)) <= oracle.RANDOM_MODEL_TOLERANCE, name


@pytest.mark.long
def test_deepseek_v4s_module_as_llama_cpp_converts_it(tmp_path):
    setup = mtp_deepseek_v4(tmp_path, fp8=False)
    with Converter() as convert:
        module = convert(setup.model, tmp_path / "mtp.gguf", "--mtp")
        setup = setup._replace(model=convert(setup.model, tmp_path / "model.gguf"))
    assert "has no MTP weights" in refusal(setup.model, setup.config)
    setup.config["model"] = str(module)
    rounds = list(drafting_rounds(setup, "--device", "cpu", "--dtype", "float32"))
    assert oracle.worst_logprob_error(*beside_reference(setup, rounds)) <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    target = random_model("LlamaForCausalLM")
    return target, save_model(target, tmp_path_factory.mktemp("target"))


def refusal(model, config, *flags):
    result = run_probe(model, config, "--device", "cpu", *flags)
    assert result.returncode == 1
    return result.stderr.decode()


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("eagle3", {"vocab_size": 330}, "a vocabulary of 330, but the target has one of 331"),
        ("eagle3", {"target_hidden_size": 64}, "a hidden size of 64, but the target has one of 192"),
        ("eagle3", {"hidden_size": 128}, "no embedding of its own"),
        ("eagle3", {"eagle_aux_hidden_state_layer_ids": [1, 2, 4]}, "after 4 layers, but the target has 3"),
        ("eagle3", {"eagle_config": {"use_aux_hidden_state": False}}, "use_aux_hidden_state is false"),
        ("eagle3", {"architectures": ["DFlashDraftModel"]}, "the method is eagle3, but this is no such drafter"),
        ("dflash", {"hidden_size": 128}, "a hidden size of 128, but the target has one of 192"),
        ("dflash", {"num_target_layers": 36}, "a target of 36 layers, but this one has 3"),
        ("dflash", {"block_size": 3}, "num_speculative_tokens is 3, but the drafter's block has room for 2"),
        ("dflash", {"dflash_config": {"target_layer_ids": [0], "mask_token_id": 331}}, "mask_token_id"),
        ("dflash", {"num_hidden_layers": 1}, "that dflash does not use with this config, such as layers.1."),
    ],
)
def test_a_drafter_that_does_not_fit_is_refused(llama, tmp_path, method, settings, message):
    target, model = llama
    drafter = Eagle3(target, [0, 1, 2], 1) if method == "eagle3" else Dflash(target, [1], [False] * 2, 8)
    config = {"method": method, "model": str(drafter.save(tmp_path, **settings)), "num_speculative_tokens": 3}
    assert message in refusal(model, config)


@pytest.mark.parametrize(("wrong", "message"), [(331, "outside the vocabulary of 331"), (None, "already taken")])
def test_a_bad_vocabulary_map_is_refused(llama, tmp_path, wrong, message):
    target, model = llama
    drafter = Eagle3(target, [0, 1, 2], 1, maps=True)
    drafter.ids[5] = wrong or drafter.ids[4]
    assert message in refusal(model, {"method": "eagle3", "model": str(drafter.save(tmp_path))})


def test_mtp_is_refused_without_its_weights(llama, tmp_path):
    assert "mtp, which LlamaForCausalLM lacks" in refusal(llama[1], {"method": "mtp"})
    stripped = save_model(random_model("Qwen3_5ForCausalLM"), tmp_path)
    assert "has no MTP weights" in refusal(stripped, {"method": "mtp"})


def test_several_ranks_are_refused(llama):
    assert "mtp does not work with tensor or pipeline" in refusal(llama[1], {"method": "mtp"}, "-tp", "2")
