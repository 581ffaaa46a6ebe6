"""Measure each piece of work beside its baseline, and print the ratios.

python -m benchmarks [NAME...] [--json]

A benchmark is a module here with a function `measure() -> list[Row]`. The exit status is 1 if one of them broke.
A missed target is only reported, since a busy machine misses any.
"""

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import os
import platform
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.rows import CannotRun, Row, rows_of

DEFAULT = (
    "jobs",
    "episode",
    "grading",
    "status",
    "live_runs",
    "job_starts",
    "transfers",
    "footprint",
    "scaling",
    "pages",
    "proxy",
)
ON_REQUEST = (
    "operations",
    "job_costs",
    "claims",
    "cluster_status",
    "blobs",
    "checkpoint",
    "proofs",
    "stopping",
    "sandboxes",
    "admission",
    "fresh_tasks",
)


def in_a_new_process(name: str) -> list[Row]:
    """So that no benchmark inherits another's memory, threads or environment."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(rows_of, name).result()


def hardware() -> str:
    processor = platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if line.startswith("model name")).partition(": ")[2]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{os.cpu_count()} cores ({processor}), {memory:.0f} GiB, {platform.system()} {platform.release()}, "
        f"Python {platform.python_version()}; load {os.getloadavg()[0]:.1f} at the start"
    )


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(rows: list[Row]) -> Table:
    printed = Table("Work", "Ours", "Baseline", "Ratio", "Target", "Met", box=box.MARKDOWN)
    for row in rows:
        cells = (
            row.work,
            f"{figure(row.ours)} {row.unit}",
            "" if row.baseline is None else f"{row.baseline_name}: {figure(row.baseline)} {row.unit}",
            "" if row.ratio is None else f"{row.ratio:.2f}x",
            row.target,
            {True: "yes", False: "NO", None: ""}[row.met],
        )
        printed.add_row(*map(Text, cells))
    return printed


def as_json(row: Row) -> dict[str, object]:
    return dataclasses.asdict(row) | {"ratio": row.ratio, "target": row.target, "met": row.met}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument(
        "names", nargs="*", help=f"default: {' '.join(DEFAULT)}; on request: {' '.join(ON_REQUEST)}"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in DEFAULT + ON_REQUEST]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(DEFAULT + ON_REQUEST)}")

    machine, rows, not_run, status = hardware(), [], {}, 0
    for name in options.names or DEFAULT:
        started = time.monotonic()
        try:
            rows += in_a_new_process(name)
        except KeyboardInterrupt:
            not_run[name], status = "it was interrupted, and the rest were left out", 1
            break
        except CannotRun as reason:
            not_run[name] = str(reason)
        except Exception as error:
            traceback.print_exc()
            not_run[name], status = f"it broke with {error!r}", 1
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)

    if options.json:
        print(json.dumps({"hardware": machine, "rows": [*map(as_json, rows)], "not_run": not_run}, indent=2))
        return status
    Console(width=None if sys.stdout.isatty() else 240).print(table(rows))
    for name, reason in not_run.items():
        print(f"{name} did not run: {reason}")
    print(machine)
    return status


if __name__ == "__main__":
    sys.exit(main())
