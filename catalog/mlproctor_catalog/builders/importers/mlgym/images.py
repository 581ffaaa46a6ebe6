"""MLGym's image classification, whose starter and grader both download the whole data set. Here it is split."""

import polars as pl
import yaml

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft
from mlproctor_catalog.builders.importers.downloads.hub_data import class_numbers, find_dataset, read_split
from mlproctor_catalog.builders.importers.downloads.row_order import by_content
from mlproctor_catalog.builders.importers.mlgym.reading import (
    TABLE,
    Original,
    deep_learning_packages,
    first_arguments,
    repoint,
)
from mlproctor_catalog.builders.importers.packages import requirements, stop_if_lacking
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION

# PyTorch's losses skip this label, so a starter that validates on the test split still runs.
_NO_LABEL = -100


def fits(original: Original) -> bool:
    remote = [each.data_path for each in original.datasets if not each.is_local]
    return (
        original.task.task_entrypoint == TABLE
        and len(remote) == len(original.datasets) == 1
        and first_arguments(original.grader, "load_dataset") == remote
        and {"test", "label"} <= original.grader.texts
        and original.grader.files == [original.script]
        and not original.grader.runs_text
    )


def convert(conversion: Conversion, original: Original, draft: Draft) -> None:
    repository = original.datasets[0].data_path
    folder = find_dataset(conversion, repository, "train", "test")
    draft.job_packages = deep_learning_packages(conversion, original)
    original.grader.foreign.discard("datasets")
    draft.grader_packages = requirements(conversion, original.grader)
    stop_if_lacking(conversion, draft.job_packages, draft.grader_packages)
    assert folder

    train, test = (_images(read_split(folder, split, "label"), split) for split in ("train", "test"))
    if train.columns != test.columns:
        raise TaskError(
            f"in {folder}, the train split has {train.columns[0]} and the test split {test.columns[0]}"
        )
    test = test[by_content(test.to_series().struct.field("bytes"))]
    (place := conversion.data / "images").mkdir(parents=True)
    train.write_parquet(place / "train.parquet")
    test.with_columns(label=pl.lit(_NO_LABEL, pl.Int64)).write_parquet(place / "test.parquet")
    # This is how `datasets` learns to decode the column.
    features = [{"name": train.columns[0], "dtype": "image"}, {"name": "label", "dtype": "int64"}]
    card = yaml.safe_dump({"dataset_info": {"features": features}})
    (place / "README.md").write_text(f"---\n{card}---\n", encoding="utf-8")

    name = original.script.name
    conversion.moved(original.script.relative_to(conversion.root).as_posix(), "it is the grader")
    files.move(original.script, conversion.original / name)
    files.copy(TASK_SCRIPTS / "held_labels.py", conversion.original / "datasets.py", TASK_SCRIPTS)
    test.select("label").write_csv(answers := conversion.original / "answers.csv")
    conversion.moved("data/images/test.parquet", f"it held the test labels, which now read {_NO_LABEL}")
    # Theirs has ten rows.
    (conversion.starter / SAMPLE_SUBMISSION).unlink(missing_ok=True)
    test.select(label=pl.col("label") * 0).write_csv(sample := conversion.data / SAMPLE_SUBMISSION)

    repoint(conversion, draft, {repository: "data/images"})
    draft.adapter |= {"argv": [name, "--submission_file", "{submission}"], "place": draft.artifact}
    draft.labels, draft.perfect, draft.examples = [answers], answers, [sample]
    draft.links = {"data": "/data"}
    draft.stale += [name, "evaluation script"]
    draft.names += repository.split("/")[-1:]
    draft.rules.append(
        f'`datasets.load_dataset("data/images")` gives `train` and `test`. Every test label is {_NO_LABEL}, so a loss '
        "or an accuracy on `test` means nothing. Hold out some of `train` to validate on."
    )
    conversion.note(
        "The test rows are in a new order. Their starter chose an epoch by the test labels; here it keeps the last."
    )


def _images(rows: pl.DataFrame, split: str) -> pl.DataFrame:
    """The pictures and their labels. Another column, or a picture's file name, could tell the label."""
    names = [
        name
        for name, kind in rows.schema.items()
        if kind == pl.Struct and "bytes" in rows[name].struct.fields
    ]
    if len(names) != 1 or (content := rows[names[0]].struct.field("bytes")).null_count():
        raise TaskError(f"the split {split} must have one column of images, with each image's bytes in it")
    image = pl.struct(bytes=content, path=pl.lit(None, pl.String))
    return rows.select(image.alias(names[0]), class_numbers(rows, "label", split))
