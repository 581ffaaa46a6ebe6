"""Test feedback, models and agents, in the same words for `experiment report` and for `verify`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mlproctor_scoring.wording import counted


def feedback_lines(feedback: Mapping[str, int]) -> Iterator[str]:
    made = f"{counted(feedback['submissions'], 'submission')} ({feedback['automatic_submissions']} automatic)"
    replaced = feedback["submissions_in_replaced_runs"]
    yield made + f", and {replaced} in runs that were replaced" * bool(replaced)
    yield f"outside the experiment, on these tasks: {runs_with(feedback, 'outside')}"
    yield f"the team had declared {counted(feedback['other_experiments'], 'other experiment')}"


def runs_with(counts: Mapping[str, Any], which: str) -> str:
    runs, evaluations = counts[f"{which}_runs"], counts[f"{which}_evaluations"]
    return f"{counted(runs, 'run')} with {counted(evaluations, 'evaluation')}"


def model_name(use: Mapping[str, Any]) -> str:
    return (use["model"] or "not named") + (f" at effort {use['effort']}" if use["effort"] else "")


def agent_name(use: Mapping[str, Any]) -> str:
    hashes = {"command": use["sha256"], "files": use["files_sha256"]}
    known = ", ".join(f"{what} {sha256[:12]}" for what, sha256 in hashes.items() if sha256)
    return f"{use['mode']}, {use['id'] or 'not named'}" + f" ({known})" * bool(known)


def agents_line(mode: str, agents: Sequence[Mapping[str, Any]]) -> str:
    if len(agents) < 2:
        return agent_name(agents[0]) if agents else mode
    each = (f"{agent_name(use)} in {counted(use['runs'], 'run')}" for use in agents)
    return f"MIXED, so this is not one system's score: {'; '.join(each)}"


def models_line(models: Sequence[Mapping[str, Any]]) -> str | None:
    if len(models) < 2:
        return model_name(models[0]) if models else None
    each = (f"{model_name(use)} ({counted(use['runs'], 'run')})" for use in models)
    return f"MIXED, so this is not one system's score: {', '.join(each)}"
