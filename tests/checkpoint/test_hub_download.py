"""Downloads from a mock hub, into a cache that huggingface_hub shares."""

import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from filelock import FileLock
from safetensors.numpy import save
from support.checkpoint_probe import LoadError, probe
from support.gguf_files import write_gguf
from support.mock_hub import REPO, MockHub, content_hash

WEIGHTS = "model.safetensors"
NUMBERS = np.arange(5000, dtype=np.float32)
FOLDER = "models--owner--repo"


@pytest.fixture
def hub():
    hub = MockHub()
    hub.files = {
        "README.md": b"unwanted",
        "pytorch_model.bin": b"unwanted",
        "original/model.safetensors": b"unwanted",
        "config.json": b'{"hidden_size": 8}',
        "tokenizer.json": b"{}",
        "additional_chat_templates/tool use.jinja": b"",
        WEIGHTS: save({"w": NUMBERS}),
    }
    yield hub
    hub.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def load(hub, tmp_path):
    def load(model=REPO, shapes=None, variables=None, **options):
        env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url + "/", **(variables or {})}
        return probe(model, {"w": (5000,)} if shapes is None else shapes, env=env, **options)

    return load


def partial_file(hub, cache):
    path = cache / FOLDER / "blobs" / f"{content_hash(WEIGHTS, hub.files[WEIGHTS])}.incomplete"
    path.parent.mkdir(parents=True)
    return path


def ranges(hub):
    return [headers["Range"] for server, _, _, headers in hub.requests if server == "storage"]


def test_fetches_only_what_is_needed_and_only_once(hub, load):
    for _ in range(2):
        np.testing.assert_array_equal(load()["values"]["w"], NUMBERS)
        assert hub.downloads() == ["config.json", WEIGHTS, "tokenizer.json"]


def test_fetches_every_template_and_setting(hub, load):
    names = [
        "chat_template.jinja",
        "chat_template.json",
        "additional_chat_templates/rag.jinja",
        "tokenizer_config.json",
    ]
    names += ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json"]
    hub.files |= {name: json.dumps(name).encode() for name in names} | {"generation_config.json": b'{"top_k": 7}'}
    reply = load()
    assert reply["generation_config"] == {"top_k": 7}
    for name in names:
        assert (Path(reply["folder"]) / name).read_bytes() == hub.files[name]


def test_huggingface_hub_finds_what_we_fetch(hub, load, cache):
    folder = Path(load()["folder"])
    for name in ("config.json", WEIGHTS, "additional_chat_templates/tool use.jinja"):
        found = huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache, local_files_only=True)
        assert Path(found) == folder / name
        assert Path(found).read_bytes() == hub.files[name]
        assert not os.path.isabs(os.readlink(found))
    scan = huggingface_hub.scan_cache_dir(cache)
    assert (scan.warnings, [(repo.repo_id, list(repo.refs)) for repo in scan.repos]) == ([], [(REPO, ["main"])])


