"""`proctor stats`: other benchmarks' statistics from a plain CSV."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor_scoring.stats.report import Statistics

app = typer.Typer()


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
    threshold: Annotated[
        float,
        typer.Option(help="For mlagentbench: the improvement that a run must exceed to count as a success."),
    ] = 0.1,
    pad_missing: Annotated[
        bool,
        typer.Option(
            "--pad-missing", help="For airs and mlebench: count a task's missing seeds as failures."
        ),
    ] = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="Leave out the tasks that lack a baseline or a constant.")
    ] = False,
    seed: Annotated[int, typer.Option(help="The seed of the bootstrap intervals.")] = 0,
    draws: Annotated[int, typer.Option(help="The number of bootstrap draws.")] = 2_000,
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


def print_statistics(result: "Statistics") -> None:
    from mlproctor_scoring.stats.tables import sections

    for section in sections(result):
        say(section.title)
        print_table(section.headers, section.rows)
        for remark in section.remarks:
            say(remark)
        say()
