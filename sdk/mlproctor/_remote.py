"""`mleb-remote`: send one operation over HTTP or SSH, and print its result."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from mlproctor._errors import BadArgument, ProctorError, Unreachable

_SSH_SECONDS = 60
_SSH_OPTIONS = ("BatchMode=yes", "StrictHostKeyChecking=yes", "ConnectTimeout=15")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadArgument(f"{message}; {self.format_usage().strip()}")


def _parser() -> _Parser:
    parser = _Parser(prog="mleb-remote", description="Send one operation to mlproctor, and print its result.")
    parser.add_argument(
        "--connection", required=True, metavar="FILE", help="a JSON file with url and token, or with ssh_host"
    )
    parser.add_argument(
        "request", metavar="REQUEST", help="the operation as a JSON object, or @FILE to read it from a file"
    )
    return parser


def main(arguments: list[str] | None = None) -> int:
    try:
        given = _parser().parse_args(arguments)
        reply = _send(Path(given.connection), _request(given.request))
    except ProctorError as error:
        reply = {"error": str(error)}
    if reply.get("ok") is not True:
        print(json.dumps({key: reply[key] for key in ("error", "code") if key in reply}), file=sys.stderr)
        return 2
    print(json.dumps(reply["result"], indent=2))
    if reply.get("warnings"):
        print(json.dumps({"warnings": reply["warnings"]}), file=sys.stderr)
    return 0


def _request(argument: str) -> bytes:
    """As one line, which is all that the SSH bridge reads. Outside a string, a line break in JSON is only space."""
    name = argument[1:] if argument.startswith("@") else "the request"
    text = _text(Path(name)) if argument.startswith("@") else argument
    _object(text, name)
    try:
        return re.sub("[\r\n]", " ", text).encode()
    except UnicodeEncodeError:
        raise BadArgument(f"{name} is not valid Unicode; send binary content as base64") from None


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise BadArgument(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise BadArgument(f"{path} is not UTF-8 or UTF-16 (byte {error.start}); save it as UTF-8") from None


def _object(text: str, name: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadArgument(f"{name} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadArgument(f"{name} must be one JSON object")
    return value


def _send(file: Path, request: bytes) -> dict[str, Any]:
    connection = _object(_text(file), str(file))
    url, token, host, config = (connection.get(key) for key in ("url", "token", "ssh_host", "ssh_config"))
    if not all(value is None or isinstance(value, str) for value in (url, token, host, config)):
        raise BadArgument(f"in {file}, url, token, ssh_host and ssh_config must be strings")
    if url and host:
        raise BadArgument(f"{file} has both url and ssh_host; keep one")
    if host:
        return _over_ssh(host, file.parent / config if config else None, request)
    # PROCTOR_TOKEN is no fallback: it may be a stronger token, meant for another service.
    if not (url and token and token.strip()):
        raise BadArgument(f'{file} needs "url" and "token", or "ssh_host"')
    return _over_http(url, token, request)


def _over_http(url: str, token: str, request: bytes) -> dict[str, Any]:
    if "httpx" not in sys.modules:
        # httpx loads a command line of its own, with click and rich, unless that import fails.
        sys.modules["httpx._main"] = None  # type: ignore[assignment]
    from mlproctor._client.relay import relay

    return relay(url, token, request)


def _over_ssh(host: str, config: Path | None, request: bytes) -> dict[str, Any]:
    if not re.fullmatch(r"\w[\w.@-]*", host, re.ASCII):
        raise BadArgument(f"ssh_host {host!r} is not a host's name or an alias from ~/.ssh/config")
    command = ["ssh", "-T", *(["-F", str(config)] if config else []), *(f"-o{o}" for o in _SSH_OPTIONS), host]
    try:
        ended = subprocess.run(
            command, input=request + b"\n", capture_output=True, timeout=_SSH_SECONDS, check=False
        )
    except (OSError, ValueError) as error:
        raise BadArgument(f"ssh cannot be run ({error}); install OpenSSH's client") from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"no answer from {host} within {_SSH_SECONDS} s") from None
    # The account's shell may print a greeting first.
    for text in (ended.stdout, ended.stdout.strip().rpartition(b"\n")[2]):
        try:
            reply = json.loads(text)
        except (ValueError, RecursionError):
            continue
        if isinstance(reply, dict) and ("result" if reply.get("ok") is True else "error") in reply:
            return reply
    said = ended.stderr.decode(errors="replace").strip()[-500:] or "nothing"
    raise Unreachable(
        f"{host} gave no reply; check the connection and the key's forced command. ssh said: {said}"
    )
