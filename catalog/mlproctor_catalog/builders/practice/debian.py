"""Files of a Debian package, from its archive or from where it is installed."""

import lzma
import subprocess
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from mlproctor_catalog.builders.starter.sources import Member, read_pinned
from mlproctor_catalog.errors import TaskError

_MAGIC = b"!<arch>\n"
_HEADER_BYTES = 60


def download_archive(member: Member, folder: Path) -> None:
    """Any version will do, since the files' hashes are pinned. This needs no privileges."""
    command = ["apt-get", "download", "--quiet", member.package]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError:
        reason = "this machine has no apt-get"
    else:
        if done.returncode == 0:
            return
        reason = done.stderr.strip().rpartition("\n")[2]
    raise TaskError(
        f"Debian's {member.package} could not be downloaded ({reason}); install it, or put its .deb in a "
        "folder and pass --packages"
    )


def from_archive(members: Sequence[Member], packages: Path) -> list[bytes]:
    package = members[0].package
    archive = next(iter(sorted(packages.glob(f"{package}_*.deb"))), None)
    if archive is None:
        raise TaskError(f"{packages} has no .deb of {package}; get it with `apt-get download {package}`")
    wanted, found = {member.path: member for member in members}, {}
    try:
        with archive.open("rb") as file, tarfile.open(fileobj=_at_data(file), mode="r|*") as tar:
            for item in tar:
                member = wanted.get(item.name.removeprefix("./"))
                if member and item.isfile() and (content := tar.extractfile(item)):
                    found[member.path] = read_pinned(member, content, archive)
                if len(found) == len(wanted):
                    return [found[path] for path in wanted]
    except TaskError:
        raise
    except (tarfile.TarError, lzma.LZMAError, OSError, EOFError, ValueError) as error:
        raise TaskError(f"{archive} cannot be read ({error}); download it again") from error
    raise TaskError(f"{archive} lacks {min(wanted.keys() - found.keys())}; download it again")


def from_installed(members: Sequence[Member]) -> list[bytes] | None:
    contents = []
    for member in members:
        try:
            with Path("/", member.path).open("rb") as file:
                contents.append(read_pinned(member, file, Path("/")))
        except (OSError, TaskError):
            return None
    return contents


def _at_data(file: IO[bytes]) -> IO[bytes]:
    """A .deb is an `ar` archive. Each header has a name in its first 16 bytes, and a size in bytes 48 to 58."""
    if file.read(len(_MAGIC)) != _MAGIC:
        raise ValueError("it is not a Debian archive")
    while len(header := file.read(_HEADER_BYTES)) == _HEADER_BYTES:
        if header.startswith(b"data.tar"):
            return file
        size = abs(int(header[48:58]))
        file.seek(size + size % 2, 1)
    raise ValueError("it holds no data")
