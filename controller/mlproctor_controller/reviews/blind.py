"""All that a reviewer is shown. Nothing here names a team, a model, a run, a time or another's review."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from mlproctor._admin.reviews import Assignment
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.reviews import enrolment, records
from mlproctor_controller.storage.blobs import Blobs
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Experiment, Run
from mlproctor_controller.storage.tables.reviews import Manuscript, ManuscriptReview
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.manuscripts import blinding, desk
from mlproctor_scoring.manuscripts.lines import Paper
from mlproctor_scoring.manuscripts.records import BlindManuscript
from mlproctor_scoring.manuscripts.reviews import ReviewKind
from mlproctor_scoring.manuscripts.rules import ManuscriptRules


@dataclass(frozen=True)
class _Held:
    sha256: str
    rules: ManuscriptRules
    names: list[str]
    brief: str


def listing(tx: Transaction, caller: Caller) -> list[Assignment]:
    done = set(tx.session.scalars(sa.select(ManuscriptReview.number).where(*_own(caller))))
    query = sa.select(Manuscript.number, Run.task_id).join(Run).order_by(Manuscript.number)
    return [
        Assignment(number=number, reviewed=number in done)
        for number, task in tx.session.execute(query)
        if caller.covers(task)
    ]


def view(controller: Controller, caller: Caller, number: int) -> BlindManuscript:
    with controller.read() as tx:
        held = _held(tx, caller, number)
        mine = sa.select(ManuscriptReview.position).where(ManuscriptReview.number == number, *_own(caller))
        own = [
            records.review_from(entry).review
            for entry in log_entries.documents(tx, tx.session.scalars(mine)).values()
        ]
    read, names = paper(controller.blobs, held.sha256, held.rules), blinding.identifying(held.names)
    return BlindManuscript(
        number=number,
        brief=held.brief,
        rubric=held.rules.rubric,
        format=read.format,
        pages=read.pages,
        words=read.words,
        text=names.sub(blinding.WITHHELD, read.text),
        code=[names.sub("withheld", name) for name in read.code if "/." not in f"/{name}"],
        review=own[0] if own else None,
    )


def archive(controller: Controller, caller: Caller, number: int) -> bytes:
    """The paper and its code, as a zip."""
    with controller.read() as tx:
        held = _held(tx, caller, number)
    with tempfile.TemporaryDirectory() as folder, controller.blobs.local([held.sha256]) as (file,):
        desk.blind_isolated(held.rules, file, held.names, copy := Path(folder, "copy.zip"))
        return copy.read_bytes()


@functools.lru_cache(maxsize=16)
def paper(blobs: Blobs, sha256: str, rules: ManuscriptRules) -> Paper:
    with blobs.local([sha256]) as (file,):
        return desk.read_isolated(rules, file)


def _own(caller: Caller) -> list[sa.ColumnElement[bool]]:
    return [ManuscriptReview.kind == ReviewKind.HUMAN, ManuscriptReview.reviewer == caller.name]


def _held(tx: Transaction, caller: Caller, number: int) -> _Held:
    manuscript, run = enrolment.find(tx, caller, number)
    names = [run.team, run.model or ""]
    if run.experiment_id:
        names.append(tx.session.get_one(Experiment, run.experiment_id).system_id)
    return _Held(manuscript.artifact_sha256, enrolment.rules(tx, run), names, tx.task(run).brief)
