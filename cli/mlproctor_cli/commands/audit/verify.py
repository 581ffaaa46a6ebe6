"""`proctor verify`: check a receipt or a bundle with no server, and say what that proves."""

import textwrap
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_fields, print_json, say

if TYPE_CHECKING:
    from mlproctor_scoring.audit.bundles import VerifiedBundle
    from mlproctor_scoring.audit.receipts import VerifiedReceipt
    from mlproctor_scoring.audit.rescoring import VerifiedOpening

    Verified = VerifiedReceipt | VerifiedBundle | VerifiedOpening

MAX_FAULTS_SHOWN = 20


def verify(
    file: Annotated[
        Path,
        typer.Argument(
            help="A run's receipt, an experiment's bundle, or a zip from `proctor experiment export --open`."
        ),
    ],
    key: Annotated[
        list[str],
        typer.Option(
            metavar="VKEY",
            help="The log's verifier key, a file of keys, or the JSON of /v1/audit/keys. Can be repeated.",
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Check a receipt or a bundle offline, and recompute its score. Exits 1 if it does not verify."""
    from mlproctor_scoring.audit import guarantees, opened_zip, rescoring
    from mlproctor_scoring.audit.errors import VerificationFailed
    from mlproctor_scoring.documents import read_json
    from mlproctor_scoring.errors import ScoringError, UnreadableFile

    keys = trusted_keys(key)
    result: Verified
    try:
        if opened_zip.is_zip(file):
            result = rescoring.verify_opened(file, keys)
        else:
            result = guarantees.verify_document(read_json(file), keys)
    except UnreadableFile:
        raise
    except ScoringError as error:
        faults = error.faults if isinstance(error, VerificationFailed) else (str(error),)
        if as_json:
            print_json({"verified": False, "faults": faults})
        complain(f"proctor: {file} does not verify:")
        for fault in faults[:MAX_FAULTS_SHOWN]:
            complain("  - " + fault.replace("\n", "\\n"))
        if len(faults) > MAX_FAULTS_SHOWN:
            complain(f"  and {len(faults) - MAX_FAULTS_SHOWN} more, which --json lists")
        raise typer.Exit(1) from None
    if as_json:
        print_json(guarantees.summary(result))
    else:
        print_verified(result)


def trusted_keys(arguments: list[str]) -> list[str]:
    """The keys that `--key` names. A bad one is the caller's mistake, not the checked file's."""
    from mlproctor_scoring.audit.errors import VerificationFailed
    from mlproctor_scoring.audit.keys import named_keys

    try:
        return [key for argument in arguments for key in named_keys(argument)]
    except VerificationFailed as error:
        raise CommandError(f"--key: {error}") from None


def print_verified(result: "Verified") -> None:
    from mlproctor_scoring.audit import guarantees

    found = guarantees.summary(result)
    say(f"The {found['kind']} verifies.")
    say()
    fields = _receipt_fields(found) if found["kind"] == "receipt" else _bundle_fields(found)
    log = [("log", f"{found['origin']}, at {found['log_size']:,} entries"), ("key", found["key"])]
    print_fields([*fields, *(_opened_fields(found) if found.get("opened") else []), *log])
    for heading, name in (("This proves that:", "proves"), ("It cannot prove that:", "cannot_prove")):
        say()
        say(heading)
        for sentence in found[name]:
            say(textwrap.fill(sentence, 100, initial_indent="  - ", subsequent_indent="    "))


def _receipt_fields(found: dict[str, Any]) -> list[tuple[str, object]]:
    from mlproctor_cli.output.feedback_text import agent_name, model_name, runs_with

    rank, ours = found["rank"], found["task"] is not None
    others = f"{runs_with(found, 'other')} of this task by the team, when this one closed" if ours else None
    eligible = "eligible when logged; its experiment's bundle shows whether it counts" if ours else None
    standing = rank and "beats {beaten} and ties {tied} of {reference_count} references".format(**rank)
    scale = rank or found
    raw = (rank or ours) and found["raw_score"]
    unscored = "the task has no board" if "no_board" in found["flags"] else "the fault was not the agent's"
    fields = [
        ("run", found["run"]),
        ("task", found["task"]),
        ("team", found["team"]),
        ("system", found["system"]),
        ("model", model_name(found) if ours else None),
        ("experiment", found["experiment"]),
        ("seed", found["seed"]),
        ("attempt", found["attempt"]),
        ("evaluations", found["evaluations"]),
        ("other runs", others),
        ("", found["experiment"] and f"outside the experiment: {runs_with(found, 'outside')}"),
        ("status", found["status"]),
        ("raw score", f"{raw} ({scale['metric']}, {scale['direction']} is better)" if raw else None),
        ("rank", rank and f"{standing} ({rank['track']} track)"),
        ("score", f"none: {unscored}" if found["score"] is None else found["score"]),
        ("ranked", f"no: {found['not_ranked']}" if found["not_ranked"] else eligible),
        ("agent", agent_name(found["agent"])),
        ("sealed", _sealed(found)),
        *_metered(found),
        ("flags", (", ".join(found["flags"]) or "none") if ours else None),
        ("entry", found["index"]),
        ("logged at", found["at"]),
        ("replaces entry", found["supersedes"]),
    ]
    return [(name, value) for name, value in fields if value is not None]


def _opened_fields(found: dict[str, Any]) -> list[tuple[str, object]]:
    from mlproctor_scoring.wording import counted

    fields: list[tuple[str, object]] = [("rescored", f"{counted(found['rescored'], 'raw score')}, as logged")]
    if found["invalid_confirmed"]:
        fields.append(("invalid", f"{counted(found['invalid_confirmed'], 'artifact')}, as logged"))
    left = Counter((each["task"], each["reason"]) for each in found["not_rescored"])
    return fields + [
        ("not rescored", f"{counted(count, 'evaluation')} of {task}: {reason}")
        for (task, reason), count in left.items()
    ]


def _sealed(found: dict[str, Any]) -> str | None:
    if found["agent_mode"] != "hosted":
        return None
    return "yes" if found["sealed"] else "NO: it ran with no sandbox"


def _metered(found: dict[str, Any]) -> list[tuple[str, object]]:
    from mlproctor_cli.output.feedback_text import metered_fields

    return [(name.lower(), text) for name, text in metered_fields(found)]


def _bundle_fields(found: dict[str, Any]) -> list[tuple[str, object]]:
    from mlproctor_cli.output.feedback_text import agents_line, feedback_lines, models_line
    from mlproctor_scoring.wording import counted

    boardless = found["boardless_tasks"]

    def figure(value: float | None) -> str:
        cause = "no task that counts has a board" if boardless else "every task was withdrawn"
        return f"none, as {cause}" if value is None else repr(value)

    fields: list[tuple[str, object]] = [
        ("experiment", found["experiment"]),
        ("system", f"{found['system']}, of team {found['team']}"),
        ("model", models_line(found["models"])),
        ("agent", agents_line(found["agent_mode"], found["agents"])),
        *(("image", sha256) for sha256 in found["images"]),
        *_metered(found),
        ("overall", f"{figure(found['overall'])} ({found['track']} track)"),
        *((f"  {tier}", figure(mean)) for tier, mean in found["tier_means"].items()),
    ]
    if boardless:
        fields.append(("no board", f"{', '.join(boardless)}: not counted in any score"))
    if found["missing_tiers"] and found["tier_means"]:
        fields.append(("tiers left out", ", ".join(found["missing_tiers"])))
    runs = "{counted_runs} of {expected_runs} finished, with {reruns} rerun after an infra_failure"
    fields.append(("runs", runs.format(**found)))
    for cell in found["never_started"]:
        counts = "" if cell["task"] in boardless else ": counts as 0"
        fields.append(("never started", "{task}, seed {seed}".format(**cell) + counts))
    if len(found["history"]) > 1:
        for totals in found["history"]:
            label = "as closed" if totals is found["history"][0] else "amended to"
            fields.append((label, "; ".join([figure(totals["overall"]), *totals["causes"]])))
    else:
        fields += [("before closing", cause) for cause in found["history"][0]["causes"]]
    unisolated = ", ".join(found["unisolated_runs"])
    sandboxed = "every job had a sandbox"
    if found["sealed"]:
        sandboxed += ", and the agent was sealed in it"
    elif "ended_from_outside" in found["flags"]:
        sandboxed += ", but a run was ended from outside"
    elif found["agent_mode"] == "external":
        sandboxed += ", but the agent ran outside it"
    if found["mixed_modes"]:
        fields.append(("mode", "external, and NOT RANKED: only some of the runs that count are hosted"))
    fields.append(("isolation", f"NOT RANKED: no sandbox for {unisolated}" if unisolated else sandboxed))
    flags = ", ".join(f"{flag} ({counted(runs, 'run')})" for flag, runs in found["flags"].items())
    fields.append(("flags", flags or "none"))
    for position, line in enumerate(feedback_lines(found["feedback"])):
        fields.append(("" if position else "test feedback", line))
    fields.append(("as of", "entry {index}, logged at {at}".format(**found)))
    return fields
