"""A report and a comparison, for a person."""

from collections.abc import Iterator

from mlproctor_cli.commands.experiment.stats import print_statistics
from mlproctor_cli.commands.experiment.text import figure
from mlproctor_cli.output.feedback_text import (
    agents_line,
    feedback_lines,
    metered_fields,
    models_line,
    usage_line,
)
from mlproctor_cli.output.terminal import print_fields, print_table, say
from mlproctor_scoring.audit.comparison import Comparison, Conclusion, names
from mlproctor_scoring.audit.intervals import Interval
from mlproctor_scoring.audit.report import Cell, ExperimentReport
from mlproctor_scoring.stats.experiments import Benchmarks
from mlproctor_scoring.stats.report import ResultOrReason
from mlproctor_scoring.wording import counted

_Fields = Iterator[tuple[str, object]]


def print_report(report: ExperimentReport) -> None:
    print_fields([*_scores(report), *_accounting(report), *_conditions(report), *_amendments(report)])
    if report.tasks:
        cells = {(cell.task, cell.seed): _cell(cell) for cell in report.cells}
        say()
        print_table(
            ("task", "tier", "mean", *(f"seed {seed}" for seed in report.seeds)),
            (
                [line.id, line.tier, figure(line.mean), *(cells[line.id, seed] for seed in report.seeds)]
                for line in report.tasks
            ),
        )
    if report.benchmarks:
        print_benchmarks(report.benchmarks)


def print_benchmarks(found: Benchmarks, *, with_reasons: bool = False) -> None:
    say()
    for name, outcome in found:
        if not isinstance(outcome, ResultOrReason):
            continue
        if outcome.statistics is None:
            if with_reasons:
                say(f"{name}: {outcome.reason}\n")
        elif not (found.airs.statistics and outcome.statistics == found.airs.statistics.ratings):
            if name == "elo" and found.airs.statistics:
                say("Over all the tasks, and not only AIRS-Bench's:")
            print_statistics(outcome.statistics)
    for note in found.notes:
        say(note)


def _verdict(comparison: Comparison) -> str:
    a, b = names(comparison.a, comparison.b)
    told = {
        Conclusion.A_BETTER: f"A ({a}) is better",
        Conclusion.B_BETTER: f"B ({b}) is better",
        Conclusion.NO_CLEAR_DIFFERENCE: "no clear difference",
    }[comparison.verdict]
    if unlike := comparison.unlike_hardware:
        told += f", ON DIFFERENT HARDWARE for {counted(len(unlike), 'task')}"
    if unlike := comparison.unlike_runtimes:
        told += f", IN DIFFERENT RUNTIMES for {counted(len(unlike), 'task')}"
    return told


def print_comparison(comparison: Comparison) -> None:
    sides = {"A": comparison.a, "B": comparison.b}
    say(f"Verdict: {_verdict(comparison)}.\n{comparison.reason}\n")
    print_fields(
        [
            *(
                (
                    name,
                    f"{side.overall:.2f} by {side.system} (experiment {side.experiment}, team {side.team})",
                )
                for name, side in sides.items()
            ),
            ("Agents", comparison.a.agent_mode),
            *(
                (f"Metered, {name}", usage_line(side.model_usage.model_dump()))
                for name, side in sides.items()
                if side.model_usage
            ),
            ("A minus B", f"{comparison.difference:+.2f} (p = {comparison.p_value:.3g}, two-sided)"),
            *_interval("95% over tasks", comparison.interval),
            *_interval("95% over seeds", comparison.seed_interval),
            ("Tasks", f"A wins {comparison.wins}, ties {comparison.ties}, loses {comparison.losses}"),
            *(("Caution", caution) for caution in comparison.cautions),
        ]
    )
    say()
    print_table(
        ("task", "tier", "A", "B", "A minus B"),
        (
            [pair.task, pair.tier, figure(pair.a), figure(pair.b), f"{pair.difference:+.2f}"]
            for pair in comparison.tasks
        ),
    )


def _interval(name: str, interval: Interval) -> _Fields:
    if interval.bounds is None:
        yield name, f"none: {interval.withheld}"
        return
    low, high = interval.bounds
    yield name, f"{low:.2f} to {high:.2f}" + (f" ({interval.caution})" if interval.caution else "")
    yield "", f"covers {interval.covers}"


