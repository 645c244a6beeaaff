"""How to generate. The names, their order and their defaults are vLLM's."""

import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass
class StructuredOutputsParams:
    """Exactly one constraint on the reply, and how to read it."""

    json: str | dict[str, Any] | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    disable_any_whitespace: bool | None = None  # None, here and next: as the model was loaded.
    disable_additional_properties: bool | None = None
    whitespace_pattern: str | None = None
    structural_tag: str | None = None

    def __post_init__(self) -> None:
        constraints = (self.json, self.regex, self.choice, self.grammar, self.json_object or None, self.structural_tag)
        if (count := sum(constraint is not None for constraint in constraints)) != 1:
            raise ValueError(f"give one of json, regex, choice, grammar, json_object and structural_tag, not {count}")


@dataclass
class SamplingParams:
    """The values are checked when they are used."""

    n: int = 1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    _: KW_ONLY
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    max_tokens: int | None = 16  # None: to the end of the context.
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True  # No effect: a reply's text is its tokens' bytes.
    include_stop_str_in_output: bool = False
    structured_outputs: StructuredOutputsParams | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    thinking_token_budget: int | None = None
    extra_args: dict[str, Any] | None = None  # For the logits rules of plugins.

    def __post_init__(self) -> None:
        self.stop = [self.stop] if isinstance(self.stop, str) else list(self.stop or [])
        self.stop_token_ids = list(self.stop_token_ids or [])
        self.bad_words = [self.bad_words] if isinstance(self.bad_words, str) else list(self.bad_words or [])
        if self.seed == -1:
            self.seed = None
        if self.thinking_token_budget == -1:
            self.thinking_token_budget = None
        if self.logprobs is True:
            self.logprobs = 1
        if self.prompt_logprobs is True:
            self.prompt_logprobs = 1

    @classmethod
    def from_optional(cls, **values: Any) -> "SamplingParams":
        """Takes None for the default, but in `max_tokens`."""
        return cls(**{name: value for name, value in values.items() if value is not None or name == "max_tokens"})

    def clone(self) -> "SamplingParams":
        return copy.deepcopy(self)
