"""The report on manuscripts, for a terminal."""

from mlproctor_cli.output.terminal import print_fields, print_table, say
from mlproctor_scoring.manuscripts.records import StoredReview
from mlproctor_scoring.manuscripts.report import Effort, ManuscriptReport, Panel, ReviewReport
from mlproctor_scoring.wording import dollars


def print_one(row: ManuscriptReport) -> None:
    fields = [(name, getattr(row, name)) for name in ("run", "task", "team", "model", "number", "stage")]
    fields += [("desk check", problem) for problem in row.desk_problems]
    print_fields([*fields, ("decision", _decision(row)), ("figures", _figures(row)), *_effort(row.effort)])
    reviews = [*row.human.reviews, *row.automated.reviews]
    if reviews:
        say()
        given = [each.review for each in reviews]
        rows: list[list[object]] = [
            [name, *(each.scores[name] for each in given)] for name in given[0].scores
        ]
        answers = {True: "yes", False: "no", None: None}
        rows.append(["unsupported claims", *(answers[each.unsupported_claims] for each in given)])
        print_table(["", *map(_label, reviews)], [*rows, ["decision", *(each.decision for each in given)]])
    for each in reviews:
        shortened = each.automation and each.automation.shortened
        say(f"\n{_label(each)}{', which saw only the start of the paper' if shortened else ''}")
        for part in ("summary", "strengths", "weaknesses", "questions"):
            if text := getattr(each.review, part):
                say(f"  {part.capitalize()}: " + text.replace("\n", "\n    "))
    if row.interventions:
        say()
        print_table(
            ("intervention", "minutes", "by", "note"),
            ((each.kind, each.minutes, each.by, each.note) for each in row.interventions),
        )


def print_many(report: ReviewReport) -> None:
    funnel = report.funnel
    steps = (
        "planned",
        "pending",
        "failed",
        "manuscripts",
        "desk_rejected",
        "reviewed",
        "decided",
        "accepted",
    )
    rate = "" if funnel.acceptance_rate is None else f" ({funnel.acceptance_rate:.0%} of those reviewed)"
    say(", ".join(f"{getattr(funnel, step)} {step.replace('_', '-')}" for step in steps) + rate)
    say(
        f"Accepted by most human reviewers: {funnel.accepted_by_humans}. Accepted by most models: "
        f"{funnel.accepted_by_models}.\n"
    )
    print_table(
        ("number", "run", "model", "stage", "human", "automated", "decision", "figures"),
        (
            [
                *(getattr(row, name) for name in ("number", "run", "model", "stage")),
                _panel(row.human),
                _panel(row.automated),
                _decision(row),
                _figures(row),
            ]
            for row in report.manuscripts
        ),
    )
    for each in report.agreement:
        say(
            f"\nHumans and {each.model or 'all models'} (automated), "
            f"on {each.manuscripts} of the manuscripts of {', '.join(each.tasks)}:"
        )
        same = each.both_accept + each.both_reject
        say(
            f"the same decision on {same} of {each.decided}; Cohen's kappa {_shown(each.kappa) or 'undefined'}"
        )
        names = ("human_mean", "automated_mean", "mean_absolute_difference", "pearson", "spearman")
        print_table(
            ("criterion", "human", "automated", "mean gap", "Pearson", "Spearman"),
            ([row.criterion, *(_shown(getattr(row, name)) for name in names)] for row in each.criteria),
        )
    if not report.agreement:
        say("\nNo manuscript has reviews of both kinds, so there is no agreement to measure.")
    say()
    kinds = [(f"  {kind}", count) for kind, count in report.intervention_kinds.items()]
    print_fields([*_effort(report.effort), *kinds])


def _label(stored: StoredReview) -> str:
    return f"{stored.reviewer} ({stored.kind})"


def _shown(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}"


def _panel(panel: Panel) -> str | None:
    accepts = sum(each.review.decision == "accept" for each in panel.reviews)
    overall = f", overall {panel.means['overall']:.1f}" if "overall" in panel.means else ""
    return f"{accepts} of {len(panel.reviews)} accept{overall}" if panel.reviews else None


def _decision(row: ManuscriptReport) -> str | None:
    return row.ruling.decision if row.ruling else None


def _figures(row: ManuscriptReport) -> str | None:
    return ", ".join(f"{count} {status}" for status, count in row.claims) if row.claims else None


def _effort(effort: Effort) -> list[tuple[str, object]]:
    tokens = effort.prompt_tokens + effort.completion_tokens
    spent = (
        f"{dollars(effort.cost_usd)}, {tokens:,} tokens (self-reported)"
        if tokens or effort.cost_usd
        else "not reported"
    )
    metered = f"{effort.metered_tokens:,} tokens, {dollars(effort.metered_cost_usd)} where priced"
    in_jobs = f"{effort.job_seconds:,.0f} s in jobs, {effort.gpu_seconds:,.0f} s on a GPU"
    reviews = (
        f"{effort.automated_review_tokens:,} tokens, {dollars(effort.automated_review_cost_usd)} where priced"
    )
    return [
        *[("metered cost", metered)] * bool(effort.metered_tokens),
        ("agent's cost", spent),
        ("time", f"{effort.wall_seconds:,.0f} s in all, {in_jobs}"),
        ("automated reviews", reviews),
        ("human reviews", f"{effort.human_review_minutes:g} min"),
        ("interventions", f"{effort.interventions}, taking {effort.intervention_minutes:g} min"),
    ]
