"""Recording what a run's agent asked and saw, as numbered lines of JSON. Format: docs/reference/records.md.

A recording's lock is taken after a run's, and nothing is locked after it.

An entry has a few fields that the page leaves out. `via` is `http`, `ssh` or `mcp`, which a client may claim
unchecked in `X-Proctor-Via`. `times` and `last_at` say how often a poll or a refusal was repeated, and when
last. `continued` marks the last answer to a `finish` that waited, and `outside` a gap that holds none of a
hosted agent's own operations. A file appears as its SHA-256 and size.
"""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from mlproctor import operations as ops
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.lost_time import record as lost_time
from mlproctor_controller.runs import hosted
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.trajectory import SealedExchanges
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Role, Run
from mlproctor_controller.storage.tables.exchanges import Exchange, Recording
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.trajectories import redaction
from mlproctor_controller.trajectories.redaction import Excerpt
from mlproctor_scoring.canonical import canonical_sha256

_WORK = {op for op, kind in ops.OPERATIONS.items() if kind.is_work}
_ACTS = _WORK | {ops.Report.op}
_FOLDABLE = 16
_SPARE_FINISHES = 16  # so that no flood from outside hides who ended a hosted run
_GAP, _OUTSIDE_GAP = "gap", "outside gap"

_NAMED = among(Recording.run_id, "ids")
_KNOWN = sa.select(sa.func.count(Recording.run_id)).where(_NAMED)
_HELD = sa.select(Recording).where(_NAMED).order_by(Recording.run_id).with_for_update()
_MAKE = {
    "sqlite": sqlite.insert(Recording).on_conflict_do_nothing(),
    "postgresql": postgresql.insert(Recording).on_conflict_do_nothing(),
}
# The places alone would use no index. What can be folded is among a run's last entries.
_FOLDED = (
    sa.select(Exchange.run_id, Exchange.number, Exchange.line)
    .join(Recording)
    .where(_NAMED, Exchange.number > Recording.entries - _FOLDABLE)
    .where(among(Exchange.run_id + " " + sa.cast(Exchange.number, sa.String()), "places"))
)
# Each takes a JSON list of [run, number, line]. A statement for each line would cost a switch of threads apiece.
_REWRITE = {
    "sqlite": sa.text(
        "UPDATE exchanges SET line = CAST(json_extract(value, '$[2]') AS BLOB) FROM json_each(:lines) "
        "WHERE run_id = json_extract(value, '$[0]') AND number = json_extract(value, '$[1]')"
    ),
    "postgresql": sa.text(
        "UPDATE exchanges SET line = convert_to(value ->> 2, 'UTF8') FROM jsonb_array_elements(CAST(:lines AS jsonb)) "
        "WHERE run_id = value ->> 0 AND number = CAST(value ->> 1 AS bigint)"
    ),
}


@dataclass(frozen=True)
class Call:
    """An operation that has been answered."""

    run_id: str
    caller: Caller
    via: str
    op: str | None
    said: Excerpt
    """Its `request`, and its `observation` or `refusal`."""
    seconds: float
    folds: bool = False
    """It changed nothing, so a repeat with the same answer need only be counted."""
    continued: bool = False
    """The later answer to a call that is recorded already."""
    run: Run | None = None
    """As the operation saw it, if recording may come much later."""
    answered: float = field(default_factory=time.monotonic)


def record(tx: Transaction, calls: Sequence[Call]) -> None:
    """For any number of runs. A call is passed over if its token could not see the run that it named."""
    now, clock = tx.now, time.monotonic()
    found = {call.run_id: call.run for call in calls if call.run}
    if unseen := {call.run_id for call in calls if not call.run}:
        found |= run_lookup.by_id(tx, unseen)
    calls = [call for call in calls if call.run_id in found and call.caller.sees(found[call.run_id])]
    recordings = hold(tx, {call.run_id for call in calls})
    fingerprints = [_fingerprint(call) if call.folds else None for call in calls]
    polls = _foldable_lines(tx, recordings, zip((call.run_id for call in calls), fingerprints, strict=True))
    repeats: dict[tuple[str, int], list[datetime]] = {}
    for call, fingerprint in zip(calls, fingerprints, strict=True):
        run, recording = found[call.run_id], recordings[call.run_id]
        if recording.sealed_entries is not None and not is_agent(recording.acting_role, call.caller.role):
            continue
        at = now - timedelta(seconds=max(0.0, clock - call.answered))
        refused = call.said.fields.get("refusal", {}).get("code")
        if refused == Code.STORAGE_FULL and call.op in _WORK and recording.sealed_entries is None:
            lost_time.storage_refused(tx, run, at)
        outside = hosted.is_outsider(call.caller, run)
        full = _is_full(recording, outside=outside, ends_run=call.op == ops.Finish.op and not refused)
        key = (_OUTSIDE_GAP if outside else _GAP) if full else fingerprint
        if (place := (run.id, (recording.foldable or {}).get(key or "", 0))) in polls:
            repeats.setdefault(place, []).append(at)
            continue
        if full:
            entry: dict[str, Any] = {"kind": _GAP, "at": log_entries.timestamp(at), "times": 1}
            entry |= {"outside": True} if outside else {}
        else:
            entry = _operation(recording, call) | stamp(call.run or run, at, tx.task(run).budget.gpu_seconds)
        earlier_polls = list((recording.foldable or {}).items())[1 - _FOLDABLE :]
        row = append(tx, recording, entry)
        if outside:
            recording.outside_entries += 1
        else:
            recording.operation_bytes += len(row.line)
        if key:
            recording.foldable = dict(earlier_polls) | {key: row.number}
            polls[run.id, row.number] = row.line
        if call.op in _ACTS and "refusal" not in call.said.fields:
            note_actor(recording, run, call.caller)
    if repeats:
        tx.session.flush()  # a poll may repeat one of this same batch
        counted = [(*place, _repeated(polls[place], moments).decode()) for place, moments in repeats.items()]
        connection = tx.session.connection()
        connection.execute(_REWRITE[connection.dialect.name], {"lines": json.dumps(counted)})


