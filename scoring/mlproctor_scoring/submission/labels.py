"""Class labels: when two spellings mean one class, and the integer codes that metrics compare."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table import Table
from mlproctor_scoring.wording import quote, some

MAX_DISTINCT_LABELS = 100_000
MAX_LABEL_BYTES = 1_000
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_DECIMAL_COMMA = re.compile(r"[-+]?(0,[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))")
_MISSING = re.compile(r"[-+]?(nan|inf|infinity)|na|n/a|#n/a|<na>|null", re.IGNORECASE)
_PRINTED_OBJECT = re.compile(r"\[.*\]|b?'.*'|(tensor|array|np\.\w+)\(.*\)")
# The minus sign, and the full-width forms of ASCII.
_TYPOGRAPHIC = {0x2212: ord("-")} | {0xFEE0 + code: code for code in range(0x21, 0x7F)}
_TRUTHS = {"true": "1", "false": "0"}


def canonical_label(text: str) -> str:
    """The form in which 1, 1.0, +1 and True are equal. Words keep their case."""
    label = unicodedata.normalize("NFC", text.strip())
    if len(label) > 100 or not _NUMBER.fullmatch(label):
        return _TRUTHS.get(label.lower(), label)
    number = Decimal(label)
    if not number:
        return "0"
    if abs(number.adjusted()) > 30:
        return label
    digits = f"{number:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _loose_label(text: str) -> str:
    label = " ".join(text.translate(_TYPOGRAPHIC).casefold().split())
    if _DECIMAL_COMMA.fullmatch(label):
        label = label.replace(",", ".")
    return canonical_label({"yes": "1", "no": "0"}.get(label, label))


_FORMS: tuple[Callable[[str], str], ...] = (str.strip, canonical_label, _loose_label)


class Classes:
    """An ordered set of labels. A text is matched in the strictest form that fits, if it fits only one."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(dict.fromkeys(names))
        self._codes: list[dict[str, list[int]]] = [defaultdict(list) for _ in _FORMS]
        for form, codes in zip(_FORMS, self._codes, strict=True):
            for code, name in enumerate(self.names):
                codes[form(name)].append(code)

    def code(self, text: str) -> int | None:
        for form, codes in zip(_FORMS, self._codes, strict=True):
            if found := codes.get(form(text)):
                return found[0] if len(found) == 1 else None
        return None


def read_labels(table: Table, column: str, classes: Classes | None, ordinal: bool) -> pl.Series:
    """The column as class names, or in canonical form if the set is open. This never sees the task's labels."""
    cells = table.frame[column]
    table.refuse(column, cells == "", "")
    table.refuse(column, cells.str.len_bytes() > MAX_LABEL_BYTES, "is too long for a label")
    distinct = cells.unique(maintain_order=True)
    if len(distinct) > MAX_DISTINCT_LABELS:
        beyond = cells.is_in(distinct[MAX_DISTINCT_LABELS:].implode())
        table.refuse(column, beyond, f"is past the limit of {MAX_DISTINCT_LABELS:,} different labels")
    texts: list[str] = distinct.to_list()
    names, faults = [], defaultdict(list)
    for text in texts:
        if classes is None:
            name, fault = _open_label(text, ordinal)
        elif (code := classes.code(text)) is not None:
            name, fault = classes.names[code], None
        else:
            name, fault = text, "is not one of the classes"
        names.append(name)
        if fault:
            faults[fault].append(text)
    for fault, faulty in faults.items():
        known = f" ({some(classes.names)})" if classes else ""
        hint = "; give a class, not a probability" if _is_fraction(_loose_label(faulty[0])) else ""
        table.refuse(column, cells.is_in(faulty), fault + known + hint)
    changed = next(((text, name) for text, name in zip(texts, names, strict=True) if text != name), None)
    if changed is None:
        return cells
    table.note(f"read labels written another way, such as {quote(changed[0])} as {quote(changed[1])}")
    return cells.replace_strict(distinct, pl.Series(names))


def _is_fraction(label: str) -> bool:
    return len(label) <= 100 and bool(_NUMBER.fullmatch(label)) and not float(label).is_integer()


def _open_label(text: str, ordinal: bool) -> tuple[str, str | None]:
    """With no list to check against, refuse what is far likelier a slip than a class."""
    loose = _loose_label(text)
    if _MISSING.fullmatch(text):
        return text, "marks a missing value, not a label"
    if _PRINTED_OBJECT.fullmatch(text):
        return text, "looks like a printed Python object; write the bare label"
    if _is_fraction(loose):
        return text, "is not a whole number"
    if ordinal:
        return loose, None if re.fullmatch(r"-?[0-9]{1,15}", loose) else "is not a whole-number rating"
    return canonical_label(text), None


def encode(labels: pl.Series, classes: Classes) -> NDArray[np.float64]:
    """Each label's position among the classes. Labels outside them get positions of their own, further on."""
    distinct = labels.unique().sort()
    codes, unknown = [], 0
    for label in distinct:
        code = classes.code(label)
        if code is None:
            code = len(classes.names) + unknown
            unknown += 1
        codes.append(code)
    return labels.replace_strict(distinct, pl.Series(codes, dtype=pl.Float64)).to_numpy()


def rating_scale(names: Sequence[str]) -> list[str]:
    """The classes by value. Words have no order that could be trusted."""
    if words := [name for name in names if not _NUMBER.fullmatch(canonical_label(name))]:
        raise ScoringError(f"ratings must be numbers, not {some(words)}; number them in their order")
    return sorted(names, key=lambda name: float(canonical_label(name)))
