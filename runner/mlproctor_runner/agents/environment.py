"""The variables that an agent or a proposer starts with."""

import os
from pathlib import Path

from mlproctor import Run
from mlproctor.agents import Settings


def for_agent(url: str, run: Run, settings: Settings) -> dict[str, str]:
    return _inherited() | settings.environment() | access(url, run)


def for_proposer(kit: Path, feedback: Path, round_number: int) -> dict[str, str]:
    """It has no token, so it cannot look up a promotion's runs."""
    return _inherited() | {
        "PROCTOR_KIT": str(kit),
        "PROCTOR_FEEDBACK": str(feedback),
        "PROCTOR_ROUND": str(round_number),
    }


def access(url: str, run: Run) -> dict[str, str]:
    """What a program needs for a run that `begin` gave: the run's own token, not the caller's."""
    return {"PROCTOR_URL": url, "PROCTOR_RUN": run.id, "PROCTOR_TOKEN": run.token or ""}


def _inherited() -> dict[str, str]:
    """Our environment without the service's settings, or the team's token under any name."""
    token = os.environ.get("PROCTOR_TOKEN", "").strip()
    for_agents = Settings.variables().values()
    return {
        name: value
        for name, value in os.environ.items()
        if (name in for_agents or not name.startswith("PROCTOR_")) and not (token and token in value)
    }
