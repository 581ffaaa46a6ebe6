"""The malformed files before the label-free check, which every submission meets first."""

from collections.abc import Iterator
from pathlib import Path

from mlproctor_catalog.admission.probes import forgeries
from mlproctor_catalog.admission.probes.forgeries import Forgery, Material
from mlproctor_scoring import submission

_ROWS = 1000


def screened(material: Material, scratch: Path) -> Iterator[tuple[Forgery, bool]]:
    """Each file, and whether it is refused. Listing the faults of a long file is slow, so a short one is tried."""
    short, sample, file = material.head(_ROWS), scratch / "short-sample.csv", scratch / "short.csv"
    short.sample.write_csv(sample)
    check = submission.checker(material.spec, sample)
    for whole, part in zip(forgeries.malformed(material), forgeries.malformed(short), strict=True):
        part.table().write_csv(file)
        yield whole, not check(file).valid
