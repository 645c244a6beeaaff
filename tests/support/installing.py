"""Installing the build, and using it as one who lacks the checkout does."""

import os
import subprocess
import sys

from support.paths import BUILD, CHAT_MODEL, ROOT
from support.server import TIMEOUT

TINY = ROOT / "tests/capi/models/generator"
TINY_FLAGS = ["--load-format=dummy", "--threads=1", "--kv-cache-memory-bytes=32M"]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def run(*command, env=None, timeout=TIMEOUT, **options):
    """Returns what a command that must succeed printed."""
    words = list(map(str, command))
    done = subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, env=os.environ | (env or {}), **options
    )
    assert done.returncode == 0, f"{words} ended with {done.returncode}:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def install_and_move(folder, *options):
    run("cmake", "--install", BUILD, "--prefix", folder / "first", *options)
    return (folder / "first").rename(folder / "moved")


def run_python(site, code, *arguments):
    return run(sys.executable, "-c", code, *arguments, env={"PYTHONPATH": str(site)}, cwd=site)


def chat_model_folder():
    from huggingface_hub import snapshot_download

    return snapshot_download(CHAT_MODEL, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"])
