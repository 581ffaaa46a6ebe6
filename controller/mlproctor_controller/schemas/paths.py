"""Paths as agents write them. They are only ever keys in a manifest; none is opened here."""

from pydantic_core import to_json

from mlproctor.operations import Area
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal, quoted


def locate(area: Area | None, text: str) -> tuple[Area, str]:
    """The area and the plain relative path that an agent means; `""` is the top."""
    names = [name for name in text.split("/") if name not in ("", ".")]
    if text.startswith("/") and names:
        top = names.pop(0)
        if top not in tuple(Area):
            raise _bad(text, "is outside /work, /data and /models; give a path in one of them")
        if area not in (None, top):
            raise _bad(text, f"is not in the area {area.value!r}; change the path or the area")
        area = Area(top)
    path = "/".join(names)
    if path and (fault := fault_in(path)):
        raise _bad(text, fault)
    return area or Area.WORK, path


def require_plain(path: str) -> None:
    """For the paths of a manifest, which must already be in the form that `locate` gives."""
    if fault := fault_in(path):
        raise _bad(path, fault)


def fault_in(path: str) -> str | None:
    try:
        encoded = path.encode()
    except UnicodeEncodeError:
        return "is not UTF-8"
    names = encoded.split(b"/")
    if b".." in names:
        return "holds '..'; give the path from the top of the area"
    if b"" in names or b"." in names:
        return "is not a plain relative path"
    if b"\0" in encoded:
        return "holds a NUL character"
    if is_too_long(path):
        return f"is longer than {limits.PATH_BYTES} bytes"
    if len(names) > limits.PATH_DEPTH:
        return f"is more than {limits.PATH_DEPTH} folders deep"
    if max(map(len, names)) > limits.NAME_BYTES:
        return f"has a name longer than {limits.NAME_BYTES} bytes"
    return None


def is_too_long(text: str) -> bool:
    """Measured as JSON, in which manifests travel and a control character takes six bytes."""
    return len(text) > limits.PATH_BYTES // 6 and len(to_json(text)) - 2 > limits.PATH_BYTES


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors(path: str) -> list[str]:
    """The folders above a path, outermost first."""
    return [path[:at] for at, character in enumerate(path) if character == "/"]


def _bad(text: str, fault: str) -> Refusal:
    return Refusal(Code.BAD_REQUEST, f"the path {quoted(text)} {fault}")
