"""An experiment as the log has it. The service and a verifier derive its files and totals by this same code."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from mlproctor_scoring.aggregate import aggregate_experiment
from mlproctor_scoring.audit import metered
from mlproctor_scoring.audit.entries import (
    EXTERNAL,
    HOSTED,
    Declared,
    DeclaredTask,
    ModelLimits,
    Resulted,
    Totals,
)
from mlproctor_scoring.canonical import canonical_sha256

ALL_WITHDRAWN = "all_tasks_withdrawn"
NO_TASK_SCORES = "no_task_has_a_board"


class ModelUse(BaseModel):
    model: str | None
    effort: str | None
    runs: int


class AgentUse(BaseModel):
    mode: str
    id: str | None
    sha256: str | None
    files_sha256: str | None
    runs: int


@dataclass(frozen=True)
class ExperimentLog:
    declared: Declared
    results: Sequence[Resulted]
    """One for each finished run, in the order in which they were begun: its latest."""
    withdrawn: frozenset[str]
    snapshots: Mapping[str, str | None]
    """By task id: the declared snapshot, or its latest correction."""

    def tasks(self) -> list[DeclaredTask]:
        return [task for task in self.declared.tasks if task.id not in self.withdrawn]

    def with_board(self) -> list[DeclaredTask]:
        """The tasks that the overall score is of. One with no board is left out, and is not a zero."""
        return [task for task in self.tasks() if self.snapshots[task.id]]

    def boardless(self) -> list[str]:
        return [task.id for task in self.tasks() if not self.snapshots[task.id]]

    def standing(self) -> dict[tuple[str, int], Resulted]:
        """The last attempt at each task and seed that still counts, in the declared order."""
        last = {(result.task, result.seed): result for result in self.results}
        cells = ((task.id, seed) for task in self.tasks() for seed in self.declared.seeds)
        return {cell: last[cell] for cell in cells if cell in last}

    def replaced(self) -> list[Resulted]:
        last = {(result.task, result.seed): result.run for result in self.results}
        return [result for result in self.results if result.run != last[result.task, result.seed]]

    def models(self) -> list[ModelUse]:
        """Of the runs that count. There can be several only if the profile leaves the model or effort open."""
        used = Counter((result.model, result.effort) for result in self.standing().values())
        return [ModelUse(model=model, effort=effort, runs=runs) for (model, effort), runs in used.items()]

    def agents(self) -> list[AgentUse]:
        """Of the runs that count."""
        named = (result.agent for result in self.standing().values())
        used = Counter((each.mode, each.id, each.sha256, each.files_sha256) for each in named)
        return [
            AgentUse(mode=mode, id=name, sha256=sha256, files_sha256=files, runs=runs)
            for (mode, name, sha256, files), runs in used.items()
        ]

    def weights(self) -> list[str]:
        """The sets of pretrained weights that its runs had. The service gives them all the same one, or none."""
        return sorted({result.weights_sha256 for result in self.results if result.weights_sha256})

    def agent_mode(self) -> str:
        """Hosted only if every run that counts is. With no such run, it is as it was declared."""
        modes = {each.mode for each in self.agents()} or {HOSTED if self.declared.hosting else EXTERNAL}
        return HOSTED if modes == {HOSTED} else EXTERNAL

    def mixes_modes(self) -> bool:
        """Its score is then a mean of hosted and external runs, which never share a ranking."""
        return len({each.mode == HOSTED for each in self.agents()}) > 1

    def model_usage(self) -> metered.Metered | None:
        return metered.summary(self.results, self.standing().values())

    def model_limits(self) -> ModelLimits | None:
        hosting = self.declared.hosting
        if hosting is None or hosting.model is None:
            return None
        return ModelLimits(**hosting.model_dump(include=set(ModelLimits.model_fields)))

    def files(self) -> tuple[dict[str, Any], list[dict[str, Any]], list[dict[str, Any]]]:
        """The manifest, tasks and results that `aggregate_experiment` takes."""
        identity = {
            "experiment_id": self.declared.experiment,
            "system_id": self.declared.system_id,
            "profile_manifest_sha256": self.declared.profile_manifest_sha256,
            "protocol_sha256": self.declared.protocol_sha256,
        }
        provenance = {
            task.id: {"track": task.track.value, "test_set_id": task.test_set_id}
            for task in self.with_board()
        }
        manifest = identity | {
            "frozen": True,
            "closed": True,
            "expected_task_ids": list(provenance),
            "seeds": list(self.declared.seeds),
        }
        tasks = [
            {"id": task.id, "tier": task.tier.value, "snapshot_sha256": self.snapshots[task.id]}
            | provenance[task.id]
            for task in self.with_board()
        ]
        results = [
            {
                **identity,
                **provenance[result.task],
                "task_id": result.task,
                "seed": result.seed,
                "run": result.run,
                "status": result.status.value,
                "score": None if result.score is None else float(result.score),
                "snapshot_sha256": result.snapshot_sha256,
            }
            for result in self.standing().values()
            if result.task in provenance
        ]
        return manifest, tasks, results

    def aggregate(self, *, bootstrap: bool = False) -> dict[str, Any]:
        if not self.with_board():
            return {"status": NO_TASK_SCORES if self.tasks() else ALL_WITHDRAWN, "overall": None}
        return aggregate_experiment(*self.files(), partial_tiers=True, bootstrap=bootstrap)

    def totals(self) -> Totals:
        manifest, tasks, results = self.files()
        figures = self.aggregate()
        expected = len(self.tasks()) * len(self.declared.seeds)
        return Totals(
            status=figures["status"],
            overall=None if figures["overall"] is None else repr(figures["overall"]),
            tier_means={tier: repr(value) for tier, value in figures.get("tier_means", {}).items()},
            expected_runs=expected,
            missing_runs=expected - len(self.standing()),
            withdrawn=sorted(self.withdrawn),
            snapshots=dict(self.snapshots),
            manifest_sha256=canonical_sha256(manifest),
            tasks_sha256=canonical_sha256(tasks),
            results_sha256=canonical_sha256(results),
            model_usage=metered.total(self.results),
        )
