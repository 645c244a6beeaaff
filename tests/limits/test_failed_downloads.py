"""However a download ends, the cache holds no bad file, and the next try succeeds."""

import json
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save
from support.checkpoint_probe import LoadError, probe
from support.mock_hub import REPO, MockHub
from support.paths import BUILD

NUMBERS = np.arange(50_000, dtype=np.float32)


@pytest.fixture
def hub():
    hub = MockHub()
    hub.files = {"config.json": b"{}", "model.safetensors": save({"w": NUMBERS})}
    yield hub
    hub.close()


@pytest.fixture
def env(hub, tmp_path):
    return {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}


def assert_recovers(hub, env, home):
    kept = [path for path in home.rglob("*") if path.is_file() and path.suffix not in (".incomplete", ".lock")]
    assert {path.read_bytes() for path in kept} == {hub.files["config.json"]}
    with pytest.raises(LoadError, match="does not hold its revision"):
        probe(REPO, env=env | {"HF_HUB_OFFLINE": "1"})
    np.testing.assert_array_equal(probe(REPO, {"w": NUMBERS.shape}, env=env)["values"]["w"], NUMBERS)


def test_a_connection_that_keeps_breaking(hub, env, tmp_path):
    hub.cut_after = [1000, 0, 0, 0]
    with pytest.raises(LoadError, match="cannot download model.safetensors"):
        probe(REPO, env=env)
    assert_recovers(hub, env, tmp_path)


@pytest.mark.parametrize("survives", [True, False], ids=["the write fails", "the process dies"])
def test_a_disk_that_fills_midway(hub, env, tmp_path, survives):
    # A limit on a file's size stands for the full disk. By default its signal kills the process.
    script = ("trap '' XFSZ; " if survives else "") + 'ulimit -c 0; ulimit -f 64; exec "$0"'
    command = ["/bin/sh", "-c", script, BUILD / "checkpoint_probe"]
    done = subprocess.run(command, input=json.dumps({"model": REPO}), env=env, capture_output=True, text=True)
    assert "cannot write" in done.stdout if survives else done.returncode < 0
    assert_recovers(hub, env, tmp_path)


def test_a_file_that_cannot_fit_is_not_begun(hub, env, tmp_path, monkeypatch):
    entry = hub._entry
    with monkeypatch.context() as patch:
        patch.setattr(hub, "_entry", lambda name: entry(name) | ({"size": 2**60} if name != "config.json" else {}))
        with pytest.raises(LoadError, match="model.safetensors needs .* more in"):
            probe(REPO, env=env)
    assert hub.downloads() == ["config.json"]
    assert_recovers(hub, env, tmp_path)


@pytest.mark.parametrize("name", ["../../../escaped", "a/../../escaped", "{home}/escaped"])
def test_no_name_leaves_its_folder(hub, env, tmp_path, name):
    name = name.format(home=tmp_path)
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": {"w": name}}).encode()
    del hub.files["model.safetensors"]
    with pytest.raises(LoadError, match="not a file inside"):
        probe(REPO, env=env)
    hub.files[name] = b"x"
    with pytest.raises(LoadError, match="outside the repository"):
        probe(REPO, env=env)
    assert not list(tmp_path.rglob("escaped"))
