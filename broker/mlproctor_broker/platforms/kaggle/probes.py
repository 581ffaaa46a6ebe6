"""Carries admission's probes of an official task to Kaggle, each at most once, with the task's folder as the record."""

import contextlib
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from mlproctor_broker.platform import NoEffect, Notes, PermanentError, Rejected
from mlproctor_broker.platforms.kaggle import direct
from mlproctor_broker.platforms.kaggle.connection import Connection
from mlproctor_broker.platforms.kaggle.errors import KaggleTrouble
from mlproctor_broker.platforms.kaggle.notebooks import Notebook, Order
from mlproctor_broker.platforms.kaggle.packing import PackedFile, zipped
from mlproctor_broker.platforms.kaggle.submissions import Submissions, require_score_field
from mlproctor_catalog.admission.probes import ledger
from mlproctor_catalog.admission.probes.ledger import Sending, Stage
from mlproctor_catalog.admission.probes.official import QuotaProbe
from mlproctor_catalog.format.folder import TaskFolder
from mlproctor_catalog.format.task import SubmissionKind

_Create = Callable[[], str]


class Prober:
    """The caller holds the folder's ledger. Raises a PlatformError where a later call may get further."""

    def __init__(self, connection: Connection, folder: TaskFolder, seconds: float) -> None:
        self._connection, self._seconds = connection, seconds
        self._root, self._task = folder.root, folder.task
        self._task_sha256 = folder.task.sha256()
        self._score_field = require_score_field(folder.task.source.score_field)
        self._submissions = Submissions(connection, folder.task.source.competition or "")

    def settle(self, probe: QuotaProbe) -> Sending:
        sending = ledger.read(self._root, self._task).get(probe.sha256) or Sending(
            group=probe.group,
            name=probe.name,
            contest=ledger.contest(self._task),
            file_sha256=probe.sha256,
            task_sha256=self._task_sha256,
            stage=Stage.UNSENT,
        )
        made = sending.submission_id or self._find(sending)
        if made is None:
            sending, made = self._send(probe, sending)
        if made is not None:
            sending = self._keep(sending, stage=Stage.SUBMITTED, submission_id=made)
        outcome = direct.await_outcome(
            self._connection,
            self._submissions,
            made,
            tag=sending.tag,
            score_field=self._score_field,
            seconds=self._seconds,
        )
        stage = Stage.REJECTED if outcome.raw_score is None else Stage.SCORED
        return self._keep(
            sending, stage=stage, submission_id=outcome.submission_id, raw_score=outcome.raw_score
        )

    def _find(self, sending: Sending) -> str | None:
        """None only if it is safe to send. After a call with no clear answer, a silent list is not enough."""
        if sending.stage is not Stage.INTENDED or sending.intended_at is None:
            return self._submissions.find(sending.tag)
        found, unlisted = self._submissions.find_or_count_unlisted(sending.tag)
        waited = (datetime.now(UTC) - sending.intended_at).total_seconds()
        left = self._connection.settings.kaggle_doubt_seconds - waited
        if found or (left <= 0 and not unlisted):
            return found
        until = (
            f"for another {left:.0f} s" if left > 0 else "while Kaggle counts more submissions than it lists"
        )
        raise KaggleTrouble(
            f"it is not known whether the probe {sending.name!r} arrived (`mlproctor {sending.tag}`), so it "
            f"is not sent again {until}; if you are sure that it did not arrive, remove it from "
            f"{ledger.LEDGER}"
        )

    def _send(self, probe: QuotaProbe, sending: Sending) -> tuple[Sending, str | None]:
        is_code = self._task.kind is SubmissionKind.CODE
        self._submissions.require_open(code=is_code)
        self._submissions.require_allowance()
        with tempfile.TemporaryDirectory(prefix="mlproctor-probe-") as scratch:
            file = Path(scratch, "submission.zip" if is_code else "submission.csv")
            file.write_bytes(probe.content())
            create = self._stage_code(file, sending) if is_code else self._stage_file(file, sending.tag)
        sending = self._keep(sending, stage=Stage.INTENDED, intended_at=datetime.now(UTC))
        try:
            return sending, direct.unless_in_doubt(create)
        except NoEffect:
            self._keep(sending, stage=Stage.UNSENT)
            raise

    def _stage_file(self, file: Path, tag: str) -> _Create:
        if file.stat().st_size > self._connection.settings.kaggle_zip_above_bytes:
            file = zipped(file, file.with_suffix(".zip"))
        token = self._connection.with_backoff(partial(self._submissions.upload, file, file.name))
        return partial(self._submissions.create, tag, token)

    def _stage_code(self, file: Path, sending: Sending) -> _Create:
        order = Order(
            tag=sending.tag,
            competition=self._submissions.competition,
            data_names=sorted({each.path.partition("/")[0] for each in self._task.data}),
            seed=0,
            gpu=False,
            packed_file=lambda: contextlib.nullcontext(PackedFile.of(file, file.name)),
        )
        notes = Notes(sending.notes, lambda known: ledger.write(self._root, _changed(sending, notes=known)))
        notebook = Notebook(self._connection, order, notes)
        try:
            version = direct.await_notebook(self._connection, notebook, self._seconds)
        except Rejected as rejection:
            raise PermanentError(f"the probe's own code failed on Kaggle: {rejection}") from None
        return partial(self._submissions.create_from_notebook, sending.tag, notebook.slug, version)

    def _keep(self, sending: Sending, **changes: Any) -> Sending:
        latest = ledger.read(self._root, self._task).get(sending.file_sha256, sending)
        ledger.write(self._root, kept := _changed(latest, **changes))
        return kept


def _changed(sending: Sending, **changes: Any) -> Sending:
    return Sending.model_validate(dict(sending) | changes)
