"""What `proctor eval` leaves: a verified bundle for each experiment, and their report or their comparison."""

import shlex
from pathlib import Path

from mlproctor._admin.client import AdminClient
from mlproctor._admin.experiments import ExperimentDetail, ExperimentState
from mlproctor_cli.commands.evaluation.eval_options import SIDES
from mlproctor_cli.commands.experiment import following, report_text
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.saving import save_json
from mlproctor_cli.output.terminal import print_json, say
from mlproctor_cli.services.embedded.on_demand import OnDemand
from mlproctor_scoring.audit import comparison
from mlproctor_scoring.audit.bundles import verify_bundle
from mlproctor_scoring.audit.report import ExperimentReport


def conclude(client: AdminClient, ended: list[ExperimentDetail], out: Path | None, *, as_json: bool) -> None:
    """An experiment that closed has its bundle, whatever became of the other."""
    keys = [each.key for each in client.audit.keys()]  # noqa: SIM118
    reports: dict[Path, ExperimentReport] = {}
    for experiment, path in zip(ended, _paths(ended, out), strict=True):
        if experiment.state is ExperimentState.CLOSED:
            save_json(path, bundle := client.experiments.bundle(experiment.id))
            verify_bundle(bundle, keys)
            reports[path] = client.experiments.report(ExperimentReport, experiment.id)
    faults, compared = [fault for each in ended if (fault := following.shortfall(each))], None
    try:
        compared = comparison.compare(*reports.values()) if len(reports) == 2 else None
    except comparison.Incomparable as error:
        faults.append(str(error))
    if as_json:
        paths = {report.experiment: path for path, report in reports.items()}
        described = [_described(each, paths.get(each.id), reports) for each in ended]
        verdict = compared and compared.model_dump(mode="json")
        print_json({"comparison": verdict, "experiments": described, "key": keys[-1]})
    else:
        _print(reports, compared, keys[-1])
    if faults:
        raise CommandError("; ".join(faults))


def print_detached(client: AdminClient, ids: list[str], *, as_json: bool) -> None:
    if as_json:
        described = [_described(client.experiments.read(each), None, {}) for each in ids]
        print_json({"comparison": None, "experiments": described, "url": client.url})
    else:
        say("\n".join(ids))


def resume_command(ids: list[str], home: Path | None, out: Path | None) -> str:
    """The command that follows these experiments again."""
    shared = ids[0].removesuffix(SIDES[0]) if len(ids) > 1 else ids[0]
    if len(ids) > 1 and ids != [shared + side for side in SIDES]:
        return "this same command, without --detach"
    places = [word for name, path in (("--home", home), ("--out", out)) if path for word in (name, str(path))]
    return shlex.join(["proctor", "eval", "--id", shared, *places])


def abandon_command(experiment: str, service: OnDemand | None) -> str:
    place = ["--home", str(service.presence.home)] if service else []
    return shlex.join(["proctor", "experiment", "abandon", experiment, *place, "--reason", "TEXT"])


def _paths(experiments: list[ExperimentDetail], out: Path | None) -> list[Path]:
    if out is None:
        return [Path(f"{each.id}.json") for each in experiments]
    return [out] if len(experiments) == 1 else [out.with_stem(out.stem + side) for side in SIDES]


def _described(
    experiment: ExperimentDetail, bundle: Path | None, reports: dict[Path, ExperimentReport]
) -> dict[str, object]:
    return experiment.model_dump(mode="json", include={"id", "system", "state", "overall", "stuck"}) | {
        "bundle": bundle and str(bundle),
        "report": bundle and reports[bundle].model_dump(mode="json"),
    }


def _print(reports: dict[Path, ExperimentReport], compared: comparison.Comparison | None, key: str) -> None:
    if compared:
        report_text.print_comparison(compared)
        say()
    else:
        for report in reports.values():
            report_text.print_report(report)
            say()
    for path, report in reports.items():
        say(f"Wrote {path}, which verifies as {report.agent_mode}. To check it yourself, with no service:")
        say("  " + shlex.join(["proctor", "verify", str(path), "--key", key]))
