"""Servers that tests share. Each starts when a test first needs it."""

import pytest
from support.paths import CHAT_MODEL
from support.scripted_model import write_scripted_model
from support.server import Server


@pytest.fixture(scope="session")
def chat_server():
    """The model that `make run` serves."""
    with Server(CHAT_MODEL, "--kv-cache-memory-bytes", "512M") as server:
        yield server


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    """The folder of the model that support/scripted_model.py describes."""
    return write_scripted_model(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session")
def scripted_server(scripted_model):
    flags = ["--served-model-name", "scripted", "alias", "--threads", 1, "--enable-prompt-tokens-details"]
    with Server(scripted_model, *flags) as server:
        yield server
