"""Each way of installing Quire serves a real model where there is no checkout and no build. It needs root."""

import filecmp
import shlex
import shutil
import sys
import tarfile

import pytest
import support.server
from support.installing import QUESTION, chat_model_folder, run
from support.paths import CHAT_MODEL, ROOT
from support.server import Server

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]

BUILD_TIMEOUT = 3000
FLAGS = ["--kv-cache-memory-bytes", "64M"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for words in (["init"], ["add", "--all"], ["commit", "--message=Snapshot"]):
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *words, cwd=folder)
    return folder


def clone(repository, folder):
    run("git", "clone", repository, folder)
    return folder


def new_environment(folder):
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def built(repository, tmp_path_factory):
    """A wheel, and the archives of two builds in different places. The builds are gone."""
    folder = tmp_path_factory.mktemp("built")
    first, second = clone(repository, folder / "first"), clone(repository, folder / "a/deeper/second")
    run("make", "package", cwd=first, timeout=BUILD_TIMEOUT)
    (first / "dist").rename(folder / "archives")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, second, timeout=BUILD_TIMEOUT)
    run(second / "scripts/package.sh", "build-wheel", folder / "again")
    shutil.rmtree(first)
    shutil.rmtree(second)
    return folder


def wrapper(path, script):
    """A command that runs `script` with mounts of its own."""
    path.write_text(f'#!/bin/sh\nexec unshare --mount sh -ec {shlex.quote(script)} - "$@"\n')
    path.chmod(0o755)
    return path


def check_serves(command, model, monkeypatch):
    monkeypatch.setattr(support.server, "QUIRE", command)
    with Server(model, *FLAGS) as server:
        assert "Paris" in server.chat(QUESTION, temperature=0, max_tokens=16)["choices"][0]["message"]["content"]
        assert "<html" in server.request("GET", "/").text


def check_environment(programs, tmp_path, monkeypatch):
    def without_checkout(name):
        return wrapper(tmp_path / name, f'cd /; mount -t tmpfs none "{ROOT}"; exec "{programs / name}" "$@"')

    check_serves(without_checkout("quire"), CHAT_MODEL, monkeypatch)
    code = f"""
from quire import LLM, SamplingParams
print(LLM({CHAT_MODEL!r}).chat({QUESTION!r}, SamplingParams(temperature=0))[0].outputs[0].text)
"""
    assert "Paris" in run(without_checkout("python"), "-c", code)
    installed = {line.split("==")[0].split(" @ ")[0] for line in run(programs / "pip", "freeze").splitlines()}
    assert installed == {"quire-llm", "tqdm"}


def cpu_archive(folder):
    [archive] = [
        file for file in folder.glob("*.tar.gz") if not file.match("*-cuda.*") and not file.match("*-plugin.*")
    ]
    return archive


def test_builds_in_two_places_give_the_same_cpu_archive(built):
    assert filecmp.cmp(cpu_archive(built / "archives"), cpu_archive(built / "again"), shallow=False)


def test_the_archive_serves_on_a_minimal_debian(built, tmp_path, monkeypatch):
    root = tmp_path / "root"
    packages = ",".join((ROOT / "scripts/packages/run.txt").read_text().split())
    run("mmdebstrap", "--variant=essential", f"--include={packages}", "bookworm", root, timeout=BUILD_TIMEOUT)
    with tarfile.open(cpu_archive(built / "archives")) as members:
        members.extractall(root / "opt", filter="data")
    [tree] = (root / "opt").iterdir()
    shutil.copytree(chat_model_folder(), root / "model")
    script = (
        f'mount --rbind /proc "{root}/proc"; exec chroot --userspec=nobody "{root}" /opt/{tree.name}/bin/quire "$@"'
    )
    check_serves(wrapper(tmp_path / "quire", script), "/model", monkeypatch)


def test_the_wheel_serves_in_a_new_environment(built, tmp_path, monkeypatch):
    programs = new_environment(tmp_path / "environment")
    [wheel] = built.glob("quire_llm-*-py3-none-linux_*.whl")
    run(programs / "pip", "install", wheel)
    check_environment(programs, tmp_path, monkeypatch)


def test_pip_installs_from_a_git_url(repository, tmp_path, monkeypatch):
    programs = new_environment(tmp_path / "environment")
    run(programs / "pip", "install", f"git+{repository.as_uri()}", cwd=tmp_path, timeout=BUILD_TIMEOUT)
    check_environment(programs, tmp_path, monkeypatch)
