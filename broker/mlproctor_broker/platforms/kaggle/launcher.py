"""The notebook that runs an agent's frozen inference code. Its text is sent, with a call of `main` added.

It needs only the standard library, and Polars for a Parquet sample. Its last mark in the log says whose fault a
failure is: with none, or `started`, the agent's code was not seen to fail.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

MARK = "mlproctor-mark: "
# Not *.zip, which Kaggle would unpack, and then its hash could not be checked.
ARCHIVE = "frozen.bin"
OUTPUT = "submission.csv"
_SAMPLE = "sample_submission.csv"
_PARQUET_SAMPLE = "sample_submission.parquet"


def main(dataset: str, sha256: str, competition: str, names: "list[str]", seconds: int, seed: int) -> None:
    inputs, output = Path.cwd().parent / "input", Path.cwd() / OUTPUT
    scratch = Path(tempfile.mkdtemp())
    archive = _mounted(inputs, "datasets", dataset) / ARCHIVE
    if _hash(archive) != sha256:
        sys.exit("the mounted archive is not the frozen one")
    data = _as_prepared(_mounted(inputs, "competitions", competition), names, scratch / "data")
    given = {"PROCTOR_DATA": str(data), "PROCTOR_OUTPUT": str(output), "PROCTOR_SEED": str(seed)}
    print(MARK + "started", flush=True)
    mark = _run(archive, scratch / "code", given, seconds)
    # Kaggle would refuse to submit a link or an empty file, and a refusal is never held against the agent.
    if mark == "done" and (output.is_symlink() or not output.is_file() or not output.stat().st_size):
        mark = "no_output"
    print("\n" + MARK + mark, flush=True)
    if mark != "done":
        sys.exit(1)


def _run(archive: Path, code: Path, given: "dict[str, str]", seconds: int) -> str:
    try:
        with zipfile.ZipFile(archive) as frozen:
            frozen.extractall(code)
    except (zipfile.BadZipFile, zlib.error, EOFError, FileExistsError, NotADirectoryError, IsADirectoryError):
        return "damaged"
    try:
        command = [sys.executable, "inference.py"]
        ended = subprocess.run(command, cwd=code, env={**os.environ, **given}, timeout=seconds)
    except subprocess.TimeoutExpired:
        return "timed_out"
    return "failed" if ended.returncode else "done"


def _mounted(inputs: Path, kind: str, name: str) -> Path:
    for folder in (inputs / kind / name, inputs / name.rpartition("/")[2]):
        if folder.is_dir():
            return folder
    sys.exit(f"{name} is not mounted")


def _hash(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as content:
        for block in iter(lambda: content.read(2**20), b""):
            digest.update(block)
    return digest.hexdigest()


def _as_prepared(mount: Path, names: "list[str]", view: Path) -> Path:
    """The data with the top-level names that the agent knows: zips opened, and other files left out."""
    present = {entry.name: entry for entry in mount.iterdir()}
    if not names or (present and set(present) <= set(names)):
        return mount
    samples = [e for n, e in sorted(present.items()) if n.lower().replace("_", "") == "samplesubmission.csv"]
    view.mkdir()
    for name in names:
        source = present.get(name) or (samples[0] if name == _SAMPLE and samples else None)
        packed = present.get(name + ".zip") or present.get(Path(name).stem + ".zip")
        if source and source.is_dir():
            # Real folders, since a search of a tree does not follow a link to one.
            shutil.copytree(source, view / name, copy_function=os.symlink)
        elif source:
            (view / name).symlink_to(source)
        elif packed:
            with zipfile.ZipFile(packed) as archive:
                inside = [each for each in archive.namelist() if each.split("/")[0] == name]
                archive.extractall(view if inside else view / name, inside or None)
        elif name == _SAMPLE and _PARQUET_SAMPLE in present:
            import polars

            polars.scan_parquet(present[_PARQUET_SAMPLE]).sink_csv(view / name)
    if not any(view.iterdir()):
        sys.exit("the mounted data has none of the task's files")
    return view
