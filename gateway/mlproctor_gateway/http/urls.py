"""What a request's URL may hold."""

from urllib.parse import unquote_to_bytes

from starlette.requests import Request

from mlproctor_controller.errors import Code, Refusal


def require_text(request: Request) -> None:
    """The server turns bytes that are not UTF-8 into U+FFFD, which would make two names one."""
    try:
        url = unquote_to_bytes(request.scope["raw_path"] + b"?" + request.scope["query_string"]).decode()
    except UnicodeDecodeError:
        raise Refusal(Code.BAD_REQUEST, "the URL is not percent-encoded UTF-8") from None
    if "\0" in url:
        raise Refusal(Code.BAD_REQUEST, "the URL holds a NUL character")
