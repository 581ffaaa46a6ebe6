"""CIFAR-10 as its authors publish it, in the Python version, which torchvision downloads, or the binary one."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.task_scripts import inert_pickle
from mlproctor_catalog.errors import TaskError

CLASSES = 10
Split = tuple[NDArray[np.uint8], NDArray[np.int64]]
"""Images by row, column and colour, and their labels."""

_VALUES = 3 * 32 * 32
_BATCHES = {"train": [f"data_batch_{n}" for n in range(1, 6)], "test": ["test_batch"]}


def find_batches(folder: Path) -> Path | None:
    return next(
        (file for file in files.files_in(folder) if file.name in ("test_batch", "test_batch.bin")), None
    )


def read_batches(test_batch: Path) -> dict[str, Split]:
    splits = {}
    for split, names in _BATCHES.items():
        images, labels = zip(*(_batch(test_batch.with_stem(name)) for name in names), strict=True)
        splits[split] = np.concatenate(images), np.concatenate(labels)
    return splits


def _batch(path: Path) -> Split:
    if not path.is_file():
        raise TaskError(f"the download has no {path.name}")
    try:
        if path.suffix:
            records = np.fromfile(path, np.uint8).reshape(-1, 1 + _VALUES)
            values, labels = records[:, 1:], records[:, 0].astype(np.int64)
        else:
            with path.open("rb") as file:
                batch = inert_pickle.load(file)
            values, labels = (
                np.asarray(batch.get(key, batch.get(key.encode()))) for key in ("data", "labels")
            )
        if values.dtype != np.uint8 or values.shape != (len(labels), _VALUES) or not len(labels):
            raise ValueError("it does not hold one image of 32 by 32 pixels for each label")
        if not np.isin(labels, range(CLASSES)).all():
            raise ValueError(f"a label is not a number from 0 to {CLASSES - 1}")
    except (ValueError, TypeError, AttributeError) as error:
        raise TaskError(f"{path.name} is not a batch of CIFAR-10: {error}") from error
    return values.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels.astype(np.int64)
