"""`quire doctor`."""

import json
import re

import pytest
from support.paths import ROOT
from support.server import run_quire

HEADERS = [ROOT / "src/program/ops.h", *(ROOT / "src/program/ops").glob("*.h")]
OPS = {name for header in HEADERS for name in re.findall(r'kName = "(\w+)"', header.read_text())}


def devices(*flags):
    result = run_quire("doctor", "--json", *flags)
    assert result.returncode == 0, result.stderr
    return {device["device"]: device for device in json.loads(result.stdout)["devices"]}


def kernels(device):
    return {row["op"]: row["kernel"] for row in device["kernels"]}


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_every_op_has_a_kernel(name):
    device = devices()[name]
    assert {row["op"].split()[0] for row in device["kernels"]} == OPS
    assert [row for row in device["kernels"] if row["kernel"] is None] == []
    assert 0 < device["available_memory_bytes"] <= device["total_memory_bytes"]


def test_the_text_has_what_the_json_has():
    text = run_quire("doctor", "--device", "cpu").stdout
    [cpu] = devices("--device", "cpu").values()
    assert text.startswith(cpu["description"])
    for row in cpu["kernels"]:
        assert re.search(rf"{re.escape(row['op'])} +{row['kernel']}", text)
        assert row["reason"] in text


def test_a_machine_without_a_card_says_why(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert re.search("driver|no device|module", devices()["cuda:0"]["error"])
    assert run_quire("doctor", "--device", "cuda").returncode == 1


@pytest.mark.gpu
def test_an_older_level_gets_its_own_kernels():
    old = devices("--kernel-level", "sm_75")["cuda:0"]
    assert old["dtype"] == "bfloat16"
    assert kernels(old)["linear Q4_K"] == "linear_fma"
    assert kernels(old)["attention 128 bfloat16"] == "plain_attention"
