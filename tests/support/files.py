"""Files and archives from their contents, which may be text or bytes."""

import hashlib
import io
import stat
import tarfile
import textwrap
import warnings
import zipfile


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def sha256(content):
    return hashlib.sha256(as_bytes(content)).hexdigest()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder


def write_dedented(folder, files):
    """For programs that are written out inside a test."""
    return write_files(
        folder, {name: textwrap.dedent(it) if isinstance(it, str) else it for name, it in files.items()}
    )


def zipped(files, method=zipfile.ZIP_DEFLATED):
    """Always the same bytes. `files` may be pairs, in which a name can repeat, and a name may be a ZipInfo."""
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            archive.writestr(zipfile.ZipInfo(name) if isinstance(name, str) else name, content, method)
    return packed.getvalue()


def zip_link(name):
    """As a name for `zipped`, it makes the content a symbolic link's target."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


def tarred(files, compression="", **fields):
    """`fields` are set on every member."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            for field, value in {"size": len(content), **fields}.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def large(text):
    """Just large enough to be freed."""
    return text.encode().ljust(16 * 2**20 + 1, b".")