def _scores(report: ExperimentReport) -> _Fields:
    yield "Experiment", f"{report.experiment} ({report.state})"
    yield "System", f"{report.system} (team {report.team})"
    yield "Model", models_line([use.model_dump() for use in report.models])
    yield "Agent", agents_line(report.agent_mode, [use.model_dump() for use in report.agents])
    yield from metered_fields(report.model_dump(include={"model_usage", "model_limits"}))
    yield "Profile", report.profile_manifest_sha256
    yield "Protocol", f"{report.protocol_sha256} ({report.track})"
    yield "Ranked", "yes" if report.ranked else f"no: {'; '.join(report.unranked_because)}"
    if report.overall is None:
        yield "Overall", f"none: {report.status.replace('_', ' ')}"
    else:
        yield "Overall", figure(report.overall) + " (PROVISIONAL: unfinished runs are 0)" * report.provisional
    if report.boardless_tasks:
        yield (
            "No board",
            f"{', '.join(report.boardless_tasks)}: raw scores only, which are left out of the totals",
        )
    if report.boardless_tasks and not report.tier_means:
        return
    tiers = [f"{tier} {figure(mean)}" for tier, mean in report.tier_means.items()]
    yield "Tiers", ", ".join(tiers + [f"no {tier} task" for tier in report.missing_tiers]) or None
    yield from _interval("95% over tasks", report.task_interval)
    yield from _interval("95% over seeds", report.seed_interval)


def _accounting(report: ExperimentReport) -> _Fields:
    coverage, feedback, gain = report.coverage, report.feedback, report.gain
    counts = [
        f"{coverage.scored} scored",
        f"{coverage.failed} failed",
        f"{coverage.never_started} {'live or not started' if report.provisional else 'never started'}",
        *[f"{coverage.awaiting_rerun} awaiting a rerun"] * bool(coverage.awaiting_rerun),
    ]
    yield (
        "Coverage",
        f"{coverage.expected} expected: {', '.join(counts)}; {counted(coverage.reruns, 'rerun')}",
    )
    if coverage.withdrawn_tasks:
        yield "Withdrawn", ", ".join(coverage.withdrawn_tasks)
    for failure in report.failures:
        rerun = f", {failure.replaced} rerun" if failure.replaced else ""
        yield "Failures", f"{failure.runs} {failure.status} (blame: {failure.blame}){rerun}"
    for position, line in enumerate(feedback_lines(feedback.model_dump())):
        yield "" if position else "Test feedback", line
    if gain.mean is None:
        yield "Second try", "no run had a task score for both its first and its second submission"
    else:
        moves = f"{gain.improved} better, {gain.unchanged} the same, {gain.worsened} worse"
        yield "Second try", f"{gain.mean:+.2f} on average over {counted(gain.runs, 'run')}: {moves}"
    if gain.overall_from_first_submissions is not None:
        yield "", f"first submissions alone give an overall of {gain.overall_from_first_submissions:.2f}"


def _conditions(report: ExperimentReport) -> _Fields:
    conditions, spent = report.conditions, report.resources
    for machine in conditions.hardware:
        size = f"{counted(machine.cores, 'core')}, {machine.memory_bytes / 2**30:.1f} GiB"
        yield "Hardware", f"{size}, {machine.gpu or 'no GPU'} ({machine.cpu_model})"
    if conditions.sandboxes:
        yield "Sandbox", ", ".join(conditions.sandboxes)
        yield "Contention", f"at most {counted(conditions.most_concurrent_jobs, 'run')} at once on a machine"
    for runtime in conditions.runtimes:
        yield "Runtime", f"{runtime.name} ({runtime.sha256[:12]})"
    for sha256 in conditions.weights:
        yield "Weights", sha256[:12]
    if conditions.unenforced_limits:
        yield "Not enforced", ", ".join(conditions.unenforced_limits)
    hours = f"{spent.wall_hours:.3f} wall, {spent.cpu_hours:.3f} CPU and {spent.gpu_hours:.3f} GPU hours"
    yield "Resources", f"{counted(spent.jobs, 'job')}; {hours}; peak {spent.peak_memory_bytes >> 20:,} MiB"
    if conditions.flags:
        yield "Flags", ", ".join(f"{flag} ({runs})" for flag, runs in conditions.flags.items())


def _amendments(report: ExperimentReport) -> _Fields:
    for each in report.amendments:
        causes = [f"{task} was withdrawn" for task in each.withdrawn_tasks]
        causes += [f"the snapshot of {task} was corrected" for task in each.corrected_tasks]
        yield "Amended", f"{each.at} by {each.by}: {', '.join(causes) or 'a result was superseded'}"
        moves = [("overall", each.old.overall, each.new.overall)]
        moves += [(tier, old, each.new.tier_means.get(tier)) for tier, old in each.old.tier_means.items()]
        yield "", ", ".join(f"{name} from {figure(old)} to {figure(new)}" for name, old, new in moves)


def _cell(cell: Cell) -> str:
    statuses = [attempt.status.value for attempt in cell.attempts]
    remark = "" if statuses == ["ok"] else f" ({', then '.join(statuses) or 'no result'})"
    raw = cell.attempts[-1].raw_score if cell.attempts and cell.score is None else None
    return (f"raw {raw}" if raw else figure(cell.score)) + remark
