"""What the families with an indexer have beyond every family's tests."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers
from support import oracle
from support.gguf_models import convert_folder
from support.random_models import CONFIGS, random_model, randomise, save_model
from support.sparse_models import publish_minimax_m3

TOKENS = np.random.default_rng(0).integers(3, 300, 200).tolist()
GLM = "GlmMoeDsaForCausalLM"
MINIMAX = "MiniMaxM3VLForCausalLM"


def logits_of(model, *flags, tokens=TOKENS, device="cpu", **overrides):
    flags += ("--hf-overrides", json.dumps(overrides)) if overrides else ()
    return oracle.quire_logits(model, tokens, "--device", device, "--dtype", "float32", *flags)


def error_of(model, logits, tokens=TOKENS):
    return oracle.worst_logprob_error(oracle.transformers_logits(model, tokens), logits)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: save_model(random_model(name), tmp_path_factory.mktemp(name), "float32") for name in (GLM, MINIMAX)}


@pytest.mark.parametrize(("name", "key", "kept"), [(GLM, "index_topk", 70), (MINIMAX, "index_topk_blocks", 96)])
def test_the_choice_counts_once_there_are_more_keys_than_it_keeps(folders, name, key, kept):
    chosen, whole = logits_of(folders[name]), logits_of(folders[name], **{key: 200})
    assert np.array_equal(chosen[:kept], whole[:kept])
    assert oracle.worst_logprob_error(chosen[kept:], whole[kept:]) > 100 * oracle.RANDOM_MODEL_TOLERANCE


def test_each_spelling_of_shared_choices_means_the_same(folders):
    listed = logits_of(folders[GLM])
    for spelling in ({"index_topk_pattern": "FSF"}, {"index_topk_freq": 2, "index_skip_topk_offset": 1}):
        assert np.array_equal(logits_of(folders[GLM], indexer_types=None, **spelling), listed)


def test_an_unlisted_gguf_of_a_million_tokens_shares_as_glm_5_2_does(tmp_path):
    settings = {"num_hidden_layers": 4, "max_position_embeddings": 1 << 20, "indexer_types": ["full"] * 4}
    folder = save_model(random_model(GLM, **settings), tmp_path / "folder", "float32")
    file = convert_folder(folder, tmp_path / "model.gguf", more_keys={"attention.indexer.types": None})
    short = ("--max-model-len", "256")
    expected = logits_of(folder, *short, indexer_types=["full"] * 3 + ["shared"])
    assert np.abs(logits_of(file, *short) - expected).max() <= 2e-4


def test_minimax_m3_loads_as_its_maker_stores_it(tmp_path):
    model = random_model(MINIMAX, index_local_blocks=2, index_block_size=20)
    logits = logits_of(publish_minimax_m3(save_model(model, tmp_path, "float32")))
    assert error_of(model, logits) <= oracle.RANDOM_MODEL_TOLERANCE


def test_minimax_m3_serves_the_text_model_of_its_multimodal_checkpoint(tmp_path):
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model_class = transformers.MiniMaxM3SparseForConditionalGeneration
    text = copy.deepcopy(CONFIGS[MINIMAX])
    config = model_class.config_class(text_config=text, vision_config=tower, projector_hidden_size=32)
    torch.manual_seed(0)
    model = randomise(model_class._from_config(config, attn_implementation="eager", experts_implementation="eager"))
    assert error_of(model, logits_of(save_model(model, tmp_path))) <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        (GLM, {"indexer_types": ["shared"] * 3}, "the first layer shares an indexer"),
        (GLM, {"indexer_types": None, "index_topk_pattern": "FXF"}, "index_topk_pattern has 'X'"),
        (GLM, {"indexer_types": ["full"]}, "indexer_types has no entry for layer 1"),
        (GLM, {"index_topk": 9000}, "keeps 9000 keys or blocks, and Quire's at most 8192"),
        (MINIMAX, {"sparse_attention_config": {"sparse_init_block": 1}}, "sparse_init_block is 1"),
        (MINIMAX, {"index_local_blocks": 4}, "keeps 3 blocks, fewer than its 4 local ones"),
        (MINIMAX, {"swiglu_alpha": 1.0}, "swiglu_alpha is 1.0"),
    ],
)
def test_a_config_that_asks_for_another_indexer_is_refused_by_name(folders, name, overrides, message):
    result = oracle.run_probe(folders[name], [1], "--device", "cpu", "--hf-overrides", json.dumps(overrides))
    assert result.returncode == 1
    assert message in result.stderr.decode()


LATENT_SIZES = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_n_heads": 32, "index_head_dim": 128}
BLOCK_SIZES = {"head_dim": 128, "rotary_dim": 64, "index_head_dim": 128, "index_block_size": 128}


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "sizes"), [(GLM, LATENT_SIZES | {"index_topk": 2048}), (MINIMAX, BLOCK_SIZES | {"index_topk_blocks": 16})]
)
def test_heads_and_choices_of_the_published_sizes(name, sizes, device, tmp_path):
    tokens = np.random.default_rng(0).integers(3, 300, 2500).tolist()
    model = random_model(name, **sizes)
    reference = oracle.transformers_logits(model, tokens)
    exact = logits_of(save_model(model, tmp_path), tokens=tokens, device=device)
    divergence = oracle.mean_kl(reference, oracle.quire_logits(tmp_path, tokens, "--device", device))
    error = oracle.worst_logprob_error(reference, exact)
    print(f"worst logprob error {error:.2e}, mean KL {divergence:.2e}")
    assert error <= oracle.RANDOM_MODEL_TOLERANCE
    if divergence > oracle.KL_TOLERANCE:
        peer = type(model).from_pretrained(
            tmp_path, dtype="bfloat16", attn_implementation="eager", experts_implementation="eager"
        )
        assert divergence <= 1.5 * oracle.mean_kl(reference, oracle.transformers_logits(peer, tokens))
