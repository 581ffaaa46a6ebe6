"""Run their preparation on a copy, and find the raw data that the user has downloaded for it."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from mlproctor_catalog.builders.importers.conversion import Conversion
from mlproctor_catalog.builders.importers.files import copy, settle_links
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.packages import next_try, runtime_with, stop_for_failure
from mlproctor_catalog.builders.importers.sources import Sources
from mlproctor_catalog.files.archives import Allowance, extract
from mlproctor_catalog.files.progress import silent

TASK_SCRIPTS = Path(__file__).with_name("task_scripts")
_SECONDS = 24 * 3600


def needs_network(conversion: Conversion, sources: Sources) -> bool:
    """Whether a preparation downloads. If it does and may not, that is noted as a lack."""
    if sources.downloads and not conversion.options.allow_download:
        conversion.lack(
            Need.DOWNLOAD,
            "its preparation downloads data",
            "read it, then pass --allow-download to run it outside the sandbox",
        )
    return sources.downloads


def prepare(
    conversion: Conversion,
    fill: Callable[[Path], None],
    commands: Sequence[Sequence[str]],
    packages: Sequence[str],
    *,
    online: bool = False,
    drop: str | None = None,
) -> Path:
    """Returns the folder in which the commands succeeded. Each try has a new one, which `fill` lays out.

    A command is the arguments of `task_scripts/prepare.py`. `drop` is a folder that only the commands need.
    """
    work, wanted, dated = conversion.scratch / "preparation", list(packages), False
    again = ""
    while True:
        runtime = runtime_with(conversion, wanted, dated=dated)
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        fill(work)
        shutil.copyfile(TASK_SCRIPTS / "prepare.py", work / "proctor_prepare.py")
        conversion.sandboxes.tell(f"{conversion.outcome.task}: running its preparation{again}")
        tries = (
            conversion.sandboxes.run(
                ["python3", "-B", "proctor_prepare.py", *command],
                work,
                runtime,
                seconds=_SECONDS,
                online=online,
            )
            for command in commands
        )
        failed = next((ran for ran in tries if not ran.succeeded), None)
        if failed is None:
            break
        if (following := next_try(conversion, wanted, dated, failed.output)) is None:
            remedy = "check that the raw data are whole; --with and --runtime choose other packages"
            raise stop_for_failure(
                conversion, Need.PREPARATION, "its preparation failed", failed.output, remedy
            )
        wanted, dated = following
        again = " again, with other packages"
    if drop and (work / drop).resolve() == work / drop:
        shutil.rmtree(work / drop, ignore_errors=True)
    settle_links(work)
    where = "outside the sandbox, with the network" if online else "on a copy, with no network"
    conversion.note(f"Its preparation ran {where}" + (f", in the runtime {runtime}." if runtime else "."))
    return work


def find_raw(conversion: Conversion, *names: str, bare: bool = True) -> Path | None:
    """The first of `names` under --raw. For a single task, --raw may be the `bare` archive or folder itself."""
    raw = conversion.options.raw
    if raw is None:
        return None
    for name in names:
        if (raw / name).is_file() or ((raw / name).is_dir() and any((raw / name).iterdir())):
            return raw / name
    return raw if conversion.alone and bare and (raw.is_file() or any(raw.iterdir())) else None


def unpack(raw: Path, destination: Path) -> None:
    """Copy a folder, or unpack an archive, since their scripts write beside the raw data."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if raw.is_dir():
        copy(raw, destination, raw)
    else:
        free = shutil.disk_usage(destination.parent).free
        extract(raw, str(raw), destination, Allowance(destination.parent, free, silent))


def unpacked(conversion: Conversion, raw: Path) -> Path:
    """A download as a folder that is only to be read."""
    if raw.is_dir():
        return raw
    unpack(raw, folder := conversion.scratch / "unpacked")
    return folder
