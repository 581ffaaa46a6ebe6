"""`proctor training-suite`, `proctor kit` and `proctor promotion`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.commands.experiment.text import figure
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_fields, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor._admin.client import AdminClient
    from mlproctor._admin.training import PromotionDetail, PromotionSummary, SuiteSummary, Training
    from mlproctor_scoring.audit.promotion import Decision, Rule


suites = typer.Typer(no_args_is_help=True)
kits = typer.Typer(no_args_is_help=True)
promotions = typer.Typer(no_args_is_help=True)

_SPLITS = ("reward", "promotion", "final")
_Suite = Annotated[str, typer.Argument(metavar="ID", help="The suite's id.")]
_Promotion = Annotated[str, typer.Argument(metavar="ID", help="The promotion's id.")]


def _tasks(purpose: str) -> Any:
    return typer.Option(metavar="TASK", help=f"{purpose} Repeat it, or separate ids with commas.")


def listed(values: list[str] | None) -> list[str]:
    return [word.strip() for value in values or () for word in value.split(",") if word.strip()]


@suites.command()
def declare(
    suite: _Suite,
    reward: Annotated[list[str] | None, _tasks("A task to learn from.")] = None,
    promotion: Annotated[list[str] | None, _tasks("A task to compare kits on.")] = None,
    final: Annotated[list[str] | None, _tasks("A task that no training run may use.")] = None,
    seed: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="A seed for the promotion runs. Can be repeated.", show_default="17"),
    ] = None,
    min_gain: Annotated[
        float, typer.Option(help="How many points of mean score a challenger must gain.")
    ] = 1.0,
    max_task_loss: Annotated[
        float | None, typer.Option(help="The most points that a challenger may lose on any one task.")
    ] = None,
    max_p_value: Annotated[
        float | None,
        typer.Option(help="The largest p-value to accept, from a one-sided sign test over the paired runs."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Record a split of tasks and the rule for promotions in the signed log. A suite cannot be changed later."""
    import math

    from mlproctor._admin.resource import unchecked
    from mlproctor._admin.training import SuiteDeclaration
    from mlproctor.operations import DEFAULT_SEED

    rule = {"min_gain": min_gain, "max_task_loss": max_task_loss, "max_p_value": max_p_value}
    for name, value in rule.items():
        if value is not None and not math.isfinite(value):
            raise CommandError(f"--{name.replace('_', '-')} must be a finite number, not {value}")
    splits = {"reward": listed(reward), "promotion": listed(promotion), "final": listed(final)}
    declaration = unchecked(SuiteDeclaration, id=suite, seeds=seed or [DEFAULT_SEED], **splits, **rule)
    with connect() as admin:
        declared = _training(admin).declare_suite(declaration)
    (print_json if as_json else _print_suite)(declared)


@suites.command("list")
def list_suites(as_json: AsJson = False) -> None:
    """List suites, newest first."""
    with connect() as admin:
        found = _training(admin).suites()
    if as_json:
        print_json(found)
    else:
        rows = ([each.id, each.team, *(len(getattr(each, split)) for split in _SPLITS)] for each in found)
        print_table(["SUITE", "TEAM", *map(str.upper, _SPLITS)], rows)


@suites.command("show")
def show_suite(
    suite: _Suite,
    team: Annotated[
        str | None,
        typer.Option(help="The team whose promotions to show, if you are an operator or an auditor."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a suite's tasks, its rule and its champions so far."""
    with connect() as admin:
        found = _training(admin).suite(suite, team)
    if as_json:
        print_json(found)
        return
    _print_suite(found, found.champion)
    if found.promotions:
        say()
        print_table(["ROUND", "PROMOTION", "STATE", "GAIN", "CHALLENGER"], map(_round, found.promotions))


@kits.command("add")
def add_kit(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The kit's folder. Hidden files are left out.")
    ],
    as_json: AsJson = False,
) -> None:
    """Store a kit, and print its hash."""
    from mlproctor.training import Kit
    from mlproctor_runner.training.loop import store_kit

    with connect() as admin:
        sha256 = store_kit(admin, Kit.read(folder))
    print_json({"sha256": sha256}) if as_json else say(sha256)


@kits.command("get")
def get_kit(
    sha256: Annotated[str, typer.Argument(metavar="SHA", help="The kit's whole hash.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: AsJson = False,
) -> None:
    """Fetch a stored kit, and check it against its hash."""
    from mlproctor_runner.training.loop import fetch_kit

    with connect() as admin:
        kit = fetch_kit(admin, sha256)
    kit.write(folder)
    print_json({"sha256": sha256, "files": list(kit.files)}) if as_json else say("\n".join(kit.files))


@promotions.command("show")
def show_promotion(promotion: _Promotion, as_json: AsJson = False) -> None:
    """Show a promotion's runs, and the reasons for its decision."""
    with connect() as admin:
        found = _training(admin).promotion(promotion)
    (print_json if as_json else print_promotion)(found)


@promotions.command()
def abandon(
    promotion: _Promotion,
    reason: Annotated[str, typer.Option(help="The reason, which is recorded in the signed log.")],
    as_json: AsJson = False,
) -> None:
    """Reject an open promotion's challenger, and cancel its live runs."""
    with connect() as admin:
        ended = _training(admin).abandon(promotion, reason)
        for cell in ended.cells:
            if cell.state == "live":
                admin.runs.cancel(cell.runs[-1])
    (print_json if as_json else print_promotion)(ended)


def print_promotion(promotion: "PromotionDetail[Decision]") -> None:
    say(f"Round {promotion.round} of {promotion.suite}: {promotion.state} ({promotion.id})")
    print_fields(
        [(name, getattr(promotion, name) or None) for name in ("champion", "challenger", "rationale")]
    )
    rows = (
        [cell.task, cell.seed, cell.side, figure(cell.score), cell.state, " ".join(cell.runs)]
        for cell in promotion.cells
    )
    print_table(["TASK", "SEED", "SIDE", "SCORE", "STATE", "RUNS"], rows)
    for reason in promotion.decision.reasons if promotion.decision else ():
        say(reason)


def _training(admin: "AdminClient") -> "Training[Rule, Decision]":
    from mlproctor_scoring.audit.promotion import Decision, Rule

    return admin.training(Rule, Decision)


def _print_suite(suite: "SuiteSummary[Rule]", champion: str | None = None) -> None:
    lists = [(name, " ".join(map(str, getattr(suite, name))) or None) for name in (*_SPLITS, "seeds")]
    print_fields([("suite", suite.id), ("team", suite.team), *lists, *suite.rule, ("champion", champion)])


def _round(promotion: "PromotionSummary[Decision]") -> list[object]:
    gain = promotion.decision and promotion.decision.gain
    shown = gain and f"{float(gain):+.2f}"
    return [promotion.round, promotion.id, promotion.state, shown, promotion.challenger]
