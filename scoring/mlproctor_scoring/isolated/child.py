"""What the process that `isolated` starts does: it gives its verdicts on some files, or why there are none."""

import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mlproctor_scoring.errors import ScoringError


def libraries(request: dict[str, Any]) -> list[str]:
    if "spec" not in request:
        return ["mlproctor_scoring.archive"]
    # Polars loads numpy.ma when it is first given an array, which takes longer than a small table does.
    return ["mlproctor_scoring.submission", "bs4", "numpy.ma"]


def answer(request: dict[str, Any]) -> list[dict[str, Any]] | str:
    signal.setitimer(signal.ITIMER_REAL, request["seconds"])
    replies = []
    try:
        act = _for_tables(request) if "spec" in request else _for_archives(request)
        for file in request["files"]:
            signal.setitimer(signal.ITIMER_REAL, request["seconds"])
            replies.append(act(Path(file)).model_dump())
            if replies[-1]["valid"]:
                break
    except (ScoringError, OSError) as error:
        return str(error)
    return replies


def _for_tables(request: dict[str, Any]) -> Callable[[Path], Any]:
    from mlproctor_scoring import submission
    from mlproctor_scoring.spec import SubmissionSpec

    spec, table = SubmissionSpec.model_validate(request["spec"]), Path(request["table"])
    if request["action"] == "score":
        return partial(submission.score, spec, table)
    if request["action"] == "repair":
        return partial(submission.repair, spec, table, destination=Path(request["destination"]))
    return submission.checker(spec, table)


def _for_archives(request: dict[str, Any]) -> Callable[[Path], Any]:
    from mlproctor_scoring import archive

    if request["action"] == "repair":
        return partial(archive.repair, destination=Path(request["destination"]), required=request["required"])
    return partial(archive.check, required=request["required"])
