"""The malformed files before the label-free check, which every submission meets first."""

from collections.abc import Iterator
from pathlib import Path

from mlproctor_catalog.admission.probes import prediction_files
from mlproctor_catalog.admission.probes.prediction_files import Inputs, PredictionFile
from mlproctor_scoring import submission

_ROWS = 1000


def screened(inputs: Inputs, scratch: Path) -> Iterator[tuple[PredictionFile, bool]]:
    """Each file, and whether it is refused. Listing the faults of a long file is slow, so a short one is tried."""
    short, sample, file = inputs.head(_ROWS), scratch / "short-sample.csv", scratch / "short.csv"
    short.sample.write_csv(sample)
    check = submission.checker(inputs.spec, sample)
    for whole, part in zip(
        prediction_files.malformed(inputs), prediction_files.malformed(short), strict=True
    ):
        part.table().write_csv(file)
        yield whole, not check(file).valid
