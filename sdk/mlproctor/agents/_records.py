"""EXPERIMENTS.md and SUMMARY.md, from what an agent did."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlproctor.agents._session import Session
from mlproctor.operations import EvaluationState
from mlproctor.tools._action import bounded
from mlproctor.tools._run import describe_evaluation


@dataclass(frozen=True)
class Entry:
    title: str
    motivation: str
    change: str
    validation: str
    result: str
    next_step: str


@dataclass(frozen=True)
class Summary:
    approach: str
    rationale: str
    alternatives: str
    limitations: str


def render(session: Session, entries: Sequence[Entry], summary: Summary) -> dict[str, str]:
    experiments = ["# Experiments"]
    for number, entry in enumerate(entries, 1):
        experiments += [f"## {number}. {entry.title}"]
        experiments += _section("### Motivation", entry.motivation) + _section("### Change", entry.change)
        experiments += _section("### Validation", entry.validation) + _section("### Result", entry.result)
        experiments += _section("### Next step", entry.next_step)
    overview = [
        "# Summary",
        *_section("## Selected approach", summary.approach),
        *_section("## Selection rationale", summary.rationale),
        *_section("## Alternatives tried", summary.alternatives),
        *_section("## Limitations", summary.limitations),
        *_section("## Best evaluated submission", _best(session)),
    ]
    return {
        "EXPERIMENTS.md": "\n\n".join(experiments if entries else [*experiments, "None was made."]) + "\n",
        "SUMMARY.md": "\n\n".join(overview) + "\n",
    }


def write(session: Session, entries: Sequence[Entry], summary: Summary) -> None:
    for name, text in render(session, entries, summary).items():
        session.run.write(name, text)


def _section(heading: str, text: str) -> list[str]:
    """A model's or a job's own headings and fences must not pass for the record's."""
    lines = bounded(text.strip() or "None.", 4000).splitlines()
    return [
        heading,
        "\n".join("\\" * line.lstrip().startswith(("#", "```")) + line.lstrip() for line in lines),
    ]


def _best(session: Session) -> str:
    scored = [each for each in session.run.evaluations() if each.state is EvaluationState.SCORED]
    if not scored:
        return "None had been scored when this was written."
    choose = max if session.task.direction == "higher" else min
    return describe_evaluation(choose(scored, key=lambda each: float(each.raw_score or 0)))