def hold(tx: Transaction, run_ids: set[str]) -> dict[str, Recording]:
    """Lock these runs' recordings, making those that are missing."""
    named = {"ids": list(run_ids)}
    if len(run_ids) == 1 and (only := tx.session.scalar(_HELD, named)):
        return {only.run_id: only}
    # All that are missing are made before any is locked, and both in order, so that two gateways cannot deadlock.
    if tx.session.scalars(_KNOWN, named).one() < len(run_ids):
        connection = tx.session.connection()
        connection.execute(_MAKE[connection.dialect.name], [{"run_id": run_id} for run_id in sorted(run_ids)])
    return {each.run_id: each for each in tx.session.scalars(_HELD, named).all()}


def rendered(entry: dict[str, Any]) -> bytes:
    """Printable ASCII, so that an agent's text can neither drive a terminal nor pass for the end of a line."""
    return json.dumps(entry, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def append(
    tx: Transaction, recording: Recording, entry: dict[str, Any], request_id: str | None = None
) -> Exchange:
    recording.entries += 1
    recording.foldable = None
    line = rendered(entry | {"number": recording.entries})
    row = Exchange(run_id=recording.run_id, number=recording.entries, line=line, request_id=request_id)
    tx.session.add(row)
    return row


def stamp(run: Run, at: datetime, gpu_budget: float) -> dict[str, Any]:
    closed = run.closed_at is not None and at > run.closed_at
    left = {
        "seconds": 0.0 if closed else round(max(0.0, (run.deadline - at).total_seconds()), 3),
        "submissions": run.submissions_left,
        "gpu_seconds": round(max(0.0, gpu_budget - run.gpu_seconds), 3),
    }
    return {"at": log_entries.timestamp(at), "left": left}


def signature(caller: Caller) -> dict[str, Any]:
    return {"role": caller.role.value, "name": None if caller.role is Role.RUN else caller.name}


def note_actor(recording: Recording, run: Run, caller: Caller) -> None:
    """A run's owner may be its agent, with its own token. It is not, once the run's token has done any work."""
    if caller.role is Role.RUN or (recording.acting_role is None and caller.team == run.team):
        recording.acting_role = caller.role


def is_agent(acting_role: Role | None, role: str) -> bool:
    return role in (Role.RUN, acting_role)


def freeze(tx: Transaction, run_id: str) -> None:
    """Fix what the trajectory's hash will cover. Repeating it changes nothing."""
    recording = hold(tx, {run_id})[run_id]
    if recording.sealed_entries is None:
        recording.sealed_entries, recording.foldable = recording.entries, None


def sealed(tx: Transaction, run_id: str) -> SealedExchanges | None:
    recording = tx.session.get(Recording, run_id)
    if recording is None or recording.sealed_entries is None:
        return None
    digest = hashlib.sha256()
    for line in lines(tx, run_id, 0, recording.sealed_entries):
        digest.update(line + b"\n")
    return SealedExchanges(entries=recording.sealed_entries, sha256=digest.hexdigest())


def lines(tx: Transaction, run_id: str, after: int, last: int) -> Iterator[bytes]:
    wanted = Exchange.run_id == run_id, Exchange.number > after, Exchange.number <= last
    query = sa.select(Exchange.line).where(*wanted).order_by(Exchange.number)
    yield from tx.session.scalars(query, execution_options={"yield_per": 200})


def _is_full(recording: Recording, *, outside: bool, ends_run: bool) -> bool:
    if outside:
        return recording.outside_entries >= limits.RECORDED_FROM_OUTSIDE + _SPARE_FINISHES * ends_run
    return recording.entries - recording.reports - recording.outside_entries >= limits.RECORDED_OPERATIONS


def _operation(recording: Recording, call: Call) -> dict[str, Any]:
    said = redaction.shortened(call.said) if recording.operation_bytes >= limits.RECORDED_BYTES else call.said
    return {
        "kind": "operation",
        "op": call.op,
        **signature(call.caller),
        "via": call.via,
        **said.fields,
        "cut": said.cut,
        "seconds": round(call.seconds, 3),
        "times": 1,
        "continued": call.continued,
    }


def _fingerprint(call: Call) -> str:
    """Of all but how long it waited, and how much time was left."""
    said = {
        part: {name: value for name, value in fields.items() if name not in ("wait", "seconds_left")}
        for part, fields in call.said.fields.items()
    }
    return canonical_sha256([signature(call.caller), call.via, call.op, said, call.said.cut])[:32]


def _repeated(line: bytes, moments: list[datetime]) -> bytes:
    entry = json.loads(line)
    return rendered(
        entry | {"times": entry["times"] + len(moments), "last_at": log_entries.timestamp(moments[-1])}
    )


def _foldable_lines(
    tx: Transaction, recordings: dict[str, Recording], fingerprints: Iterable[tuple[str, str | None]]
) -> dict[tuple[str, int], bytes]:
    wanted = {
        (run_id, number)
        for run_id, fingerprint in fingerprints
        for key in (fingerprint, _GAP, _OUTSIDE_GAP)
        if (number := (recordings[run_id].foldable or {}).get(key or ""))
    }
    if not wanted:
        return {}
    places = [f"{run_id} {number}" for run_id, number in wanted]
    rows = tx.session.execute(_FOLDED, {"ids": list({run_id for run_id, _ in wanted}), "places": places})
    return {(run_id, number): line for run_id, number, line in rows.all()}
