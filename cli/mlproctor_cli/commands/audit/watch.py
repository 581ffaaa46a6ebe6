"""`proctor audit watch`: keep a log's last checkpoint, and notice when its history changes."""

import hashlib
import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlproctor._atomic import atomic_write
from mlproctor_cli.commands.audit.verify import trusted_keys
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, say

if TYPE_CHECKING:
    from mlproctor_scoring.audit.watching import Seen

MAX_PAUSE_SECONDS = 7 * 86400


def watch(
    state: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="The file that keeps the log checkpoint and key from the last check."
        ),
    ] = Path("proctor-watch.json"),
    key: Annotated[
        str | None,
        typer.Option(
            metavar="VKEY", help="The key to trust.", show_default="the service's key at the first check"
        ),
    ] = None,
    every: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Repeat the check at this interval.", show_default="look once"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that the log at PROCTOR_URL has only grown since the last check. Exits 1 if not. Needs no token."""
    from mlproctor._admin import public_log

    if every is not None and not 0 < every <= MAX_PAUSE_SECONDS:
        raise CommandError(
            f"--every must be more than 0 and at most {MAX_PAUSE_SECONDS} seconds, not {every}"
        )
    named = None if key is None else trusted_keys([key])[-1]  # A file of keys has the newest last.
    while True:
        try:
            found = _check(state, named)
        except public_log.NoAnswer as error:
            if every is None:
                raise
            complain(f"proctor: {error}")
        else:
            if as_json:
                print(json.dumps(found), flush=True)
            if not found["consistent"]:
                complain(f"proctor: {found['message']}")
                raise typer.Exit(1)
            if not as_json:
                say(found["message"])
        if every is None:
            return
        time.sleep(every)


def _check(state: Path, named: str | None) -> dict[str, Any]:
    from mlproctor._admin import public_log
    from mlproctor_scoring.audit import watching
    from mlproctor_scoring.audit.checkpoints import Checkpoint
    from mlproctor_scoring.audit.errors import VerificationFailed
    from mlproctor_scoring.audit.signed_notes import Verifier, unverified_text

    before = _load(state)
    keys = before.keys if before else ()
    try:
        # In this order, a rotation between any two requests still leaves a chain to the checkpoint's key.
        if named or not keys:
            offered = Verifier.parse(named or public_log.key())
            keys = keys if offered in keys else (*keys, offered)
        note = public_log.checkpoint()
        Checkpoint.parse(unverified_text(note))
    except VerificationFailed as error:
        raise public_log.NoAnswer(
            f"the service does not answer as a log does; check PROCTOR_URL ({error})"
        ) from None
    try:
        listing = _json(public_log.keys())
    except public_log.Declined:
        listing = None  # Then only the trusted key itself will do.
    try:
        now = watching.signed(keys, note, listing)
        if before:
            watching.require_growth(before.checkpoint, now.checkpoint, _consistency_proof)
    except watching.Alarm as alarm:
        evidence = {
            "finding": alarm.finding,
            "message": str(alarm),
            "trusted_keys": [key.vkey for key in keys],
            "old_checkpoint": before and before.note,
            "new_checkpoint": note,
            "served_keys": listing,
        }
        return _alarm(state, evidence)
    if now != before:
        _save(state, now.to_json())
    return _all_clear(state, before, now, on_trust=named is None)


def _all_clear(state: Path, before: "Seen | None", now: "Seen", *, on_trust: bool) -> dict[str, Any]:
    head, key = now.checkpoint, now.keys[-1].vkey
    if before is None:
        message = f"First look at {head.origin}: {head.size:,} entries, kept in {state}."
        message += f" Its key was taken on trust; compare it with a published copy: {key}" * on_trust
    else:
        added = head.size - before.checkpoint.size
        message = f"{head.origin} is consistent with the last look: {head.size:,} entries, {added:,} new."
        message += f" Its key is now {key}" * (now.keys[-1] != before.keys[-1])
    return {
        "consistent": True,
        "origin": head.origin,
        "size": head.size,
        "previous_size": before and before.checkpoint.size,
        "key": key,
        "message": message,
    }


def _alarm(state: Path, evidence: dict[str, Any]) -> dict[str, Any]:
    # Named by its content, so that one finding never overwrites another.
    digest = hashlib.sha256(json.dumps(evidence).encode()).hexdigest()[:12]
    path = state.with_name(f"{state.stem}.evidence-{digest}.json")
    try:
        _save(path, evidence)
        saved, kept = str(path), f"The evidence is in {path}, and {state} is unchanged."
    except CommandError as error:
        saved, kept = None, f"{error}, so here is the evidence: {json.dumps(evidence)}"
    message = f"{evidence['message']}. {kept}"
    if evidence["finding"] == "rekeyed":
        message += " If the operator has confirmed a new key in some other way, give it with --key."
    return {"consistent": False, "finding": evidence["finding"], "evidence": saved, "message": message}


def _consistency_proof(old: int, new: int) -> object:
    from mlproctor._admin import public_log
    from mlproctor_scoring.audit.errors import VerificationFailed

    try:
        answer = _json(public_log.consistency_proof(old, new))
    except public_log.Declined as error:
        raise VerificationFailed(str(error)) from None
    return answer.get("proof") if isinstance(answer, dict) else None


def _json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _load(state: Path) -> "Seen | None":
    from mlproctor_scoring.audit.watching import Seen
    from mlproctor_scoring.documents import read_json
    from mlproctor_scoring.errors import ScoringError

    if not os.path.lexists(state):
        return None
    try:
        return Seen.parse(read_json(state))
    except ScoringError as error:
        raise CommandError(
            f"{state} is not a state file of this command, or is damaged ({error}). It was left as it is: "
            "restore it, or start afresh with another --state"
        ) from None


def _save(path: Path, document: object) -> None:
    try:
        with atomic_write(path.resolve(), durable=True) as file:
            file.write(json.dumps(document, indent=2).encode() + b"\n")
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}") from None
