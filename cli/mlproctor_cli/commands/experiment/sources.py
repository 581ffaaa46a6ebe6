"""Where a report comes from: the service, or a bundle that has been verified."""

import os
from typing import TypeVar

from pydantic import BaseModel

from mlproctor_cli.commands.experiment.commands import route
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.remote import Remote
from mlproctor_scoring.audit.report import CLOSED, ExperimentReport, report
from mlproctor_scoring.documents import read_json
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats.experiments import Observations

_Answer = TypeVar("_Answer", bound=BaseModel)


def served_report(experiment: str, control: str | None = None) -> ExperimentReport:
    return _served(ExperimentReport, route(experiment, "report"), control=control)


def served_observations(experiment: str) -> Observations:
    return _served(Observations, route(experiment, "observations"))


def _served(model: type[_Answer], path: str, **query: str | None) -> _Answer:
    with Remote() as remote:
        answer = remote.get(path, **query)
    try:
        return model.model_validate(answer)
    except ValueError:
        raise CommandError("the answer is not a report; check the versions of client and service") from None


def named_report(name: str, vkeys: list[str]) -> ExperimentReport:
    if not ("/" in name or name.endswith(".json") or os.path.isfile(name)):
        return served_report(name)

    from mlproctor_cli.commands.audit.verify import trusted_keys
    from mlproctor_scoring.audit.bundles import verify_bundle

    document = read_json(name)
    if not vkeys:
        raise CommandError(f"{name} must be verified first; give the log's verifier key with --key")
    keys = trusted_keys(vkeys)
    try:
        verified = verify_bundle(document, keys)
    except ScoringError as error:
        raise CommandError(f"{name} does not verify: {error}") from None
    return report(verified.ledger, CLOSED, verified.history)
