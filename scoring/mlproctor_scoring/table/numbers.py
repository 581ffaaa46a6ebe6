"""Numbers as spreadsheets and locales write them, turned into plain notation without guessing."""

import polars as pl

from mlproctor._errors import Error

_EXPONENT = r"([eE][-+]?[0-9]+)?"
_GROUPED = r"[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+"
_SPACED = "^[-+]?" + _GROUPED.format(mark="[ '\u2019]") + "([.,][0-9]*)?$"


def _notation(decimal: str, group: str) -> str:
    whole = _GROUPED.format(mark=f"[{group}]")
    return rf"^[-+]?(({whole}|[0-9]+)([{decimal}][0-9]*)?|[{decimal}][0-9]+){_EXPONENT}$"


_WITH_POINT = _notation(".", ",")
_WITH_COMMA = _notation(",", ".")


class NotationError(Error):
    """The marked cells cannot be read in one way only."""

    def __init__(self, cells: pl.Series, reason: str) -> None:
        super().__init__(reason)
        self.cells = cells


def plain_notation(texts: pl.Series, separator: str, booleans: bool, repairs: list[str]) -> pl.Series:
    """Rewrite the column's numbers. Cells that are no number in any notation are left for the caller."""
    # Normalising can make text many times longer, so what is too long for a number is kept out of it.
    texts = texts.set(texts.str.len_bytes() > 1000, "?")
    plain = texts.str.replace("\u2212", "-", literal=True).str.replace_all("[\u00a0\u2009\u202f]", " ")
    plain = plain.str.replace_many([chr(0xFEE0 + ord(c)) for c in "0123456789+-."], list("0123456789+-."))
    spaced = plain.str.contains(_SPACED)
    if spaced.any():
        plain = plain.str.replace_all("[ '\u2019]", "").zip_with(spaced, plain)
    if not plain.equals(texts):
        repairs.append("read numbers written with typographic signs, digits or spaces")
    if booleans:
        digits = plain.str.replace("(?i)^true$", "1").str.replace("(?i)^false$", "0")
        if not digits.equals(plain):
            repairs.append("read True and False as 1 and 0")
        plain = digits
    if not plain.str.contains(",", literal=True).any():
        return plain

    point, comma = plain.str.contains(_WITH_POINT), plain.str.contains(_WITH_COMMA)
    if _has_decimal_commas(plain, point, comma, separator):
        repairs.append("read decimal commas")
        return plain.str.replace_all(".", "", literal=True).str.replace(",", ".").zip_with(comma, plain)
    repairs.append("read commas in numbers as thousands separators")
    return plain.str.replace_all(",", "", literal=True).zip_with(point, plain)


def may_group(texts: pl.Series, mark: str) -> bool:
    """Whether every such mark in the column could separate thousands, as in 1.350 but not in 0.5."""
    whole = "^[-+]?(" + _GROUPED.format(mark=f"[{mark}]") + "|[0-9]{1,3})$"
    return texts.str.contains(mark, literal=True).any() and texts.str.contains(whole).all()


def _has_decimal_commas(texts: pl.Series, point: pl.Series, comma: pl.Series, separator: str) -> bool:
    """A cell that fits one notation only, such as 0,5 or 1,234.5, settles it for the column."""
    only_point, only_comma = point & ~comma, comma & ~point
    if only_point.any() and only_comma.any():
        if only_comma.sum() <= only_point.sum():
            raise NotationError(only_comma, "has a decimal comma where other rows have points; use points")
        raise NotationError(only_point, "has a decimal point where other rows have commas; use one of them")
    if only_point.any() or only_comma.any():
        return only_comma.any()
    # Semicolons separate cells in just the places where a comma marks decimals.
    if separator == ";" and not texts.str.contains(".", literal=True).any():
        return True
    doubtful = point & texts.str.contains(",", literal=True)
    if doubtful.any():
        raise NotationError(
            doubtful, "is ambiguous: its comma may mark decimals or thousands; write it as 1.234 or 1234"
        )
    return False
