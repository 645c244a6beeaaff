"""`quire pull`, from a hub on loopback."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType
from huggingface_hub import scan_cache_dir
from support.gguf_files import write_gguf
from support.mock_hub import REPO, MockHub
from support.server import Server, run_quire


@pytest.fixture
def hub(scripted_model, tmp_path):
    with contextlib.closing(MockHub()) as hub:
        hub.files = {path.name: path.read_bytes() for path in scripted_model.iterdir()} | {"unused.bin": b"0"}
        hub.variables = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
        hub.variables |= {"HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "no_proxy": "*"}
        yield hub


def pull(hub, *arguments):
    return run_quire("pull", *arguments, env=os.environ | hub.variables)


def test_a_pulled_model_is_served_offline(hub):
    folder = Path(pull(hub, REPO).stdout.strip())
    assert (folder / "model.safetensors").read_bytes() == hub.files["model.safetensors"]
    downloads = hub.downloads()
    assert "unused.bin" not in downloads
    assert pull(hub, REPO).stdout.strip() == str(folder) and hub.downloads() == downloads
    with Server(REPO, "--threads", 1, env=hub.variables | {"HF_HUB_OFFLINE": "1"}) as server:
        assert server.chat("Hi", max_tokens=3)["usage"]["completion_tokens"] == 3


def test_a_tag_and_a_folder_choose_the_file_and_its_place(hub, tmp_path):
    hub.files = {"m-Q4_K_M.gguf": b"small", "m-Q8_0.gguf": b"large"}
    path = Path(pull(hub, REPO + ":Q8_0", "--download-dir", tmp_path / "models").stdout.strip())
    assert path.read_bytes() == b"large" and path.is_relative_to(tmp_path / "models")
    assert hub.downloads() == ["m-Q8_0.gguf"]


def test_a_token_may_be_given_as_a_flag(hub):
    hub.token = "hf_secret"
    assert pull(hub, REPO).returncode == 1
    done = pull(hub, REPO, "--hf-token", hub.token)
    assert done.returncode == 0 and hub.token not in done.stderr


def test_a_mistyped_model_gets_a_suggestion(hub, tmp_path):
    pull(hub, REPO)
    hub.status = 404
    for typed in [REPO[:-1], REPO.split("/")[1]]:
        assert f"did you mean {REPO}?" in pull(hub, typed).stderr
    assert "did you mean" not in pull(hub, "someone/else").stderr
    (tmp_path / "model-Q8_0.gguf").touch()
    assert f"did you mean {tmp_path}/model-Q8_0.gguf?" in run_quire("chat", tmp_path / "model-q8-0.gguf").stderr


def test_what_cannot_be_pulled_is_named(hub, tmp_path):
    hub.status = 404
    for arguments, reason in [([], "no MODEL"), ([tmp_path], "needs no download"), ([REPO], REPO)]:
        done = pull(hub, *arguments)
        assert (done.returncode, done.stdout) == (1, "") and reason in done.stderr


@pytest.mark.parametrize("command", [["pull"], ["serve", "--port", 0, "--device", "cpu"]], ids=lambda words: words[0])
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["MadeUpForCausalLM"]}, "MadeUpForCausalLM is not supported"),
        ({"hidden_act": "made_up"}, "hidden_act is 'made_up'"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights(hub, command, changes, cause):
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | changes).encode()
    done = run_quire(command[0], REPO, *command[1:], env=os.environ | hub.variables)
    assert done.returncode == 1 and cause in done.stderr
    assert "model.safetensors" not in hub.downloads()


@pytest.mark.parametrize("split", [0, 1])
@pytest.mark.parametrize(
    ("architecture", "kind", "cause"),
    [("made-up", "F32", "the architecture 'made-up'"), ("llama", "Q1_0", "Q1_0")],
)
def test_an_unsupported_gguf_model_is_refused_by_its_start(hub, tmp_path, split, architecture, kind, cause):
    kind = GGMLQuantizationType[kind]
    large = np.zeros((40 << 10, 1152), np.uint8) if kind else np.zeros((40 << 10, 256), np.float32)
    (tmp_path / "repo").mkdir()
    tensors = {"token_embd.weight": (large, kind), "output_norm.weight": np.ones(256, np.float32)}
    write_gguf(tmp_path / "repo/m.gguf", tensors, architecture=architecture, split_max_tensors=split)
    hub.files = {path.name: path.read_bytes() for path in (tmp_path / "repo").iterdir()}
    done = pull(hub, REPO)
    assert done.returncode == 1 and cause in done.stderr and "was not downloaded" in done.stderr
    assert [headers["Range"] for server, _, _, headers in hub.requests if server == "storage"] == ["bytes=0-33554431"]


def test_a_drafter_can_be_pulled(hub):
    hub.files["config.json"] = b'{"architectures": ["LlamaForCausalLMEagle3"]}'
    assert pull(hub, REPO).returncode == 0 and "model.safetensors" in hub.downloads()


def listed(hub, *flags):
    done = run_quire("list", *flags, env=os.environ | hub.variables)
    assert done.returncode == 0 and done.stdout.startswith("NAME"), done.stderr
    return [line.split()[0] for line in done.stdout.splitlines()[1:]]


def test_what_is_pulled_is_listed_offered_and_removed(hub):
    assert listed(hub) == []
    with Server(None, "--threads", 1, env=hub.variables) as server:
        assert server.refusal("/v1/chat/completions", 404, model=REPO)["code"] == "model_not_found"
        assert hub.downloads() == []
        folder = Path(pull(hub, REPO).stdout.strip())
        hub.status = 404
        assert listed(hub) == [REPO] == [model["name"] for model in server.get("/api/tags")["models"]]
        assert server.chat("Hi", model=f"hf.co/{REPO}:latest", max_tokens=1)["model"] == REPO
        assert server.refusal("/v1/chat/completions", 404, model=f"hf.co/{REPO}/tree/v2")["code"] == "model_not_found"
        assert "since a request starts no download" in server.log
    assert run_quire("rm", REPO, env=os.environ | hub.variables).stdout.startswith(f"removed {REPO}, which freed")
    assert listed(hub) == [] and not folder.parents[1].exists()


def test_one_gguf_model_is_removed_and_a_blob_that_another_shares_stays(hub, tmp_path):
    hub.files = {"m-Q4_K_M.gguf": b"same", "m-Q8_0.gguf": b"other", "big-Q4_K_M.gguf": b"same"}
    paths = {name: Path(pull(hub, f"{REPO}:{name}").stdout.strip()) for name in hub.files}
    assert listed(hub) == [f"{REPO}:{tag}" for tag in ["Q8_0", "big-Q4_K_M.gguf", "m-Q4_K_M.gguf"]]
    environment = os.environ | hub.variables
    for name, cause in [
        ("../..", "OWNER/REPO"),
        ("a/b", "quire list"),
        (f"https://huggingface.co/{REPO}/tree/main/Q8_0", "a part of a repository"),
        (f"{REPO}:", "no tag"),
        (f"{REPO}:Q4_K_M", "several"),
    ]:
        done = run_quire("rm", name, env=environment)
        assert done.returncode == 1 and cause in done.stderr and len(listed(hub)) == 3
    assert run_quire("rm", f"{REPO}:q8_0", f"{REPO}:m-Q4_K_M.gguf", env=environment).returncode == 0
    assert listed(hub) == [f"{REPO}:Q4_K_M"] and paths["big-Q4_K_M.gguf"].read_bytes() == b"same"
    [repository] = scan_cache_dir(tmp_path / "hub").repos
    assert repository.size_on_disk == 4 and len(list((repository.repo_path / "blobs").iterdir())) == 1


def test_a_folder_lists_its_whole_models_only(hub, scripted_model, tmp_path):
    shutil.copytree(scripted_model, tmp_path / "own/plain")
    names = ["a.gguf", "mmproj-a.gguf", "._a.gguf", "b-00001-of-00002.gguf", "b-00002-of-00002.gguf", "notes.txt"]
    names += ["half-00001-of-00002.gguf", "one/x-Q8_0.gguf", "two/x-Q8_0.gguf", "two/x.F16.gguf", "bare/config.json"]
    for name in names:
        (tmp_path / "own" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "own" / name).touch()
    assert listed(hub, "--models-dir", tmp_path / "own") == ["a", "b", "one", "plain", "two:F16", "two:Q8_0"]
