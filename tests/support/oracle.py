"""Quire's logits beside transformers', and the measures that compare them."""

import subprocess

import numpy as np

from support.paths import BUILD

RANDOM_MODEL_TOLERANCE = 0.002  # The worst logprob error under float32.
REAL_MODEL_TOLERANCE = 0.01
KL_TOLERANCE = 0.002  # The mean divergence from fp32 in 16-bit and quantised modes.

REAL_TEXT = (
    "The harbour town woke slowly. Fishermen had been out since four, and by the time the bakery lifted its shutters "
    "the first boats were already turning for home, low in the water and followed by gulls. Marta counted them from "
    "the kitchen window, as her mother had, and wrote the number on the calendar.\n\n"
    "In mathematics, a prime number is a whole number greater than 1 that is not a product of two smaller ones. The "
    "first few are 2, 3, 5, 7, 11 and 13. Euclid showed that there are infinitely many: multiply any finite list of "
    "primes together, add one, and the result has a prime factor that is not in the list.\n\n"
    "def mean(values):\n    if not values:\n        raise ValueError('no values')\n"
    "    return sum(values) / len(values)\n\n"
    "To make a simple tomato sauce, warm some olive oil in a pan, add two cloves of garlic, and cook until they are "
    "soft but not brown. Pour in the tomatoes, season with salt, and let it simmer for twenty minutes. "
    "Le café est fermé le lundi, mais la boulangerie reste ouverte toute la semaine."
)


def run_probe(model, token_ids, *flags):
    text = " ".join(map(str, token_ids))
    return subprocess.run([BUILD / "logits_probe", model, *flags], input=text.encode(), capture_output=True)


def quire_logits(model, token_ids, *flags):
    """The logits after each token, [tokens][vocabulary]. `flags` are those of `quire serve`."""
    result = run_probe(model, token_ids, *flags)
    assert result.returncode == 0, result.stderr.decode()[-300:]
    return np.frombuffer(result.stdout, np.float32).reshape(len(token_ids), -1)


def transformers_logits(model, token_ids):
    import torch

    with torch.no_grad():
        return model(torch.tensor([list(token_ids)])).logits[0].float().numpy()


def logprobs(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def worst_logprob_error(reference, logits):
    return float(np.abs(logprobs(reference) - logprobs(logits)).max())


def mean_kl(reference, logits):
    expected = logprobs(reference)
    return float((np.exp(expected) * (expected - logprobs(logits))).sum(axis=-1).mean())
