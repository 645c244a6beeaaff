"""Turns `LLM`'s arguments into the fields of the library's routes, which check their values."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeVar

from quire.pooling_params import PoolingParams
from quire.sampling_params import SamplingParams

T = TypeVar("T")
Fields = dict[str, Any]

MEDIA_FIELDS = ("multi_modal_data", "mm_processor_kwargs")
LOCAL_PARAMS = ("detokenize", "spaces_between_special_tokens", "structured_outputs", "logit_bias", "extra_args")


def prompt_list(prompts: Any) -> list[Any]:
    """One prompt, which may itself be a list of token ids, or any number of them."""
    if isinstance(prompts, str | Mapping):
        return [prompts]
    items = prompts.tolist() if hasattr(prompts, "tolist") else list(prompts)
    return [items] if items and isinstance(items[0], Integral) else items


def one_each(value: T | Sequence[T], count: int, name: str) -> list[T]:
    if not isinstance(value, Iterable):
        return [value] * count
    values = list(value)
    if len(values) != count:
        raise ValueError(f"there are {count} prompts, but {name} has {len(values)} items")
    return values


def prompt_fields(prompt: Any) -> Fields:
    if not isinstance(prompt, Mapping):
        return {"prompt": prompt}
    for name, value in prompt.items():
        if name not in ("prompt", "prompt_token_ids", "cache_salt", *MEDIA_FIELDS) and value is not None:
            raise ValueError(f"a prompt's {name} is not supported; give text or token ids")
    fields = {"prompt": prompt.get("prompt_token_ids", prompt.get("prompt")), "cache_salt": prompt.get("cache_salt")}
    return fields | {name: prompt[name] for name in MEDIA_FIELDS if prompt.get(name)}


def tokenization_fields(settings: Mapping[str, Any] | None) -> Fields:
    fields = dict(settings or {})
    truncation, length = fields.pop("truncation", False), fields.pop("max_length", None)
    if truncation:
        fields["truncate_prompt_tokens"] = -1 if length is None else length
    elif length is not None:
        raise ValueError("max_length in tokenization_kwargs needs truncation=True")
    for name in fields.keys() - {"add_special_tokens", "truncate_prompt_tokens", "truncation_side"}:
        raise ValueError(f"{name} in tokenization_kwargs is not supported")
    return fields


def sampling_fields(params: SamplingParams) -> Fields:
    if not isinstance(params, SamplingParams):
        raise TypeError(f"sampling_params must be quire.SamplingParams, not {type(params)}")
    fields = {name: value for name, value in vars(params).items() if name not in LOCAL_PARAMS}
    if params.structured_outputs is not None:
        fields["structured_outputs"] = vars(params.structured_outputs)
    if params.extra_args is not None:
        fields["vllm_xargs"] = params.extra_args
    if params.logit_bias is not None:
        fields["logit_bias"] = {int(token): min(max(bias, -100), 100) for token, bias in params.logit_bias.items()}
    return fields


def pooling_fields(params: PoolingParams | None) -> Fields:
    return {} if params is None else {name: value for name, value in vars(params).items() if value is not None}
