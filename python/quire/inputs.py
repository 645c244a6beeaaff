"""The forms that a prompt may take."""

from typing import TypedDict


class _Salted(TypedDict, total=False):
    cache_salt: str


class _Captioned(_Salted, total=False):
    prompt: str  # Only handed back.


class TextPrompt(_Salted):
    prompt: str


class TokensPrompt(_Captioned):
    prompt_token_ids: list[int]


PromptType = str | list[int] | TextPrompt | TokensPrompt
