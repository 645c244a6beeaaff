import pytest
from support.probe import Probe


@pytest.fixture(scope="module")
def probe():
    with Probe("dialect") as running:
        yield running
