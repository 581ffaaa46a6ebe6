"""Files that their grader reads and their agent had too. Each is withheld unless it is seen to be harmless."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from mlproctor_catalog.admission.public_tables import column
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft
from mlproctor_catalog.builders.importers.hiding.labels import (
    blank,
    frame_of,
    is_named_as_labels,
    is_sample,
    sample_of,
)


def settle_contested(conversion: Conversion, draft: Draft, copies: Mapping[Path, Path]) -> None:
    """`copies` gives the grader's copy of each public file. Those that stay are searched like any other."""
    if not copies:
        return
    sample = sample_of(conversion)
    asked = [] if sample is None else sample.columns[sample.width > 1 :]
    # Not every file that only the grader reads is the answers.
    hidden = {file: frame for file in draft.labels if (frame := frame_of(file)) is not None and frame.width}
    answers = [frame for file, frame in hidden.items() if is_named_as_labels(file) or _among(frame, asked)]
    targets = [*asked, *(frame.columns[-1] for frame in answers if not _among(frame, asked))]
    tables = {file: frame_of(file) for file in copies}
    labelled = {file: _among(table, targets) for file, table in tables.items()}

    for file, table in tables.items():
        expected = "submission" in file.name.lower() or file.name.lower().startswith("train")
        if answers and table is not None and (expected or not labelled[file]):
            continue
        draft.labels.append(copies[file])
        shown = file.relative_to(conversion.root).as_posix()
        if is_sample(file) and "submission" in file.name.lower() and blank(file, file):
            conversion.moved(shown, "the grader reads this sample; it now holds one constant")
        elif table is not None and file.suffix.lower() == ".csv" and 0 < len(labelled[file]) < table.width:
            table.drop(labelled[file]).write_csv(file)
            conversion.moved(shown, f"the grader reads it; agents get it without {', '.join(labelled[file])}")
        else:
            file.unlink()
            conversion.moved(shown, "the grader reads it, so it may hold the labels")
            conversion.note(
                f"Their agent had {shown}. If it is no secret, copy it back from "
                f"{copies[file].relative_to(conversion.root)}, and list it in workspace.shared."
            )


def _among(table: pl.DataFrame | None, names: list[str]) -> list[str]:
    found = () if table is None else (column(table, name.strip()) for name in names)
    return list(dict.fromkeys(cells.name for cells in found if cells is not None))
