"""Reading a model's key, and keeping it out of whatever an endpoint says.

Vendors echo a request's values in their errors. If what an agent sees depended on a partial match with the key, it
could guess the key piece by piece.
"""

import os
import re
from typing import Any

import pydantic_core

from mlproctor_broker.proxy import replies
from mlproctor_controller.errors import Code, Refusal

_HIDDEN = "[hidden]"
_WORD = re.compile(r"[\w*.…+/=~-]+")
_MASKED = re.compile(r"\*\*|(\.\.\.|…)\w|[\d_-][a-zA-Z]*(\.\.\.|…)|[xX]{4}")
_NAMED_END = re.compile(r"\b((?:end|start|beginn?)(?:s|ing) (?:in|with):? ['\"`]?)[\w+/=~-]+")
_TELLING_CHARACTERS = 8
# A shorter key is a placeholder such as EMPTY, which a model may well say for reasons of its own.
_SECRET_CHARACTERS = 16


class Key:
    def __init__(self, variable: str) -> None:
        self.value = _read(variable)

    def hidden_in_text(self, text: str) -> str:
        """Vendors quote a key whole, or its start or its end with the rest masked."""

        def hide(found: re.Match[str]) -> str:
            return _HIDDEN + found[0][len(found[0].rstrip(".")) :] if self._tells(found[0]) else found[0]

        text = text.replace(self.value, _HIDDEN) if len(self.value) >= 4 else text
        return _WORD.sub(hide, _NAMED_END.sub(rf"\1{_HIDDEN}", text) if "key" in text.lower() else text)

    def _tells(self, word: str) -> bool:
        return bool(_MASKED.search(word))

    def hidden_in_error(self, body: bytes) -> bytes:
        """The same bytes, if they tell nothing."""
        document = replies.parsed(body)
        if document is None:
            return self.hidden_in_text(body.decode(errors="replace")).encode()
        clean = self._hidden_in(document)
        return self.hidden_in_reply(body if clean == document else pydantic_core.to_json(clean))

    def hidden_in_reply(self, body: bytes) -> bytes:
        """The model's own words are left alone, short of the whole key."""
        if len(self.value) < _SECRET_CHARACTERS:
            return body
        return body.replace(self.value.encode(), _HIDDEN.encode())

    def _hidden_in(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._hidden_in(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self._hidden_in(each) for each in value]
        return self.hidden_in_text(value) if isinstance(value, str) else value


class TrialKey(Key):
    """No agent has a say in a trial call, so any word of its error that matches a part of the key can be hidden."""

    def _tells(self, word: str) -> bool:
        key, span = self.value, _TELLING_CHARACTERS
        return (
            super()._tells(word)
            or (len(key) >= _SECRET_CHARACTERS and word.rstrip(".") == key[-4:])
            or any(key[at : at + span] in word for at in range(len(key) - span + 1))
        )


def _read(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise Refusal(
            Code.BAD_REQUEST,
            f"the model's key is missing: set {variable} for `proctor serve`, or for a cluster's brokers, "
            "and start them again",
        )
    if not re.fullmatch("[!-~]+", key):
        raise Refusal(
            Code.BAD_REQUEST,
            f"{variable} holds a space or another character that a key cannot have; set it again",
        )
    return key
