"""bench/soak.py, which fails on any reply that differs or is lost, on a held page, and on memory that grows."""

import subprocess
import sys

import pytest
from support.paths import QUIRE, ROOT


@pytest.mark.parametrize(
    ("device", "requests"),
    [
        ("cpu", 3000),
        pytest.param("cpu", 100_000, marks=[pytest.mark.long, pytest.mark.timeout(3600)]),
        pytest.param("cuda", 10_000, marks=pytest.mark.gpu),
    ],
)
def test_a_soak_goes_well(device, requests):
    flags = ["--quire", QUIRE, "--device", device, "--requests", str(requests)]
    result = subprocess.run([sys.executable, ROOT / "bench/soak.py", *flags], capture_output=True, text=True)
    print(result.stdout)
    assert result.returncode == 0, result.stderr[-4000:]
    assert result.stdout.startswith(f"{requests:,} requests")
