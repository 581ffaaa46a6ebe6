"""`proctor stats` and `proctor experiment stats`: other benchmarks' statistics, from a CSV or from experiments."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mlproctor_cli.commands.experiment.commands import Control
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_fields, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor_scoring.stats.report import Statistics

app = typer.Typer()

_Threshold = Annotated[
    float,
    typer.Option(help="For mlagentbench: the improvement that a run must exceed to count as a success."),
]
_Seed = Annotated[int, typer.Option(help="The seed of the bootstrap intervals.")]
_Draws = Annotated[int, typer.Option(help="The number of bootstrap draws.")]


@app.command()
def stats(
    kind: Annotated[
        Literal["aup", "mlagentbench", "mlgym", "airs", "elo", "mlebench", "all"],
        typer.Argument(
            metavar="KIND",
            help="The statistics to compute: aup, mlagentbench, mlgym, airs, elo, mlebench, or all.",
        ),
    ],
    file: Annotated[
        Path, typer.Argument(help="A CSV with the columns system,task,direction,seed,step,score.")
    ],
    constants: Annotated[
        Path | None,
        typer.Option(
            help="A CSV with a row for each task: task, and any of reference, sota, optimum, worst, board, "
            "gold, silver, bronze, median, group. Or JSON that maps each task to these."
        ),
    ] = None,
    actions: Annotated[
        Path | None, typer.Option(help="For mlgym: a CSV with the columns system,task,step,action.")
    ] = None,
    level: Annotated[
        int, typer.Option(help="For mlgym: the capability level that the tasks test, from 0 to 5.")
    ] = 1,
    threshold: _Threshold = 0.1,
    pad_missing: Annotated[
        bool,
        typer.Option(
            "--pad-missing", help="For airs and mlebench: count a task's missing seeds as failures."
        ),
    ] = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="Leave out the tasks that lack a baseline or a constant.")
    ] = False,
    seed: _Seed = 0,
    draws: _Draws = 2_000,
    as_json: AsJson = False,
) -> None:
    """Compute MLAgentBench's, MLGym's, AIRS-Bench's or MLE-bench's statistics from a CSV of runs."""
    from mlproctor_scoring.stats import files
    from mlproctor_scoring.stats.inputs import Kind, Settings
    from mlproctor_scoring.stats.report import every_benchmark, one_benchmark

    settings = Settings(
        seed=seed, draws=draws, threshold=threshold, level=level, pad_missing=pad_missing, partial=partial
    )
    repairs: list[str] = []
    rows = files.read_rows(file, repairs)
    known = files.read_constants(constants, repairs) if constants else {}
    done = files.read_actions(actions, repairs) if actions else []
    for repair in repairs:
        complain(f"note: {repair}")

    if kind != "all":
        result = one_benchmark(Kind(kind), rows, known, actions=done, settings=settings)
        if as_json:
            print_json(result.model_dump(mode="json"))
        else:
            print_statistics(result)
        return
    report = every_benchmark(rows, known, actions=done, settings=settings)
    if as_json:
        print_json(report.model_dump(mode="json"))
        return
    for name, outcome in report:
        if outcome.reason:
            say(f"{name}: {outcome.reason}\n")
        elif name != "elo" or report.airs.reason or partial:  # Otherwise AIRS-Bench has just shown it.
            print_statistics(outcome.statistics)


def of_experiments(
    experiments: Annotated[
        list[str], typer.Argument(metavar="ID...", help="The experiments' ids, one for each system.")
    ],
    control: Control = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write the input files for `proctor stats` to this folder."),
    ] = None,
    threshold: _Threshold = 0.1,
    seed: _Seed = 0,
    draws: _Draws = 2_000,
    as_json: AsJson = False,
) -> None:
    """Compare experiments by the statistics of other benchmarks, wherever their tasks allow it."""
    from mlproctor_cli.commands.experiment.report_text import print_benchmarks
    from mlproctor_cli.commands.experiment.sources import served_observations
    from mlproctor_cli.output.saving import save_text
    from mlproctor_scoring.stats import export
    from mlproctor_scoring.stats.experiments import pool, statistics
    from mlproctor_scoring.stats.inputs import Settings

    settings = Settings(seed=seed, draws=draws, threshold=threshold)
    served = [served_observations(each) for each in dict.fromkeys(experiments)]
    pooled = pool(served, None if control is None else served_observations(control))
    if out:
        for name, text in export.files(pooled).items():
            save_text(out / name, text)
            complain(f"Wrote {out / name}")
    found = statistics(pooled, settings)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        print_fields(list(found.systems.items()))
        print_benchmarks(found, with_reasons=True)


def print_statistics(result: "Statistics") -> None:
    from mlproctor_scoring.stats.tables import sections

    for section in sections(result):
        say(section.title)
        print_table(section.headers, section.rows)
        for remark in section.remarks:
            say(remark)
        say()
