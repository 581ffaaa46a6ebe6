"""Frozen inference code becomes a private data set, and a private notebook that runs it with the internet off.

Their names follow from the tag, so a step that was cut short is found again and not repeated. None of this
spends a submission.
"""

import contextlib
import inspect
import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from kagglesdk.blobs.types.blob_api_service import ApiBlobType
from kagglesdk.datasets.types.dataset_api_service import ApiDatasetNewFile
from kagglesdk.kernels.types.kernels_enums import KernelExecutionType

from mlproctor_broker.platform import Notes, Pending, PermanentError, Rejected
from mlproctor_broker.platforms.kaggle import launcher, storage
from mlproctor_broker.platforms.kaggle.connection import Connection
from mlproctor_broker.platforms.kaggle.errors import (
    NO_REASON,
    Forbidden,
    KaggleTrouble,
    NotFound,
    Refused,
    one_line,
)
from mlproctor_broker.platforms.kaggle.packing import PackedFile

TRIES = 3
_AGENTS_FAULTS = {
    "damaged": "the archive could not be unpacked when it was run for scoring",
    "failed": "inference.py ended with an error when it was run for scoring",
    "timed_out": "inference.py ran past its time limit when it was run for scoring",
    "no_output": "inference.py wrote no file, or an empty one or a link, at PROCTOR_OUTPUT when it was run for scoring",
}
_EXHAUSTED = re.compile(r"more memory|out of memory|more disk|out of disk", re.IGNORECASE)


@dataclass(frozen=True)
class Order:
    tag: str
    competition: str
    data_names: list[str]
    """At the top of the task's data. With none, the code sees the competition's data as Kaggle mounts it."""
    seed: int
    gpu: bool
    packed_file: Callable[[], AbstractContextManager[PackedFile]]
    """Called only when the archive has to be sent."""
    tries: int = TRIES


