import importlib
import sys

import pytest
from support.installing import install_and_move


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder with what the wheel holds."""
    return install_and_move(tmp_path_factory.mktemp("site"), "--component", "python")


@pytest.fixture(scope="session")
def quire(site):
    sys.path.insert(0, str(site))
    yield importlib.import_module("quire")
    sys.path.remove(str(site))


@pytest.fixture(scope="session")
def llm(quire, scripted_model):
    with quire.LLM(scripted_model, device="cpu", threads=1, kv_cache_memory_bytes=2**26) as model:
        yield model
