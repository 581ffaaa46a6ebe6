"""What a receipt or a bundle establishes once it verifies, and what it leaves to trust."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit.bundles import BUNDLE_FIELDS, VerifiedBundle, verify_bundle
from mlproctor_scoring.audit.entries import (
    ENDED_FROM_OUTSIDE,
    FOREIGN_BOARD,
    HOSTED,
    NO_BOARD,
    Agent,
    ModelLimits,
    Resulted,
    SnapshotCorrected,
    TaskWithdrawn,
)
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.feedback import feedback
from mlproctor_scoring.audit.receipts import FIELDS, VerifiedReceipt, is_sealed, unisolated, verify_receipt
from mlproctor_scoring.audit.rescoring import VerifiedOpening
from mlproctor_scoring.spec import Tier
from mlproctor_scoring.wording import counted, quote, some

_TRUTH = (
    "the operator or the scoring platform told the truth: you have only their word for the raw scores, the "
    "boards and the conditions"
)
_LATEST = (
    "the result still stands: a later entry, even one within this checkpoint, may supersede it or withdraw "
    "its task"
)
_ONE_LOG = (
    "the operator shows everyone the same log: to test that, run `proctor audit watch` and compare "
    "checkpoints with others"
)
_OF_EXTERNAL = (
    "the agent had no labels, outside data, other computers or help from a person: it was external, which means "
    "that it ran outside the service, and the service saw only its requests and its jobs",
    "the agent and the model are the ones named, or spent what they report: you have only the team's word for that",
)
_HOSTED = (
    "the agent was hosted: the service itself ran the agent with this hash, and no other token acted on {}"
)
_SEALED = "the agent was sealed: it ran in the sandbox, with no network but its run's operations and the model proxy"
_NOT_SEALED = (
    "the agent was sealed: with no sandbox it had its machine's network and files, so it could have read labels, "
    "fetched data, taken a person's help or called a model that was not metered"
)
_OF_ITS_FILES = (
    "the agent's own files, packages or image hold no labels or answers: a hosted result names them by "
    "their hash, and does not vouch for them"
)
_OF_ITS_ENDPOINT = (
    "the endpoint{} is the model that it names, counted tokens truly, or had no search, person or memory "
    "of the labels behind it: a hosted result does not vouch for that endpoint"
)
_OF_RESULT = (
    *("at", "task", "team", "model", "effort", "seed", "attempt", "experiment", "supersedes"),
    *("purpose", "suite", "metric", "direction"),
    *("other_runs", "other_evaluations", "outside_runs", "outside_evaluations"),
)


def verify_document(document: object, keys: Sequence[str]) -> VerifiedReceipt | VerifiedBundle:
    """As whichever of the two it more resembles, so that a damaged one is told what it lacks."""
    names = list(document) if isinstance(document, dict) else []
    as_receipt, as_bundle = (sum(name in fields for name in names) for fields in (FIELDS, BUNDLE_FIELDS))
    if max(as_receipt, as_bundle) < 2:
        held = f"an object with the fields {some(names)}" if names else quote(document)
        raise VerificationFailed(
            f"it holds {held}, which is neither a receipt (from `proctor audit receipt`) "
            "nor a bundle (from `proctor experiment export`)"
        )
    return verify_bundle(document, keys) if as_bundle > as_receipt else verify_receipt(document, keys)


def summary(verified: VerifiedReceipt | VerifiedBundle | VerifiedOpening) -> dict[str, Any]:
    """As JSON."""
    if isinstance(verified, VerifiedOpening):
        return _of_opening(verified)
    found = _of_receipt(verified) if isinstance(verified, VerifiedReceipt) else _of_bundle(verified)
    log = {"origin": verified.checkpoint.origin, "log_size": verified.checkpoint.size, "key": verified.key}
    return {"verified": True, **found, **log}


def _of_receipt(receipt: VerifiedReceipt) -> dict[str, Any]:
    outcome, result = receipt.outcome, receipt.result
    proves = ["the holder of the key signed a log that holds this result, exactly as it stands here"]
    agent = result.agent if result else Agent()
    shown, unshown = _of_agent([result], "its run") if result else ([], list(_OF_EXTERNAL))
    usage = result and result.model_usage
    cannot = [
        *unshown,
        _TRUTH,
        _LATEST,
        _ONE_LOG,
        "the run is ranked: a receipt shows at most that it was eligible, and its experiment's bundle shows "
        "the ranking",
    ]
    if receipt.snapshot:
        proves.append("the snapshot is the one that the result names")
    flags = result.flags if result else []
    if NO_BOARD in flags:
        proves.append("the signed result itself says that the task has no board, so it has no task score")
    elif receipt.grade:
        proves.append("the score follows from the raw score and that snapshot")
    else:
        proves.append("the score is the one that the rules give to this kind of failure")
    if FOREIGN_BOARD in flags:
        cannot.append(
            "the run would have this rank in the competition: the board was scored on another test set"
        )
    if result is None:
        cannot.append(
            "the best submission is the one that counts: the entry does not list evaluations in mlproctor's format"
        )
    elif outcome.status is RunStatus.OK:
        proves.append("the best of the run's evaluations is the one that counts")
    not_ranked = _not_ranked(result) if result else None
    return {
        "kind": "receipt",
        **outcome.model_dump(mode="json", include=set(type(outcome).model_fields)),
        "score": None if outcome.score is None else float(outcome.score),
        "rank": receipt.grade and receipt.grade.to_json(),
        **{name: getattr(result, name, None) for name in _OF_RESULT},
        "agent": {"image_sha256": None} | agent.model_dump(mode="json"),
        "agent_mode": agent.mode,
        "sealed": bool(result and is_sealed(result)),
        "model_usage": usage and usage.model_dump(mode="json") | {"cost": _number(usage.cost)},
        "model_limits": _limits(result.model_limits if result else None),
        "flags": flags,
        "system": result and result.system_id,
        "evaluations": len(result.evaluations) if result else None,
        "eligible": result and not not_ranked,
        "not_ranked": not_ranked,
        "index": receipt.index,
        "proves": proves + shown,
        "cannot_prove": cannot,
    }


def _of_agent(results: Sequence[Resulted], which: str) -> tuple[list[str], list[str]]:
    """What these runs all show of their agent, and what they do not."""
    if not results:
        return [], []
    proves, cannot = [], []
    began_hosted = all(each.agent.mode == HOSTED or ENDED_FROM_OUTSIDE in each.flags for each in results)
    if not began_hosted:
        return [], list(_OF_EXTERNAL)
    if outside := sum(each.agent.mode != HOSTED for each in results):
        ended = "its run" if len(results) == 1 else counted(outside, "run")
        cannot.append(
            f"the agent had no help from a person: the service ran it, but someone ended {ended} from outside, so "
            "it is external"
        )
    else:
        proves.append(_HOSTED.format(which))
    if all(map(is_sealed, results)):
        proves.append(_SEALED)
    elif any(map(unisolated, results)):
        cannot.append(_NOT_SEALED)
    cannot.append(_OF_ITS_FILES)
    if used := [each.model_usage for each in results if each.model_usage]:
        proves.append(
            "the calls, tokens and cost are what the service's proxy metered, and not what the agent reported"
        )
        hosts = sorted({each.endpoint for each in used if each.endpoint})
        cannot.append(_OF_ITS_ENDPOINT.format(f" at {some(hosts)}" * bool(hosts)))
    return proves, cannot


def _limits(limits: ModelLimits | None) -> dict[str, Any] | None:
    if limits is None:
        return None
    return limits.model_dump(mode="json") | {"max_cost": _number(limits.max_cost)}


def _not_ranked(result: Resulted) -> str | None:
    if unisolated(result):
        return "it ran with no sandbox"
    if NO_BOARD in result.flags:
        return "its task has no reference board"
    if result.purpose != "examination":
        return f"it is a learning run, begun for {result.purpose}"
    if result.experiment is None:
        return "it is not a run of a declared experiment"
    if result.status is RunStatus.INFRA_FAILURE:
        return "an infra_failure has no score, and a rerun or a retry replaces it"
    return None if result.ranked else "the log does not rank it"


def _of_bundle(bundle: VerifiedBundle) -> dict[str, Any]:
    log, latest = bundle.experiment_log, bundle.history[-1]
    declared, totals, at, index = log.declared, latest.totals, latest.at, bundle.checkpoint.size - 1
    models, agents, usage, boardless = log.models(), log.agents(), log.model_usage(), log.boardless()
    standing = list(log.standing().values())
    shown, unshown = _of_agent(standing, "any run that counts")
    recounted = "the total of calls, tokens and cost is the sum of the runs' own, reruns included"
    left_out = (
        "the tasks with no board were declared as such, and their runs count in no score, not even as zeros"
    )
    return {
        "kind": "bundle",
        "experiment": declared.experiment,
        "team": declared.team,
        "system": declared.system_id,
        "models": [each.model_dump() for each in models],
        "mixed_models": len(models) > 1,
        "agent_mode": log.agent_mode(),
        "mixed_modes": log.mixes_modes(),
        "sealed": bool(standing) and all(map(is_sealed, standing)),
        "images": sorted({each.agent.image_sha256 for each in standing if each.agent.image_sha256}),
        "model_usage": usage and usage.model_dump(),
        "model_limits": _limits(log.model_limits()),
        "agents": [each.model_dump() for each in agents],
        "mixed_agents": len(agents) > 1,
        "flags": dict(Counter(flag for result in log.results for flag in result.flags)),
        "index": index,
        "at": at,
        "track": declared.track.value,
        "protocol_sha256": declared.protocol_sha256,
        "status": totals.status,
        "overall": _number(totals.overall),
        "tier_means": {
            tier.value: float(totals.tier_means[tier]) for tier in Tier if tier in totals.tier_means
        },
        "missing_tiers": [tier.value for tier in Tier if tier not in totals.tier_means],
        "expected_runs": totals.expected_runs,
        "counted_runs": totals.expected_runs - totals.missing_runs,
        "reruns": sum(result.experiment_attempt != 1 for result in log.results),
        "never_started": [{"task": task, "seed": seed} for task, seed in bundle.never_started()],
        "withdrawn": totals.withdrawn,
        "boardless_tasks": boardless,
        "unisolated_runs": bundle.unisolated(),
        "feedback": feedback(log, bundle.history).model_dump(),
        "history": [
            {
                "at": totalled.at,
                "overall": _number(totalled.totals.overall),
                "causes": [_cause(bundle.causes[index]) for index in totalled.causes],
            }
            for totalled in bundle.history
        ],
        "proves": [
            "the holder of the key signed a log that holds every entry here, exactly as it stands",
            "the system, tasks, seeds and protocol were declared before any of these runs began",
            "no declared run is missing or repeated: each task and seed counts once, one that never started "
            "counts as zero, and only an infra_failure was rerun",
            "every score follows from its raw score and snapshot, and the totals follow from the scores",
            *[left_out] * bool(boardless),
            *shown,
            *[recounted] * bool(usage),
            f"these were the totals as of entry {index}, logged at {at}, and no amendment up to then is left out",
        ],
        "cannot_prove": [
            *unshown,
            _TRUTH,
            "the closing entry lists every run that the log holds for the experiment: checking that needs "
            "the whole log",
            f"no entry after {index} amends it: export it again to learn of a later withdrawal or correction",
            _ONE_LOG,
        ],
    }


def _of_opening(opening: VerifiedOpening) -> dict[str, Any]:
    found = summary(opening.bundle)
    proves = [
        "the tasks, their scoring specs and their labels are the ones whose hashes were logged before the runs, "
        "and the artifacts are the ones that the results name"
    ]
    if checked := opening.rescored + opening.invalid_confirmed:
        proves.append(f"the verdict of {counted(checked, 'evaluation')} follows from those files")
    cannot = [
        "the agent made the artifacts, that the labels are right and were kept from it, or that the "
        "references and conditions are true: you have only the operator's word for that"
    ]
    if opening.not_rescored:
        left = counted(len(opening.not_rescored), "evaluation")
        cannot.append(f"the verdict is true for the {left} that could not be rescored")
    return found | {
        "opened": True,
        "rescored": opening.rescored,
        "invalid_confirmed": opening.invalid_confirmed,
        "not_rescored": [asdict(each) for each in opening.not_rescored],
        "proves": found["proves"] + proves,
        "cannot_prove": cannot + [each for each in found["cannot_prove"] if each != _TRUTH],
    }


def _number(text: str | None) -> float | None:
    return None if text is None else float(text)


def _cause(entry: TaskWithdrawn | SnapshotCorrected) -> str:
    what = "was withdrawn" if isinstance(entry, TaskWithdrawn) else "had its snapshot corrected"
    return f"{entry.task} {what} ({entry.reason})"
