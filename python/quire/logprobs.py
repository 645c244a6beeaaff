"""A token's score at one position."""

from dataclasses import dataclass


@dataclass(slots=True)
class Logprob:
    logprob: float  # Of the model's own logits, before any penalty, mask or temperature.
    rank: int | None = None  # From 1.
    decoded_token: str | None = None


# For each position, its own token and then the likeliest others, by id. A prompt's first token has no score.
SampleLogprobs = list[dict[int, Logprob]]
PromptLogprobs = list[dict[int, Logprob] | None]
