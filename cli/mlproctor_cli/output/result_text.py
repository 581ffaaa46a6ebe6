"""A run's result, for a person."""

from mlproctor.results import BenchmarkFigures, Result
from mlproctor_cli.output.feedback_text import agent_name, metered_fields
from mlproctor_cli.output.terminal import print_fields

_FLAGS = {
    "missing_experiments_md": "EXPERIMENTS.md is missing",
    "missing_summary_md": "SUMMARY.md is missing",
    "beats_every_reference": "better than every reference, so it deserves a review",
    "unisolated": "UNISOLATED: its jobs or its judge ran with no sandbox, so it was not sealed and is never ranked",
    "ended_from_outside": "it began as hosted, but someone other than its agent ended it, so it is external",
    "below_tier": "the machine had less than the tier's cores, memory, disk or GPU",
    "job_never_started": "a job was still waiting for a worker at the deadline",
    "lost_time": "the service wasted a hundredth of its clock or more",
    "blocked_evaluation": "a submission could not be scored, so the other counts unless an operator retries it",
    "task_withdrawn": "its task was withdrawn, so it no longer counts",
    "no_board": "its task has no reference board, so it has no task score and is never ranked",
    "board_of_another_test_set": "its board was scored on a different test set, so it is never official",
    "overran_gpu": "it used more GPU time than its budget",
    "overran_memory": "it used more memory than its budget",
}


def print_result(result: Result) -> None:
    status = result.status or result.state
    fields: list[tuple[str, object]] = [
        ("Run", result.run),
        (
            "Task",
            f"{result.task} ({result.track}, {result.tier}); {result.metric}, {result.direction} is better",
        ),
        ("Status", f"{status} (blame: {result.blame})" if result.blame else status),
    ]
    if result.cancelled_at:
        fields.append(
            ("Cancelled", f"by {result.cancelled_by}, at {result.cancelled_at:%Y-%m-%d %H:%M:%S} UTC")
        )
    if result.lost_seconds:
        clock = (result.deadline - result.begun_at).total_seconds()
        causes = ", ".join(f"{cause} {seconds:.0f} s" for cause, seconds in result.lost_to.items())
        fields.append(("Lost time", f"{result.lost_seconds:.0f} s of {clock:.0f} s ({causes})"))
    for each in result.evaluations:
        remarks = ["automatic"] * each.automatic + ["stands"] * (
            each.artifact_sha256 == result.artifact_sha256
        )
        outcome = f"raw score {each.raw_score}" if each.raw_score else f"{each.state}: {each.error}"
        fields.append((f"Submission {each.slot}", outcome + "".join(f" ({remark})" for remark in remarks)))
        if each.uploaded_sha256:
            fields.append(
                ("  sent as", f"a {'repaired' if each.repairs else 'zipped'} copy, {each.uploaded_sha256}")
            )
        if each.platform_message:
            fields.append(("  platform", each.platform_message))
    if status == "invalid_submission" and not result.evaluations:
        fields.append(
            ("Submission", "none, as no version of its artifact was valid; `validate` tells an agent why")
        )
    if rank := result.rank:
        counts = f"beat {rank.beaten}, tied {rank.tied}, behind {rank.better}"
        field = f"{rank.reference_count + 1}: this run and {rank.reference_count} references"
        fields.append(("Rank", f"{rank.midrank_if_inserted:g} among {field} ({counts})"))
    if result.score is not None:
        fields.append(
            ("Task score", f"{result.score:.2f}" + (f" = 100 x {rank.percentile:.4f}^2" if rank else ""))
        )
    elif result.raw_score:
        fields.append(("Raw score", result.raw_score))
    if result.benchmark:
        fields.append(("Benchmark", f"{result.benchmark.name}: {_benchmark(result.benchmark)}"))
    for old in result.superseded:
        was = old.status if old.score is None else f"{old.status}, {old.score:.2f}"
        board = f", on the snapshot {old.snapshot_sha256[:12]}" if old.snapshot_sha256 else ""
        fields.append(("Superseded", f"{was}{board} (log entry {old.log_index})"))
    if result.experiment:
        fields.append(("Experiment", f"{result.experiment}, of the system {result.system_id}"))
    fields += [
        ("Agent", agent_name(result.agent.model_dump())),
        *metered_fields(result.model_dump(include={"model_usage", "model_limits"})),
        ("Submission id", result.submission_id),
        ("Artifact hash", result.artifact_sha256),
        ("Snapshot hash", result.snapshot_sha256),
    ]
    if result.weights_sha256:
        fields.append(("Weights hash", result.weights_sha256))
    if result.conditions and result.conditions.sandboxes:
        fields.append(("Sandbox", ", ".join(result.conditions.sandboxes)))
        if unenforced := result.conditions.unenforced_limits:
            fields.append(("Not enforced", ", ".join(unenforced)))
    print_fields(fields + [("Note", _FLAGS.get(flag, flag)) for flag in result.flags])


def _benchmark(figures: BenchmarkFigures) -> str:
    if figures.success is not None:
        gain = figures.improvement_percent
        improvement = "no improvement" if gain is None else f"an improvement of {gain:+.1f}%"
        return f"{'a' if figures.success else 'no'} success, with {improvement} on {figures.reference:g}"
    if figures.beats_baseline is not None:
        return f"{'beats' if figures.beats_baseline else 'does not beat'} the baseline, {figures.reference:g}"
    if figures.normalised_score is not None:
        return (
            f"normalised score {figures.normalised_score:.3f} by the march of nines, "
            f"{figures.normalised_score_identity:.3f} by identity; 1 is {figures.reference:g}"
        )
    if figures.above_median is not None:
        return f"{figures.medal or 'no'} medal, {'above' if figures.above_median else 'not above'} the median"
    return f"no figure: {figures.reason}"
