"""`quire pull`, from a hub on loopback."""

import contextlib
import os
from pathlib import Path

import pytest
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


def test_what_cannot_be_pulled_is_named(hub, tmp_path):
    hub.status = 404
    for arguments, reason in [([], "no MODEL"), ([tmp_path], "needs no download"), ([REPO], REPO)]:
        done = pull(hub, *arguments)
        assert (done.returncode, done.stdout) == (1, "") and reason in done.stderr
