"""Runs one step of a benchmark's preparation, from the top of the folder that was laid out for it."""

import csv
import importlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

# The competition's files have been unpacked where its script would have put them, so these have nothing to do.
_DONE_ALREADY = """#!/usr/bin/env python3
import os, sys, zipfile
if os.path.basename(sys.argv[0]) == "unzip":
    words = sys.argv[1:]
    name = next(word for word in words if word.endswith(".zip"))
    if os.path.exists(name):
        zipfile.ZipFile(name).extractall(words[words.index("-d") + 1] if "-d" in words else ".")
"""


def script(folder: str, *argv: str) -> None:
    """Run a script in its folder. It may wait for Enter, and call `kaggle` and `unzip`."""
    programs = Path("proctor-bin").absolute()
    programs.mkdir(exist_ok=True)
    for name in ("kaggle", "unzip"):
        (programs / name).write_text(_DONE_ALREADY)
        (programs / name).chmod(0o755)
    environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([sys.executable, "-B", *argv], cwd=folder, input=b"\n" * 100, env=environment)
    sys.exit(done.returncode)


def function(target: str) -> None:
    """Call an MLE-bench preparer."""
    module, _, name = target.partition(":")
    sys.path.insert(0, os.path.abspath("checkout"))
    folders = {each: Path(each).absolute() for each in ("raw", "public", "private")}
    getattr(importlib.import_module(module), name)(**folders)


def examples(dataset: str, destination: str, *names: str) -> None:
    """Write AIRS-Bench's labels in each of the forms that its submissions take, if `datasets` saved them."""
    if not Path(dataset, "state.json").is_file():
        return
    rows = importlib.import_module("datasets").load_from_disk(dataset)
    has = set(rows.column_names).issuperset
    tables = []
    if has(("target", "label_target")):
        ahead = (whole[len(past) :] for past, whole in zip(rows["target"], rows["label_target"]))  # noqa: B905
        tables.append({"label_target": [_filled(values) for values in ahead]})
    if has(("query", "id")):
        tables.append({"query": rows["query"], "rankings": [[each] for each in rows["id"]]})
    if has(("answers", "no_answer")):
        answers = [each[0] if each else "" for each in rows["answers"]]
        tables.append({"has_answer": [not each for each in rows["no_answer"]], "answer": answers})
    tables += ({name: [_filled(cell) for cell in rows[name]]} for name in names if has([name]))
    for at, table in enumerate(tables):
        with Path(destination, f"{at}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([table, *zip(*(map(_cell, cells) for cells in table.values()))])  # noqa: B905


def pixels(*names: str) -> None:
    """Each line of these files is a picture's bytes in hexadecimal. Saves each file's pictures as one array."""
    numpy, pictures = importlib.import_module("numpy"), importlib.import_module("PIL.Image")
    for name in names:
        encoded = map(bytes.fromhex, Path(name).read_text().split())
        numpy.save(name, numpy.stack([pictures.open(io.BytesIO(each)).convert("RGB") for each in encoded]))


def _filled(value: object) -> object:
    if isinstance(value, list):
        return [_filled(each) for each in value]
    return 0 if value is None or value != value else value


def _cell(value: object) -> object:
    return json.dumps(value, default=str) if isinstance(value, (list, dict)) else value


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