def test_we_find_what_huggingface_hub_fetches(hub, load, cache):
    huggingface_hub.snapshot_download(REPO, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    np.testing.assert_array_equal(load(variables={"HF_HUB_OFFLINE": "1"})["values"]["w"], NUMBERS)
    assert hub.requests == []
    load()
    assert hub.downloads() == []


def test_where_the_cache_is(load, tmp_path):
    variables = {}
    for variable, suffix in [
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HUB_CACHE", ""),
    ]:
        variables[variable] = f"~/{variable}"
        assert Path(load(variables=variables)["folder"]).parents[2] == tmp_path / variable / suffix
    assert Path(load(variables=variables, download_dir=str(tmp_path / "own"))["folder"]).parents[2] == tmp_path / "own"


def test_shards_come_from_the_index(hub, load):
    hub.files["part-1.safetensors"] = hub.files.pop(WEIGHTS)
    hub.files["consolidated.safetensors"] = b"unwanted"
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": {"w": "part-1.safetensors"}}).encode()
    load()
    assert hub.downloads() == ["config.json", "model.safetensors.index.json", "part-1.safetensors", "tokenizer.json"]


def test_dummy_weights_fetch_no_weights(hub, load):
    assert load(dummy_weights=True)["config"]["hidden_size"] == 8
    assert WEIGHTS not in hub.downloads()
    with pytest.raises(LoadError, match="the cached snapshot of owner/repo has no .safetensors"):
        load(variables={"HF_HUB_OFFLINE": "true"})


def test_a_new_commit_reuses_unchanged_blobs(hub, load, cache):
    digest = load(digest=True)["digest"]
    hub.commit, hub.files["config.json"] = "b" * 40, b'{"hidden_size": 16}'
    reply = load(revision="refs/pr/1", digest=True)
    assert (reply["config"]["hidden_size"], reply["digest"], hub.downloads()) == (16, digest, ["config.json"])
    assert len(list((cache.parents[1] / "quire/digests").iterdir())) == 1, "the blob is hashed once"
    for revision, size in [("main", 8), ("refs/pr/1", 16), ("b" * 40, 16)]:
        assert load(revision=revision, variables={"HF_HUB_OFFLINE": "1"})["config"]["hidden_size"] == size


def test_resumes_an_earlier_run_and_a_broken_connection(hub, load, cache):
    partial_file(hub, cache).write_bytes(hub.files[WEIGHTS][:1000])
    hub.cut_after = [3000]
    np.testing.assert_array_equal(load()["values"]["w"], NUMBERS)
    assert ranges(hub) == ["bytes=1000-", "bytes=4000-"]


def test_starts_again_where_the_server_has_no_ranges(hub, load, cache):
    partial_file(hub, cache).write_bytes(hub.files[WEIGHTS][:1000])
    hub.honours_ranges = False
    np.testing.assert_array_equal(load()["values"]["w"], NUMBERS)
    assert ranges(hub) == ["bytes=1000-", None]


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_a_wrong_hash_is_discarded(hub, load, cache, name):
    hub.sent_instead[name] = hub.files[name][:-1] + b"?"
    with pytest.raises(LoadError, match=f"the download of {name} has the hash"):
        load()
    assert not list((cache / FOLDER).glob(f"blobs/{content_hash(name, hub.files[name])}*"))
    assert not (cache / FOLDER / "refs").exists()
    hub.sent_instead.clear()
    np.testing.assert_array_equal(load()["values"]["w"], NUMBERS)


def test_waits_for_huggingface_hubs_lock(hub, load, cache):
    path = cache / ".locks" / FOLDER / f"{content_hash(WEIGHTS, hub.files[WEIGHTS])}.lock"
    path.parent.mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        with FileLock(path):
            loads = [pool.submit(load) for _ in range(2)]
            with pytest.raises(TimeoutError):
                loads[0].result(timeout=1)
            assert WEIGHTS not in hub.downloads()
        for finished in loads:
            np.testing.assert_array_equal(finished.result()["values"]["w"], NUMBERS)
    assert hub.downloads().count(WEIGHTS) == 1


def test_the_token_goes_to_the_hub_alone(hub, load):
    hub.token = "hf_example"
    with pytest.raises(LoadError, match="HTTP 401: Invalid credentials.*set HF_TOKEN") as refusal:
        load(variables={"HF_TOKEN": "hf_wrong"})
    assert "hf_wrong" not in str(refusal.value)
    assert hub.token not in load(variables={"HF_TOKEN": hub.token})["log"]
    assert [headers["Authorization"] for server, _, _, headers in hub.requests if server == "storage"] == [None]


def test_a_saved_token(hub, load, cache):
    hub.token = "hf_example"
    cache.mkdir(parents=True)
    (cache.parent / "token").write_bytes(b"hf_example\r\n")
    np.testing.assert_array_equal(load()["values"]["w"], NUMBERS)


def test_uses_the_cache_when_the_hub_is_down(hub, load):
    hub.status = 503
    with pytest.raises(LoadError, match=r"the hub cannot be reached \(HTTP 503\), and .* does not hold"):
        load()
    hub.status = None
    load()
    hub.status = 503
    assert "using the cached snapshot" in load()["log"]
    hub.close()
    assert "since the hub cannot be reached" in load()["log"]


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_cached_model_starts_although_the_hub_refuses_it(hub, load, status):
    load()
    hub.status = status
    reply = load()
    np.testing.assert_array_equal(reply["values"]["w"], NUMBERS)
    assert f"since the hub refuses it (HTTP {status})" in reply["log"]


def test_a_cached_model_starts_although_its_update_is_gated(hub, load):
    load(dummy_weights=True)
    hub.gated = True
    with pytest.raises(LoadError, match="has no .safetensors.*HTTP 401.*set HF_TOKEN"):
        load()
    hub.gated = False
    load()
    hub.commit, hub.files["config.json"], hub.gated = "b" * 40, b'{"hidden_size": 16}', True
    assert load()["config"]["hidden_size"] == 8
    hub.gated = False
    assert load()["config"]["hidden_size"] == 16


def test_a_revision_that_is_gone_is_not_taken_from_the_cache(hub, load):
    load()
    hub.refusals = [("/revision/", 404, {"X-Error-Code": "RevisionNotFound"})]
    with pytest.raises(LoadError, match="refuses its revision 'main'"):
        load()


@pytest.mark.parametrize(
    ("path", "status", "headers"),
    [
        ("/revision/", 429, {"Retry-After": 2}),
        (WEIGHTS, 503, {"Retry-After": 2}),
        (WEIGHTS, 429, {"RateLimit": '"resolvers";r=0;t=2'}),
    ],
)
def test_it_waits_as_long_as_the_hub_asks(hub, load, path, status, headers):
    load(dummy_weights=True)
    hub.refusals = [(path, status, headers)]
    start = time.monotonic()
    np.testing.assert_array_equal(load()["values"]["w"], NUMBERS)
    assert time.monotonic() - start >= 2 and not hub.refusals


def test_it_does_not_wait_for_hours_nor_for_what_is_cached(hub, load):
    hub.refusals = [(WEIGHTS, 429, {"Retry-After": 7200})]
    with pytest.raises(LoadError, match="HTTP 429, asking for a wait of 7200 s"):
        load()
    load()
    hub.refusals = [("/revision/", 429, {"Retry-After": 300})]
    assert "using the cached snapshot" in load()["log"]


def test_the_variables_older_names(hub, load):
    hub.token = "hf_example"
    load(variables={"HUGGING_FACE_HUB_TOKEN": hub.token})
    hub.requests.clear()
    assert "since TRANSFORMERS_OFFLINE is set" in load(variables={"TRANSFORMERS_OFFLINE": "1"})["log"]
    assert hub.requests == []
    newer = {"HF_HUB_OFFLINE": "0", "HF_TOKEN": hub.token}
    assert "cached" not in load(variables=newer | {"TRANSFORMERS_OFFLINE": "1", "HUGGING_FACE_HUB_TOKEN": "x"})["log"]


def test_a_very_large_file_comes_in_ranges(hub, load, cache):
    hub.most_bytes = 256 << 20
    hub.files[WEIGHTS] = save({"w": NUMBERS, "padding": np.zeros(hub.most_bytes, np.uint8)})
    np.testing.assert_array_equal(load()["values"]["w"], NUMBERS)
    assert ranges(hub) == [f"bytes=0-{hub.most_bytes - 1}", f"bytes={hub.most_bytes}-{len(hub.files[WEIGHTS]) - 1}"]
    shutil.rmtree(cache)


@pytest.mark.parametrize("error", ["ENOSYS", "ENOLCK"])
def test_a_file_system_without_locks(hub, load, tmp_path, error):
    source = f"#include <errno.h>\nint flock(int file, int how) {{ errno = {error}; return -1; }}"
    library = tmp_path / "no_flock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    variables = {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    hub.cut_after = [3000, 1000, 7000]
    with ThreadPoolExecutor() as pool:
        for reply in pool.map(lambda _: load(variables=variables), range(4)):
            np.testing.assert_array_equal(reply["values"]["w"], NUMBERS)


def test_the_digest_is_of_the_content_wherever_it_lies(hub, load, tmp_path):
    reply = load(digest=True)
    assert load(shutil.copytree(reply["folder"], tmp_path / "copy"), digest=True)["digest"] == reply["digest"]
    (Path(reply["folder"]) / WEIGHTS).write_bytes(save({"w": -NUMBERS}))
    assert (Path(reply["folder"]) / WEIGHTS).is_symlink() and load(digest=True)["digest"] != reply["digest"]


def test_names_that_lead_nowhere(hub, load):
    for model, revision, message in [
        ("owner/other", "main", "owner/other is no local path, and the hub refuses .* HTTP 404"),
        (REPO, "v9", "refuses its revision 'v9'"),
        (REPO, "../x", "not a revision's name"),
        ("models/absent.gguf", "main", "the file models/absent.gguf does not exist"),
        ("../absent", "main", "no existing file or folder"),
        (f"{REPO}:Q4_K_M", "main", "has no GGUF files"),
    ]:
        with pytest.raises(LoadError, match=message):
            load(model, revision=revision)
    hub.files["../outside"] = b""
    with pytest.raises(LoadError, match="'../outside', which is outside the repository"):
        load()


def test_a_tag_picks_a_gguf_file(hub, load, tmp_path):
    names = ["m-Q4_K_M.gguf", "m.Q4_K.gguf", "m-BF16.gguf", "m-F16.gguf", "mmproj-F16.gguf", "Q8_0/m-Q8_0.gguf"]
    (tmp_path / "repo/Q8_0").mkdir(parents=True)
    for layers, name in enumerate(names, 1):
        tensors = {"token_embd.weight": np.ones((2, 256), np.float32), "output_norm.weight": np.ones(256, np.float32)}
        write_gguf(tmp_path / "repo" / name, tensors, {"block_count": layers}, split_max_tensors=int("/" in name))
    hub.files = {str(path.relative_to(tmp_path / "repo")): path.read_bytes() for path in tmp_path.rglob("*.gguf")}

    for tag, layers in [("q4_k_m", 1), ("Q4_K", 2), ("F16", 4), ("Q8_0", 6), ("m-Q4_K_M.gguf", 1)]:
        for variables in ({}, {"HF_HUB_OFFLINE": "1"}):
            assert load(f"{REPO}:{tag}", {}, variables)["config"]["num_hidden_layers"] == layers
    assert set(hub.files) - set(hub.downloads()) == {"m-BF16.gguf"}
    with pytest.raises(LoadError, match="no GGUF file for 'Q5_K_M'; it has .*m-BF16.gguf"):
        load(f"{REPO}:Q5_K_M")
    addresses = {
        REPO: 1,
        f"hf.co/{REPO}:F16": 4,
        f"https://huggingface.co/{REPO}/tree/main": 1,
        f"https://huggingface.co/{REPO}/blob/main/m.Q4_K.gguf": 2,
        f"https://huggingface.co/{REPO}/resolve/main/m-F16.gguf?download=true": 4,
    }
    assert {address: load(address, {})["config"]["num_hidden_layers"] for address in addresses} == addresses
    del hub.files["m-Q4_K_M.gguf"]
    with pytest.raises(LoadError, match="has several GGUF models"):
        load(REPO)