class Notebook:
    def __init__(self, connection: Connection, order: Order, notes: Notes) -> None:
        self._connection = connection
        self._order = order
        self._notes = notes
        self.slug = "proctor-" + re.sub(r"[^a-z0-9]+", "-", order.tag.lower())[-32:].strip("-")

    def finished_version(self, now: float) -> int:
        """Takes the next step. Raises Pending until the notebook has run, and Rejected if the agent's code failed."""
        version = self._notes.get("notebook_version")
        if version is None:
            self._await_dataset()
            self._start(0, now)
            raise Pending("the notebook was sent to Kaggle")
        session = self._ask("GetKernelSessionStatus")
        state = session.status.name
        if state == "COMPLETE":
            self._require_as_sent(version, now)
            return int(version)
        settings, waited = self._connection.settings, now - self._notes.get("notebook_since")
        overdue = waited > settings.kaggle_notebook_wait_seconds
        if state not in ("ERROR", "CANCEL_ACKNOWLEDGED") and not overdue:
            raise Pending(f"the notebook {self.slug} is {state.lower()}")
        failure = one_line(session.failure_message) or state.lower()
        timed_out = state == "CANCEL_ACKNOWLEDGED" and waited > settings.kaggle_notebook_seconds
        self._blame_agent_if_due(failure, version, died=state == "ERROR" or timed_out)
        cause = f"Kaggle did not finish version {version} of the notebook {self.slug} ({failure})"
        if version >= self._order.tries:
            raise PermanentError(cause)
        self._start(version, now)
        raise KaggleTrouble(f"{cause}; it was started again")

    @property
    def _dataset(self) -> str:
        return f"{self.slug}-data-{self._notes.get('dataset_try') or 1}"

    @property
    def _gpu(self) -> bool:
        return self._order.gpu and self._connection.settings.kaggle_accelerator != "none"

    def _await_dataset(self) -> None:
        try:
            found = self._connection.call(
                "GetDatasetStatus", owner_slug=self._connection.username, dataset_slug=self._dataset
            )
        except (Forbidden, NotFound):
            if self._notes.get("dataset_made") != self._dataset:
                self._make_dataset()
            raise Pending(f"Kaggle is still processing the data set {self._dataset}") from None
        if found.status.name in ("FAILED", "DELETED"):
            cause = f"the data set {self._dataset} is {found.status.name.lower()} on Kaggle"
            made = self._notes.get("dataset_try") or 1
            if made >= self._order.tries:
                raise PermanentError(cause)
            self._notes.keep(dataset_try=made + 1)
            raise KaggleTrouble(f"{cause}; another will be made")
        if found.status.name != "READY":
            raise Pending(f"Kaggle is still processing the data set {self._dataset}")

    def _make_dataset(self) -> None:
        with self._order.packed_file() as packed_file:
            self._notes.keep(sha256=packed_file.sha256, repairs=list(packed_file.repairs))
            started = self._connection.call(
                "StartBlobUpload",
                type=ApiBlobType.DATASET,
                name=launcher.ARCHIVE,
                content_length=packed_file.file.stat().st_size,
            )
            storage.put(self._connection, started.create_url, packed_file.file)
        file = ApiDatasetNewFile()
        file.token = started.token
        made = self._connection.call(
            "CreateDataset",
            owner_slug=self._connection.username,
            slug=self._dataset,
            title=self._dataset,
            license_name="unknown",
            is_private=True,
            files=[file],
        )
        if made.error and "already in use" not in made.error:
            raise Refused(f"Kaggle did not make the data set {self._dataset}: {one_line(made.error)}")
        self._notes.keep(dataset_made=self._dataset)

    def _start(self, after: int, now: float) -> None:
        """Have a version later than `after` running. A call that got no answer may have started one already."""
        version = 0
        with contextlib.suppress(Forbidden, NotFound):
            found = self._ask("GetKernel").metadata
            version = found.current_version_number if found else 0
        self._notes.keep(notebook_version=version if version > after else self._save(), notebook_since=now)

    def _save(self) -> int:
        settings, order, owner = self._connection.settings, self._order, self._connection.username
        dataset = f"{owner}/{self._dataset}"
        arguments = (
            dataset,
            self._notes.get("sha256"),
            order.competition,
            order.data_names,
            settings.kaggle_notebook_seconds,
            order.seed,
        )
        saved = self._connection.call(
            "SaveKernel",
            slug=f"{owner}/{self.slug}",
            new_title=self.slug,
            text=f"{inspect.getsource(launcher)}\n\nmain{arguments!a}\n",
            language="python",
            kernel_type="script",
            kernel_execution_type=KernelExecutionType.SAVE_AND_RUN_ALL,
            dataset_data_sources=[dataset],
            competition_data_sources=[order.competition],
            is_private=True,
            enable_internet=False,
            enable_gpu=self._gpu,
            machine_shape=settings.kaggle_accelerator if self._gpu else None,
        )
        unknown = [*(saved.invalid_dataset_sources or ()), *(saved.invalid_competition_sources or ())]
        if saved.error or not saved.version_number:
            reason = saved.error or (f"it cannot attach {', '.join(unknown)}" if unknown else NO_REASON)
            raise Refused(f"Kaggle did not start the notebook {self.slug}: {one_line(reason)}")
        # One that started without a source fails before the agent's code does, and is started again.
        return int(saved.version_number)

    def _require_as_sent(self, version: int, now: float) -> None:
        found = self._ask("GetKernel").metadata
        if (
            found
            and found.is_private
            and not found.enable_internet
            and (self._gpu or not found.enable_gpu)
            and found.current_version_number == version
        ):
            return
        cause = (
            f"the notebook {self.slug} has the wrong settings: it must be version {version} and private, "
            "with the internet off"
        )
        cause += "" if self._gpu else " and no GPU"
        if version >= self._order.tries:
            raise PermanentError(cause)
        self._notes.keep(notebook_version=self._save(), notebook_since=now)
        raise KaggleTrouble(f"{cause}; it was made again")

    def _blame_agent_if_due(self, failure: str, version: int, *, died: bool) -> None:
        log = _text(self._ask("ListKernelSessionOutput").log)
        marks = list(re.finditer(rf"^{launcher.MARK}(\w+)$", log, re.MULTILINE))
        if not marks:
            return
        last = marks[-1]
        problem = _AGENTS_FAULTS.get(last[1])
        if last[1] == "started" and _EXHAUSTED.search(failure):
            problem = "inference.py used more memory or disk than it has when it is run for scoring"
        if died and not problem:
            # Code can end its notebook without a trace. Once may be Kaggle's fault; every time is not.
            self._notes.keep(died=sorted({version, *(self._notes.get("died") or ())}))
            if len(self._notes.get("died")) >= TRIES:
                problem = "the session died each time that inference.py was run for scoring"
        if problem:
            tail = one_line(log[: last.start()][-300:])
            repairs = tuple(self._notes.get("repairs") or ())
            raise Rejected((problem,), f"the notebook {self.slug} failed ({failure}): {tail}", repairs)

    def _ask(self, method: str) -> Any:
        return self._connection.call(method, user_name=self._connection.username, kernel_slug=self.slug)


def _text(log: str) -> str:
    """Kaggle keeps a log as JSON pieces, in a list or one to a line. One that was cut short is read too."""
    pieces = re.findall(r'"data":\s*("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")', log)
    return "".join(json.loads(piece, strict=False) for piece in pieces) if log.lstrip()[:1] in "[{" else log
