"""Import one task, or every task of a checkout. A task's folder appears whole, or not at all."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from mlproctor_catalog.builders.importers.airs import convert as airs
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft, Options, Sandboxes, Stopped
from mlproctor_catalog.builders.importers.hiding.labels import withhold_copies
from mlproctor_catalog.builders.importers.mlagentbench import convert as mlagentbench
from mlproctor_catalog.builders.importers.mlebench import convert as mlebench
from mlproctor_catalog.builders.importers.mlgym import convert as mlgym
from mlproctor_catalog.builders.importers.outcome import ImportResult, Need, Status
from mlproctor_catalog.builders.importers.proving import prove
from mlproctor_catalog.builders.importers.writing import write_task
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.destination import require_task_id, require_vacant
from mlproctor_catalog.format.benchmark import BenchmarkName
from mlproctor_catalog.format.config import read_settings

_READERS: dict[BenchmarkName, tuple[Callable[[Path], list[Path]], Callable[[Conversion], Draft], str]] = {
    BenchmarkName.MLAGENTBENCH: (mlagentbench.find, mlagentbench.convert, "a folder with env/ and scripts/"),
    BenchmarkName.MLGYM: (mlgym.find, mlgym.convert, "a YAML file in configs/tasks/"),
    BenchmarkName.AIRS: (airs.find, airs.convert, "a folder with metadata.yaml"),
    BenchmarkName.MLEBENCH: (mlebench.find, mlebench.convert, "a folder with config.yaml"),
}
_DEFAULT_FOLDER = Path("imported")


def import_tasks(
    benchmark: BenchmarkName, path: Path, out: Path | None, options: Options, sandboxes: Sandboxes
) -> Iterator[ImportResult]:
    """`out` is the folder of the one task that `path` is, or gets a folder for each task that `path` holds."""
    find, convert, form = _READERS[benchmark]
    for given in (path, options.raw, options.example, options.board):
        if given and not given.exists():
            raise TaskError(f"{given} does not exist")
    if options.example and not options.example.is_file():
        raise TaskError(f"{options.example} is not a file; --example takes one submission")
    path = path.resolve()
    if not (sources := find(path)):
        raise TaskError(f"{path} holds no task of {benchmark}; give {form}, or a whole checkout")
    # A checkout is laid out the same way however many tasks it has.
    alone = len(sources) == 1 and (sources[0] == path or not sources[0].is_relative_to(path))
    if len(sources) > 1:
        for name in ("id", "metric", "direction", "example"):
            if getattr(options, name):
                raise TaskError(f"--{name} is for one task, and {path} holds {len(sources)}")
    if options.id:
        require_task_id(options.id)
    _require_outside(out or _DEFAULT_FOLDER, path, sources[0], options.raw)
    if alone and out:
        require_vacant(out)
    for source in sources:
        name = source.stem if source.is_file() else source.name
        task_id = options.id or f"{benchmark}-{re.sub(r'[^A-Za-z0-9._-]+', '-', name)}"[:128]
        destination = out if alone and out else (out or _DEFAULT_FOLDER) / task_id
        outcome = ImportResult(benchmark, name, task_id)
        conversion = Conversion(source, len(sources) == 1, options, sandboxes, outcome, Path())
        _import(conversion, convert, destination.resolve())
        yield outcome


def _require_outside(out: Path, path: Path, source: Path, raw: Path | None) -> None:
    tops = ("configs/tasks", "MLAgentBench/benchmarks", "airsbench/tasks", "mlebench/competitions")
    checkouts = [each for each in source.parents if any(source.is_relative_to(each / top) for top in tops)]
    for folder in (*checkouts, path):
        if out.resolve().is_relative_to(folder):
            raise TaskError(
                f"{out} is inside {folder}, which importing never changes; choose another with --out"
            )
    if raw and out.resolve().is_relative_to(raw.resolve()):
        raise TaskError(f"{out} is inside the raw data, {raw}; choose another with --out")


def _import(conversion: Conversion, convert: Callable[[Conversion], Draft], destination: Path) -> None:
    outcome = conversion.outcome
    # Beside the destination, so that the last step is a rename; and no folder is made for a task that fails.
    beside = next(each for each in destination.parents if each.exists())
    try:
        conversion.scratch = Path(tempfile.mkdtemp(prefix=".proctor-import-", dir=beside))
    except OSError as error:
        raise TaskError(f"{destination} cannot be written: {error.strerror}") from error
    try:
        require_vacant(destination)
        conversion.root.mkdir()
        _complete(conversion, convert(conversion))
        destination.parent.mkdir(parents=True, exist_ok=True)
        conversion.root.replace(destination)
        outcome.status, outcome.path = Status.IMPORTED, str(destination)
    except Stopped:
        pass
    except (TaskError, OSError) as error:
        conversion.lack(Need.FILE, str(error), "fix that, and import it again")
    finally:
        _remove(conversion.scratch)
    if outcome.status is not Status.IMPORTED:
        outcome.moved.clear()
        outcome.example_score = None
        if any(lack.need is Need.SOUND_GRADING for lack in outcome.missing):
            outcome.status = Status.REFUSED
            if any(lack.need is not Need.SOUND_GRADING for lack in outcome.missing):
                conversion.note(
                    "No download or option lifts this refusal. The other missing items matter only if you "
                    "make a task of your own from it."
                )


def _complete(conversion: Conversion, draft: Draft) -> None:
    withhold_copies(conversion, draft)
    draft.examples = [file for file in draft.examples if file.is_file()]
    prove(conversion, draft)
    write_task(conversion, draft)
    problems: list[str] = []
    read_settings(conversion.root, problems)
    if problems:
        raise TaskError(problems)
    used = {draft.job_runtime, *draft.grading.runtimes}
    conversion.outcome.runtimes = {name: each for name, each in conversion.built.items() if name in used}


def _remove(folder: Path) -> None:
    """A preparation may have taken away its own right to write."""
    for top, names, _ in os.walk(folder):
        for each in (Path(top, name) for name in names):
            if not each.is_symlink():
                with suppress(OSError):
                    each.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
