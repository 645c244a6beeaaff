"""How to embed, classify or score."""

from dataclasses import dataclass


@dataclass
class PoolingParams:
    use_activation: bool | None = None  # Normalising, a sigmoid or a softmax. None: as the model's files say.
    dimensions: int | None = None  # How much of an embedding to keep.
