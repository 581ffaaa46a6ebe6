"""Inputs that cost little to make, and would take far more than the cap to hold."""

import gzip
import io
import struct
import zipfile

from mlproctor_controller.limits import GIB, MIB


def sparse(path, start="", size=5 * GIB):
    with path.open("w") as file:
        file.write(start)
        file.truncate(size)


def bomb(head, repeated, size=5 * GIB):
    """Gzip members may follow one another, so gigabytes cost one small compression."""
    block = repeated * (16 * MIB // len(repeated))
    return gzip.compress(head) + gzip.compress(block) * (size // len(block) + 1)


def zipped(files, declared=None):
    """With `declared`, the directory gives the last file that size. Only a reader that stops there can name it."""
    with zipfile.ZipFile(held := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        if declared:
            archive.filelist[-1].file_size = declared
    return held.getvalue()


def crowd(path, thousands):
    """A zip whose directory lists one file so many thousand times."""
    single = zipped({"a": ""})
    start, end = single.index(b"PK\1\2"), single.index(b"PK\5\6")
    with path.open("wb") as file:
        file.write(single[:start])
        file.writelines([single[start:end] * 1000] * thousands)
        file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 0xFFFF, 0xFFFF, file.tell() - start, start, 0))
    return path
