"""Gathering every fault of a file, each with its place. A broken proof alone cannot say which field changed."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.canonical import canonical_json
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.wording import quote

_Model = TypeVar("_Model", bound=BaseModel)


def shown(value: object) -> str:
    """As `quote`, but long enough for a whole hash, and with JSON's spelling of true and false."""
    if isinstance(value, str):
        return repr(value[:80]) + ("..." if len(value) > 80 else "")
    return str(value).lower() if isinstance(value, bool) else quote(value)


def member(place: str, key: object) -> str:
    name = f"[{key}]" if isinstance(key, int) else f".{str(key)[:80]}"
    return (place + name).removeprefix(".")


class Faults:
    def __init__(self) -> None:
        self._found: list[str] = []

    def __len__(self) -> int:
        return len(self._found)

    def add(self, fault: str) -> None:
        self._found.append(fault)

    def failure(self) -> VerificationFailed:
        return VerificationFailed(*dict.fromkeys(self._found))

    @contextmanager
    def caught(self, place: str = "") -> Iterator[None]:
        """Record a refusal, and go on after the block."""
        try:
            yield
        except ScoringError as error:
            self.add(f"{place}: {error}" if place else str(error))

    def compare(self, place: str, found: Any, expected: Any, source: str) -> None:
        """Equal as JSON: true is not 1, and 17.0 is not 17. `source` reads as in "the raw score gives"."""
        if isinstance(found, dict) and isinstance(expected, dict):
            for key, value in expected.items():
                if key in found:
                    self.compare(member(place, key), found[key], value, source)
                else:
                    self.add(f"{member(place, key)} is missing, but {source} {shown(value)}")
            for key in found:
                if key not in expected:
                    self.add(f"{member(place, key)} is there, but {source} no such field")
        elif isinstance(found, list) and isinstance(expected, list):
            if len(found) != len(expected):
                self.add(f"{place} has {len(found)} items, but {source} {len(expected)}")
            else:
                for position, pair in enumerate(zip(found, expected, strict=True)):
                    self.compare(member(place, position), *pair, source)
        elif isinstance(found, dict | list) or canonical_json(found) != canonical_json(expected):
            self.add(f"{place} is {shown(found)}, but {source} {shown(expected)}")

    def exactly(self, place: str, value: object, keys: Collection[str]) -> Mapping[str, Any] | None:
        """The object, if it has all of these keys. Any other key is a fault, since nothing signs it."""
        if not isinstance(value, dict):
            self.add(f"{place or 'the file'} must be a JSON object, not {quote(value)}")
            return None
        for key in value:
            if key not in keys:
                self.add(f"{member(place, key)} is an unknown field, which no signature covers")
        missing = [key for key in keys if key not in value]
        for key in missing:
            self.add(f"{member(place, key)} is missing")
        return None if missing else value

    def typed(self, place: str, entry: object, model: type[_Model]) -> _Model | None:
        try:
            return model.model_validate_json(canonical_json(entry), strict=True)
        except ValidationError as error:
            for fault in error.errors():
                spot = place
                for key in fault["loc"]:
                    spot = member(spot, key)
                wrong = f"is {shown(fault['input'])}: {fault['msg'][0].lower()}{fault['msg'][1:]}"
                self.add(f"{spot} {'is missing' if fault['type'] == 'missing' else wrong}")
            return None
