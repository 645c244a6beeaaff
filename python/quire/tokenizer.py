"""A model's tokenizer, with the commonest methods of transformers'."""

from collections.abc import Mapping, Sequence
from typing import Any

from quire._native import Model


class Tokenizer:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.bos_token_id = model.bos_token if model.bos_token >= 0 else None
        self.eos_token_id = model.eos_token if model.eos_token >= 0 else None

    @property
    def bos_token(self) -> str | None:
        return None if self.bos_token_id is None else self.decode(self.bos_token_id)

    @property
    def eos_token(self) -> str | None:
        return None if self.eos_token_id is None else self.decode(self.eos_token_id)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self._model.call("/tokenize", prompt=text, add_special_tokens=add_special_tokens)["tokens"])

    def decode(self, token_ids: int | Sequence[int], skip_special_tokens: bool = False) -> str:
        return self._model.detokenize([token_ids] if isinstance(token_ids, int) else token_ids, skip_special_tokens)

    def apply_chat_template(
        self,
        conversation: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
        **variables: Any,
    ) -> list[int] | str:
        for name in variables.keys() & {"return_tensors", "return_dict", "padding", "truncation", "max_length"}:
            if variables.pop(name):
                raise ValueError(f"{name} is not supported; the result is a list of token ids, or text")
        reply = self._model.call(
            "/tokenize",
            messages=conversation,
            tools=tools,
            documents=variables.pop("documents", None),
            chat_template=chat_template,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
            chat_template_kwargs=variables,
            return_prompt_text=not tokenize,
        )
        return list(reply["tokens"]) if tokenize else str(reply["prompt_text"])
