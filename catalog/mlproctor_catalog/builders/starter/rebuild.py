"""Remake a starter task: fit its reference systems again and, on request, its tables too."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from mlproctor_catalog.builders.starter import starter_folder
from mlproctor_catalog.builders.starter.scores import raw_score
from mlproctor_catalog.builders.starter.splits import write_tables
from mlproctor_catalog.builders.starter.systems import reference_systems
from mlproctor_catalog.files.destination import require_vacant, write_folder
from mlproctor_catalog.format.board import REFERENCE
from mlproctor_catalog.format.folder import load
from mlproctor_scoring.spec import SubmissionSpec


@dataclass(frozen=True)
class Refit:
    system: str
    score: float
    shipped: float | None


@dataclass(frozen=True)
class Rebuilt:
    board: tuple[Refit, ...]
    """Best first."""
    same_data: bool
    """Whether the public tables and the answers are the shipped ones, byte for byte."""


def rebuild(
    task_id: str, out: Path | None = None, *, from_source: bool = False, packages: Path | None = None
) -> Rebuilt:
    """Compare a fresh board with the shipped one, and write the remade folder to `out`, if given."""
    shipped = load(starter_folder(task_id))
    if out is not None:
        require_vacant(out)
    with tempfile.TemporaryDirectory(prefix="mlproctor-rebuild-") as scratch:
        folder = Path(scratch, task_id)
        # Plain copies, since an installed package's files may be read-only.
        write_folder(folder, _contents(shipped.root))
        if from_source:
            write_tables(task_id, folder, packages)
        scores = dict(sorted(fit_board(task_id, folder, shipped.task.spec), key=lambda row: row[::-1]))
        rows = "".join(f"{system},{score:.5f}\n" for system, score in scores.items())
        (folder / REFERENCE).write_bytes(f"id,score\n{rows}".encode())
        remade = load(folder).task
        if out is not None:
            write_folder(out, _contents(folder))
    before = pd.read_csv(shipped.root / REFERENCE, index_col="id")["score"].to_dict()
    return Rebuilt(
        board=tuple(Refit(system, round(score, 5), before.get(system)) for system, score in scores.items()),
        same_data=(remade.data, remade.answers_sha256) == (shipped.task.data, shipped.task.answers_sha256),
    )


def fit_board(task_id: str, folder: Path, spec: SubmissionSpec) -> Iterator[tuple[str, float]]:
    """Fit each system on the public tables alone, and score its file as an agent's would be."""
    (target,) = spec.target_columns
    train = pd.read_csv(folder / "data/train.csv", index_col=spec.id_column)
    test = pd.read_csv(folder / "data/test.csv", index_col=spec.id_column)
    features = pd.get_dummies(train.drop(columns=target)).astype(float)
    unseen = pd.get_dummies(test).reindex(columns=features.columns, fill_value=0).astype(float)
    with tempfile.TemporaryDirectory(prefix="mlproctor-fit-") as scratch:
        for system, model in reference_systems(task_id).items():
            # One thread, so that sums are taken in the same order on any number of cores.
            with threadpool_limits(1):
                predicted = np.ravel(model.fit(features, train[target]).predict(unseen))
            file = Path(scratch, f"{system}.csv")
            pd.Series(predicted, index=test.index, name=target).to_csv(file)
            yield system, float(raw_score(spec, folder, file))


def _contents(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
