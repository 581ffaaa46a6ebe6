"""Unpacks an agent's wheels and npm tarballs. None of their code runs, and no link that they hold is made.

packages/python      the wheels' modules
packages/bin         their commands, the npm packages' programs, Node and `agent-python`
packages/startup     what puts `packages/python` on a Python's path
node_modules         the npm packages

An agent is stored as its folder and these archives, which were resolved where there is a network. They cost a few
rows of a manifest, where the installed files would cost tens of thousands. No installer is used and nothing is
compiled, since that would run or parse a stranger's source outside a sandbox.
"""

import configparser
import errno
import gzip
import hashlib
import io
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, cast

from mlproctor._errors import Error
from mlproctor_controller import limits
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.agents import NPM, PROGRAMS, WHEELS, part
from mlproctor_controller.schemas.worker import FileEntry

PACKAGES, STARTUP = "packages", "startup"

_SITE = Path(__file__).with_name("packages_site.py")
_PYTHON = b'#!/bin/sh\nPYTHONPATH="${0%/*}/../startup${PYTHONPATH:+:$PYTHONPATH}" exec python3 "$@"\n'
_SHEBANG = "#!/usr/bin/env agent-python\n"
_ENTRY_POINT = re.compile(r"([\w.]+) *: *(\w+)([\w.]*) *(\[.*\])?")
_INDEX_BYTES = 32 * limits.MIB
_MACHINE_FAULTS = {
    *(errno.EACCES, errno.EDQUOT, errno.EIO, errno.EMFILE),
    *(errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EROFS),
}


class BadPackage(Error):
    """The archive is at fault, and so its agent is."""


def key(archives: Mapping[str, FileEntry]) -> str:
    """The same for all agents with these packages, until the way to unpack them changes."""
    listed = [(path, entry.sha256, entry.target, entry.mode) for path, entry in sorted(archives.items())]
    return hashlib.sha256(
        repr((listed, _SITE.read_bytes(), Path(__file__).read_bytes())).encode()
    ).hexdigest()


def unpack(
    archives: Mapping[str, FileEntry], fetched: Path, root: Path, watch: Callable[[int, int], None]
) -> None:
    """`watch` is told the bytes and the files so far, and stops the work by raising an `Error`."""
    tree = _Tree(root, watch)
    for path in sorted(path for path, entry in archives.items() if entry.sha256):
        try:
            if part(path) == WHEELS:
                _unpack_wheel(fetched / path, tree)
            elif part(path) == NPM:
                _unpack_tarball(fetched / path, paths.parent(path), tree)
        except Error:
            raise
        except Exception as fault:  # the readers of archives raise many kinds
            if isinstance(fault, OSError) and fault.errno in _MACHINE_FAULTS:
                raise
            reason = fault.strerror if isinstance(fault, OSError) and fault.strerror else fault
            raise BadPackage(f"{path} cannot be unpacked: {reason!s:.300}") from fault
    if WHEELS in archives:
        tree.write(f"{PACKAGES}/{STARTUP}/sitecustomize.py", io.BytesIO(_SITE.read_bytes()))
        tree.write(f"{PACKAGES}/bin/agent-python", io.BytesIO(_PYTHON), executable=True)
    tree.make_folder(f"{PACKAGES}/bin")
    # Last, so that nothing is ever written through one of these links.
    for path in archives:
        if paths.parent(path) == PROGRAMS:
            (fetched / path).replace(root / PACKAGES / path)


