"""A bound on how many values a JSON body holds. Parsed, each costs dozens of times its few bytes."""

from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal


def require_few(body: bytes) -> None:
    if holds_over(body, limits.REQUEST_VALUES):
        raise Refusal(
            Code.TOO_LARGE, f"the body holds over {limits.REQUEST_VALUES:,} values; send bulk data as a file"
        )


def holds_over(body: bytes, most: int) -> bool:
    """It counts without parsing, and looks inside texts only if it has to."""
    if len(body) <= most or count_values(body) <= most:
        return False
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    texts = unescaped.count(b'"') // 2  # a value has at most two: itself and its key
    return texts > 2 * most or count_values(b"".join(unescaped.split(b'"')[::2])) > most


def count_values(json: bytes) -> int:
    """Each value in a list or an object follows one of these characters. Those inside texts are counted too."""
    return sum(map(json.count, (b",", b"[", b"{")))
