import pytest
from support.grammars import Grammars, write_small_tokenizer


@pytest.fixture(scope="session")
def grammars(tmp_path_factory):
    with Grammars(write_small_tokenizer(tmp_path_factory.mktemp("tokenizer"))) as probe:
        yield probe
