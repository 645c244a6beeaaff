"""Encoders, and decoders that embed or classify, against transformers in fp32."""

import numpy as np
import pytest
import torch
from support import oracle
from support.random_models import ENCODERS, random_model, save_model

TOKENS = np.random.default_rng(0).integers(3, 331, 300).tolist()
SUBJECTS = [(name, name.removesuffix("Model")) for name in ENCODERS] + [("Qwen3ForCausalLM", "Qwen3")]


def outputs_of(model):
    inputs = {"input_ids": torch.tensor([TOKENS])}
    if getattr(model.config, "type_vocab_size", 1) > 1:
        inputs["token_type_ids"] = (torch.arange(len(TOKENS)) >= len(TOKENS) // 2).long()[None]
    with torch.no_grad():
        return model(**inputs)[0][0].numpy()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("head", ["Model", "ForSequenceClassification"])
@pytest.mark.parametrize(("architecture", "stem"), SUBJECTS)
def test_outputs_match_transformers(architecture, stem, head, device, tmp_path):
    model = random_model(architecture, head=stem + head, num_labels=3)
    expected = outputs_of(model)
    save_model(model, tmp_path)
    for dtype, tolerance in (("float32", oracle.RANDOM_MODEL_TOLERANCE), ("float16", 0.05)):
        rows = oracle.quire_logits(tmp_path, TOKENS, "--device", device, "--dtype", dtype)
        if head != "Model":
            rows = rows[0 if architecture in ENCODERS else -1]
        assert rows.shape == expected.shape
        assert np.abs(rows - expected).max() <= tolerance
