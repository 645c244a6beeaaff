"""What comes after a model's last layer: Dense modules, labels of tokens, and rerankers that score by tokens."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from gguf import GGMLQuantizationType as Q
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support import oracle
from support.gguf_models import convert_folder
from support.mock_hub import REPO, MockHub
from support.paths import CHAT_MODEL
from support.random_models import random_model, save_model
from support.server import Server, run_quire

FLAGS = ["--dtype", "float32", "--threads", 1, "--kv-cache-memory-bytes", "32M", "--max-model-len", 256]
TOKENS = np.random.default_rng(0).integers(3, 331, 100).tolist()
TEXTS = ["Angela Merkel met the CEO of Siemens in São Paulo.", "A dull, joyless film.", oracle.REAL_TEXT]
SMALL = {"vocab_size": 49152, "hidden_size": 48, "num_hidden_layers": 2, "layer_types": None}
CLOSE = {"abs": oracle.RANDOM_MODEL_TOLERANCE}


def with_tokenizer(model, folder):
    save_model(model, folder, "float32")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(CHAT_MODEL, name), folder)
    return folder


def data(server, route, member, **fields):
    return np.array([entry[member] for entry in server.post(route, **fields)["data"]])


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """EmbeddingGemma's modules, but that the first Dense has a bias and the default tanh."""
    settings = SMALL | {"use_bidirectional_attention": True, "sliding_window": 8, "head": "Gemma3TextModel"}
    base = with_tokenizer(random_model("Gemma3ForCausalLM", **settings), tmp_path_factory.mktemp("base"))
    layers = [modules.Dense(48, 96), modules.Dense(96, 20, bias=False, activation_function=torch.nn.Identity())]
    encoder = modules.Transformer(str(base))
    encoder.modality_config.pop("message", None)
    model = SentenceTransformer(modules=[encoder, modules.Pooling(48), *layers, modules.Normalize()], device="cpu")
    model.save(str(folder := tmp_path_factory.mktemp("dense")), create_model_card=False)
    return model, folder


def test_dense_modules_follow_the_pooling(dense, tmp_path):
    model, folder = dense
    hub = MockHub()
    hub.files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    try:
        with Server(REPO, *FLAGS, "--download-dir", tmp_path, env={"HF_ENDPOINT": hub.url}) as server:
            assert data(server, "/v1/embeddings", "embedding", input=TEXTS[:2]) == pytest.approx(
                model.encode(TEXTS[:2]), **CLOSE
            )
            assert "no row for each token" in server.refusal("/pooling", input="Hi", task="token_embed")["message"]
    finally:
        hub.close()


def with_dense_setting(folder, copy, **changes):
    path = shutil.copytree(folder, copy) / "2_Dense/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return copy


def test_a_dense_module_is_in_the_fingerprint(dense, tmp_path):
    fingerprints = set()
    for folder in (dense[1], with_dense_setting(dense[1], tmp_path / "copy", activation_function="torch.nn.ReLU")):
        with Server(folder, *FLAGS) as server:
            fingerprints.add(server.post("/v1/embeddings", input="Hi")["system_fingerprint"])
    assert len(fingerprints) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"in_features": 7}, "in_features is 7"),
        ({"out_features": 7}, "the config implies [7, 48]"),
        ({"use_residual": True}, "use_residual is true"),
        ({"activation_function": "torch.nn.Mish"}, "lacks the activation torch.nn.Mish"),
    ],
)
def test_a_dense_module_that_does_not_fit_is_refused(dense, tmp_path, changes, message):
    done = run_quire("serve", with_dense_setting(dense[1], tmp_path / "copy", **changes), "--port", 0, *FLAGS)
    assert done.returncode == 1 and message in done.stderr


def test_modernbert_classifies_the_mean(tmp_path):
    settings = {"classifier_pooling": "mean", "num_labels": 3, "classifier_bias": True, "norm_bias": True}
    model = random_model("ModernBertModel", head="ModernBertForSequenceClassification", **settings)
    with Server(save_model(model, tmp_path), "--skip-tokenizer-init", *FLAGS) as server:
        ours = data(server, "/classify", "probs", input=TOKENS, use_activation=False)
    assert ours[0] == pytest.approx(oracle.transformers_logits(model, TOKENS), **CLOSE)


def test_a_classifier_of_tokens_gives_a_row_for_each(tmp_path):
    model = random_model("BertModel", head="BertForTokenClassification", num_labels=5)
    with Server(save_model(model, tmp_path), "--skip-tokenizer-init", *FLAGS) as server:
        ours = data(server, "/pooling", "data", input=TOKENS)[0]
        assert "labels each token" in server.refusal("/classify", input=TOKENS)["message"]
    assert ours == pytest.approx(np.exp(oracle.logprobs(oracle.transformers_logits(model, TOKENS))), **CLOSE)


@pytest.fixture(scope="module", params=[True, False], ids=["tied", "untied"])
def reranker(request, tmp_path_factory):
    model = random_model("Qwen3ForCausalLM", tie_word_embeddings=request.param, **SMALL)
    folder = with_tokenizer(model, tmp_path_factory.mktemp("reranker"))
    return model, folder, transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)


