"""`quire inspect` on published configs, and the docs' table of models."""

import json
import re
import shutil
import subprocess

import pytest
from support.paths import DATA, QUIRE, ROOT

CONFIGS = sorted((DATA / "configs").glob("*.json"))


def documented_architectures():
    rows = [line for line in (ROOT / "docs/models.md").read_text().splitlines() if line.startswith("|")]
    return set(re.findall(r"`(\w+(?:ForCausalLM|Model|ForConditionalGeneration))`", "\n".join(rows)))


def inspect(folder, *flags):
    return subprocess.run([QUIRE, "inspect", folder, "--device", "cpu", *flags], capture_output=True, text=True)


def folder_with(config, tmp_path):
    shutil.copy(config, tmp_path / "config.json")
    for companion in (config.parent / "hf_quant_config").glob(config.name):
        shutil.copy(companion, tmp_path / "hf_quant_config.json")
    return tmp_path


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
@pytest.mark.corpus
def test_a_published_config_is_planned_or_refused_by_name(config, tmp_path):
    settings = json.loads(config.read_text())
    (architecture,) = settings["architectures"]
    result = inspect(folder_with(config, tmp_path))
    if architecture.replace("ForSequenceClassification", "Model") in documented_architectures():
        assert result.returncode == 0, result.stderr
        assert re.search(r"(?s)model: \w+.*memory: .*weights [\d.]+ .*format: safetensors, \w+.*fits: ", result.stdout)
    else:
        assert result.returncode == 1
        assert f"{architecture} is not supported" in result.stderr


def test_the_documented_families_are_the_registered_ones(tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["MadeUp"]}')
    registered = set(inspect(tmp_path).stderr.split("Quire has ")[1].strip().split(", "))
    wrappers = {name for name in documented_architectures() if "Conditional" in name and "Whisper" not in name}
    for other_name in documented_architectures() - wrappers - registered:
        (tmp_path / "config.json").write_text(json.dumps({"architectures": [other_name]}))
        assert "is not supported" not in inspect(tmp_path).stderr
    assert registered <= documented_architectures()


@pytest.mark.corpus
def test_the_plan_counts_the_published_parameters(tmp_path):
    """Qwen3-30B-A3B has 30.5 billion, of two bytes each."""
    output = inspect(folder_with(DATA / "configs/Qwen--Qwen3-30B-A3B.json", tmp_path)).stdout
    assert float(re.search(r"weights ([\d.]+) GiB", output)[1]) == pytest.approx(30.5e9 * 2 / 2**30, rel=0.01)


@pytest.mark.corpus
def test_the_plan_counts_nemotron_3_nanos_parameters(tmp_path):
    """It has 31.6 billion, of two bytes each."""
    output = inspect(folder_with(DATA / "configs/nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16.json", tmp_path)).stdout
    assert float(re.search(r"weights ([\d.]+) GiB", output)[1]) == pytest.approx(31.6e9 * 2 / 2**30, rel=0.01)


@pytest.mark.corpus
def test_a_sliding_models_cache_stops_growing_at_its_window(tmp_path):
    folder = folder_with(DATA / "configs/mistralai--Mistral-7B-v0.1.json", tmp_path)
    short, long, longest = (
        re.search("one whole context: (.*)", inspect(folder, "--max-model-len", length).stdout)[1]
        for length in ("2048", "8192", "32768")
    )
    assert short != long == longest
