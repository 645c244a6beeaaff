"""Turns `LLM`'s keyword arguments into the flags of `quire serve`."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from quire._native import to_json

# The caller is the model's owner, so what a server would not trust a client with is allowed.
DEFAULTS = {"seed": 0, "trust_request_chat_template": True}
# These only turn off what the library never shows.
QUIET = {"disable_log_stats", "use_tqdm_on_load"}


def _word(name: str, value: Any) -> str:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {key: item for key, item in dataclasses.asdict(value).items() if item is not None}
    if isinstance(value, Mapping):
        return to_json(dict(value))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if callable(value):
        raise TypeError(f"{name} must be data, not a function or a class")
    return str(value).removeprefix("torch.") if name.endswith("dtype") else str(value)


def to_flags(arguments: Mapping[str, Any]) -> list[str]:
    given = {name: value for name, value in arguments.items() if value is not None and name not in QUIET}
    if "hf_token" in given:
        raise ValueError("hf_token is not supported; set the variable HF_TOKEN")
    if given.get("enable_lora"):
        given["allow_runtime_lora_updating"] = True
    flags = []
    for name, value in (DEFAULTS | given).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            items = value if isinstance(value, list | tuple) else [value]
            flags += [f"--{flag}={_word(name, item)}" for item in items]
    return flags