def chance_of_yes(reranker, tokens):
    model, _, tokenizer = reranker
    logits = oracle.transformers_logits(model, tokens)[-1, tokenizer.convert_tokens_to_ids(["no", "yes"])]
    return pytest.approx(np.exp(oracle.logprobs(logits))[1], abs=1e-4)


def overrides(tokens, **more):
    settings = {"architectures": ["Qwen3ForSequenceClassification"], "classifier_from_token": tokens}
    return ["--hf-overrides", json.dumps(settings | more)]


def test_a_reranker_by_vllms_overrides(reranker):
    with Server(reranker[1], *FLAGS, *overrides(["no", "yes"], is_original_qwen3_reranker=True)) as server:
        reply = server.post("/rerank", query="Tides?", documents=[" The moon."], return_token_ids=True)
    assert reply["results"][0]["relevance_score"] == chance_of_yes(reranker, reply["prompt_token_ids"][0])


def test_each_token_may_be_a_label(reranker):
    with Server(reranker[1], *FLAGS, *overrides(["no", "yes"], method="no_post_processing")) as server:
        assert data(server, "/classify", "probs", input=TOKENS)[0, 1] == chance_of_yes(reranker, TOKENS)
    done = run_quire("serve", reranker[1], "--port", 0, *overrides(["no such"], method="no_post_processing"))
    assert done.returncode == 1 and "'no such', which is no token" in done.stderr


def test_a_reranker_as_llama_cpp_converts_it(reranker, tmp_path):
    model, folder, tokenizer = reranker
    wording = '<|im_start|>user\n<Query>: {query}\n<Document>: {document} "{{yes}}"?<|im_end|>\n\n'
    file = json.loads((folder / "tokenizer.json").read_text())
    tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    keys = {
        "pooling_type": 4,
        "classifier.output_labels": ["yes", "no"],
        "tokenizer.chat_template.rerank": wording,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if id < len(file["added_tokens"]) else 1 for id in range(len(tokens))],
        "tokenizer.ggml.merges": file["model"]["merges"],
    }
    rows = model.lm_head.weight.detach().numpy()[tokenizer.convert_tokens_to_ids(["yes", "no"])]
    path = convert_folder(
        folder, tmp_path / "m.gguf", more_keys=keys, more_tensors={"cls.output.weight": (rows, Q.F32)}
    )
    with Server(path, *FLAGS) as server:
        reply = server.post("/rerank", query="Is {document} a tide?", documents=["The moon."], return_token_ids=True)
    prompt = '<|im_start|>user\n<Query>: Is {document} a tide?\n<Document>: The moon. "{{yes}}"?<|im_end|>\n\n'
    assert reply["prompt_token_ids"] == [tokenizer.encode(prompt)]
    assert reply["results"][0]["relevance_score"] == chance_of_yes(reranker, tokenizer.encode(prompt))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "kind", "route", "member"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "Sequence", "/classify", "probs"),
        ("dslim/bert-base-NER", "Token", "/pooling", "data"),
    ],
)
def test_published_classifiers_match_transformers(name, kind, route, member):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = getattr(transformers, f"AutoModelFor{kind}Classification").from_pretrained(name)
    with Server(name) as server:
        for text in TEXTS:
            expected = np.exp(oracle.logprobs(oracle.transformers_logits(model, tokenizer.encode(text))))
            error = np.abs(data(server, route, member, input=text)[0] - expected).max()
            print(f"{name}: probabilities off by {error:.1e}")
            assert error <= oracle.REAL_MODEL_TOLERANCE


@pytest.mark.long
def test_published_mpnet_matches_sentence_transformers():
    """The last text is cut at 384 tokens, which is three times the reach of the position bias."""
    name, texts = "sentence-transformers/all-mpnet-base-v2", [*TEXTS, oracle.REAL_TEXT * 2]
    expected = SentenceTransformer(name, device="cpu").encode(texts)
    with Server(name) as server:
        ours = data(server, "/v1/embeddings", "embedding", input=texts, truncate_prompt_tokens=-1)
    print(f"{name}: least cosine {(ours * expected).sum(axis=1).min():.7f}")
    assert (ours * expected).sum(axis=1).min() >= 0.9999


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["sentence-transformers/distiluse-base-multilingual-cased-v2", "answerdotai/ModernBERT-base"]
)
def test_published_encoders_match_sentence_transformers(name):
    """The last text is many times ModernBERT's window. The first model cuts it, and has a Dense module."""
    texts = [*TEXTS, oracle.REAL_TEXT * 4]
    expected = SentenceTransformer(name, device="cpu").encode(texts, normalize_embeddings=True)
    with Server(name, "--pooler-config", '{"pooling_type": "MEAN", "use_activation": true}') as server:
        ours = data(server, "/v1/embeddings", "embedding", input=texts, truncate_prompt_tokens=-1)
    print(f"{name}: least cosine {(ours * expected).sum(axis=1).min():.7f}")
    assert (ours * expected).sum(axis=1).min() >= 0.9999