class _Tree:
    def __init__(self, root: Path, watch: Callable[[int, int], None]) -> None:
        self._root, self._watch = root, watch
        self._folders = {""}
        self._bytes = self._files = 0

    def count(self, size: int, files: int) -> None:
        self._bytes, self._files = self._bytes + size, self._files + files
        if self._bytes > limits.AGENT_UNPACKED_BYTES or self._files > limits.AGENT_UNPACKED_FILES:
            raise BadPackage(
                f"the packages unpack to over {limits.AGENT_UNPACKED_BYTES // limits.GIB} GiB "
                f"or {limits.AGENT_UNPACKED_FILES:,} files"
            )
        self._watch(self._bytes, self._files)

    def make_folder(self, path: str) -> None:
        if path not in self._folders:
            self.make_folder(paths.parent(path))
            self.count(0, 1)
            (self._root / path).mkdir()
            (self._root / path).chmod(0o755)
            self._folders.add(path)

    def write(self, path: str, content: IO[bytes], *, executable: bool = False, start: bytes = b"") -> None:
        if fault := paths.fault_in(path):
            raise ValueError(f"the path {path!r} {fault}")
        self.make_folder(paths.parent(path))
        self.count(len(start), 1)
        with (self._root / path).open("wb") as file:
            os.fchmod(file.fileno(), 0o755 if executable else 0o644)
            file.write(start)
            while chunk := content.read(limits.MIB):
                self.count(len(chunk), 0)
                file.write(chunk)


class _Bounded:
    """`zipfile` reads an archive's whole index at once, and `tarfile` a whole header, whatever size it claims."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        content = self._file.read(size if 0 <= size <= _INDEX_BYTES else _INDEX_BYTES + 1)
        if len(content) > _INDEX_BYTES or self._file.tell() > limits.AGENT_UNPACKED_BYTES:
            raise ValueError("its index is too long")
        return content

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _unpack_wheel(archive: Path, tree: _Tree) -> None:
    with archive.open("rb") as file, zipfile.ZipFile(cast(IO[bytes], _Bounded(file))) as wheel:
        for member in wheel.infolist():
            if member.is_dir():
                continue
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{member.filename!r} is compressed in an unusual way")
            top, _, rest = member.filename.partition("/")
            scheme, _, path = (
                rest.partition("/") if top.endswith(".data") else ("purelib", "", member.filename)
            )
            with wheel.open(member) as content:
                if scheme in ("purelib", "platlib"):
                    executable = bool(member.external_attr >> 16 & stat.S_IXUSR)
                    tree.write(f"{PACKAGES}/python/{path}", content, executable=executable)
                elif scheme == "scripts" and "/" not in path:
                    first = content.readline(1024)
                    first = _SHEBANG.encode() if first.startswith(b"#!python") else first
                    tree.write(f"{PACKAGES}/bin/{path}", content, executable=True, start=first)
            if top.endswith(".dist-info") and rest == "entry_points.txt":
                with wheel.open(member) as content:
                    _write_commands(content.read(limits.MIB).decode(), tree)


def _write_commands(entry_points: str, tree: _Tree) -> None:
    sections = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    sections.optionxform = str  # type: ignore[assignment,method-assign]
    sections.read_string(entry_points)
    for name, target in sections.items("console_scripts") if "console_scripts" in sections else ():
        if "/" not in name and (found := _ENTRY_POINT.fullmatch(target)):
            module, first, rest, _ = found.groups()
            script = (
                f"{_SHEBANG}import sys\nfrom {module} import {first}\n"
                f'if __name__ == "__main__":\n    sys.exit({first}{rest}())\n'
            )
            tree.write(f"{PACKAGES}/bin/{name}", io.BytesIO(script.encode()), executable=True)


def _unpack_tarball(archive: Path, place: str, tree: _Tree) -> None:
    """As npm does, it drops the top folder and takes only files. Not every package marks its programs."""
    with (
        gzip.open(archive) as file,
        tarfile.open(fileobj=cast(IO[bytes], _Bounded(file)), mode="r:") as tarball,
    ):
        for member in tarball:
            path = "/".join(name for name in member.name.split("/")[1:] if name not in ("", "."))
            if path and member.isfile() and (content := tarball.extractfile(member)):
                tree.write(f"{place}/{path}", content, executable=True)
            else:
                tree.count(abs(member.size), 1)
