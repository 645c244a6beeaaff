"""The forms that a prompt may take."""

from collections.abc import Mapping
from typing import Any, TypedDict


class _Salted(TypedDict, total=False):
    cache_salt: str


class _Captioned(_Salted, total=False):
    prompt: str  # Only handed back.


class _WithMedia(_Salted, total=False):
    multi_modal_data: Mapping[str, Any]  # For "image", "video" and "audio", one medium or a list.
    mm_processor_kwargs: Mapping[str, Any]


class TextPrompt(_WithMedia):
    prompt: str


class TokensPrompt(_Captioned):
    prompt_token_ids: list[int]


PromptType = str | list[int] | TextPrompt | TokensPrompt
