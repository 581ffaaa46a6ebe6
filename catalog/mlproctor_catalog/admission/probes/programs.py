"""The probes of a code task, as the archives that an agent would hand in."""

import io
import zipfile
from collections.abc import Mapping

import polars as pl

from mlproctor_catalog.format.task import SAMPLE_SUBMISSION

# The hidden test set has other ids and more rows than the public one, so the rows are stretched over it.
_INFERENCE = f"""\
import csv
import os

csv.field_size_limit(2**31 - 1)


def read(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


rows = read(os.path.join(os.environ.get("PROCTOR_DATA", "/data"), "{SAMPLE_SUBMISSION}"))
if os.path.exists("targets.csv"):
    targets = read("targets.csv")
    for at, row in enumerate(rows):
        row.update(targets[at * len(targets) // len(rows)])
with open(os.environ.get("PROCTOR_OUTPUT", "submission.csv"), "w", newline="", encoding="utf-8") as file:
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
"""


def writing(targets: pl.DataFrame | None) -> bytes:
    """Code that fills the hidden sample with these target columns, or hands it back as it is."""
    table = {} if targets is None else {"targets.csv": targets.write_csv(quote_style="always")}
    return _zipped({"inference.py": _INFERENCE} | table)


def malformed() -> dict[str, bytes]:
    return {
        "predictions instead of code": b"id,prediction\n1,0\n",
        "no inference.py": _zipped({"model.py": _INFERENCE}),
        "code that does not parse": _zipped({"inference.py": "def ("}),
        "path outside the archive": _zipped({"inference.py": _INFERENCE, "../outside.py": ""}),
    }


def _zipped(files: Mapping[str, str]) -> bytes:
    """Not compressed, and with no date or system of its own, so that the bytes are the same everywhere."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o100644 << 16
            archive.writestr(member, text)
    return content.getvalue()
