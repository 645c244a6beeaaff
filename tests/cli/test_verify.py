"""`quire verify`."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.paths import ROOT
from support.random_models import random_model, save_model
from support.scripted_model import write_scripted_model
from support.server import run_quire

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
MODELS = ROOT / "tests/capi/models"


def verify(*arguments, status=0):
    result = run_quire("verify", *arguments, "--json")
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def checks(report, group, outcome):
    return {c["name"]: c["detail"] for c in report["checks"] if c["group"] == group and c["outcome"] == outcome}


@pytest.mark.parametrize("device", DEVICES)
def test_every_kernel_that_the_device_selects_runs_and_so_does_each_check_of_a_model(device):
    report = verify(MODELS / "generator", "--load-format", "dummy", "--device", device)
    assert report["ok"] and report["failed"] == 0
    assert report["system_fingerprint"].startswith("quire-n")
    assert set(checks(report, "model", "passed")) == {
        "after a cache hit",
        "scored, in other chunks",
        "in a batch",
        "after preemption",
    }
    assert len(checks(report, "sampling", "passed")) == 2
    (examined,) = json.loads(run_quire("doctor", "--device", device, "--json").stdout)["devices"]
    assert {row["kernel"] for row in examined["kernels"]} - {None} <= set(checks(report, "kernel", "passed"))
    assert all(checks(report, "kernel", "not_applicable").values())


def test_the_report_says_what_does_not_apply_and_why():
    result = run_quire("verify", "--cpu-tier", "portable")
    assert result.returncode == 0, result.stdout
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert any(row.startswith("passed kernel attention.portable") for row in rows)
    assert any(row.startswith("n/a kernel attention.") and "another device" in row for row in rows)
    assert "n/a model same bits no model was given" in rows
    assert ", 0 failed, " in rows[-1]


@pytest.mark.long
def test_a_hybrid_and_a_pooling_model(tmp_path):
    save_model(random_model("Qwen3NextForCausalLM"), tmp_path)
    assert "after a cache hit" in checks(verify(tmp_path, "--device", "cpu"), "model", "passed")
    report = verify(MODELS / "classifier", "--load-format", "dummy", "--device", "cpu")
    assert list(checks(report, "model", "passed")) == ["in a batch"]


def test_a_missing_model_fails(tmp_path):
    result = run_quire("verify", tmp_path / "absent.gguf", "--device", "cpu")
    assert result.returncode == 1 and "absent.gguf" in result.stderr


def test_a_model_that_cannot_run_is_a_failed_check(tmp_path):
    weights = write_scripted_model(tmp_path) / "model.safetensors"
    tensors = load_file(weights)
    tensors["model.norm.weight"] = tensors["model.norm.weight"] * np.nan
    save_file(tensors, weights)
    report = verify(tmp_path, "--device", "cpu", status=1)
    assert not report["ok"]
    assert "not finite" in checks(report, "model", "failed")["requests run"]
