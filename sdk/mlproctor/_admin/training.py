"""Suites, kits and promotions. A suite's rule and a promotion's decision are parts of the log, which scoring owns."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from mlproctor._admin.experiments import Abandonment, CellState
from mlproctor._admin.fields import Name, Seeds, Sha256, TaskId
from mlproctor._admin.resource import Resource, unchecked
from mlproctor._client.blocking import Client
from mlproctor._client.wire import segment
from mlproctor._terms import EXPERIMENT_RUNS
from mlproctor.operations import DEFAULT_SEED, NOT_BOOLEAN, BeginReply
from mlproctor.training import Kit

RuleT = TypeVar("RuleT", bound=BaseModel)
DecisionT = TypeVar("DecisionT", bound=BaseModel)
_Tasks = Annotated[list[Name], Field(max_length=EXPERIMENT_RUNS)]


_Points = Annotated[float, Field(ge=0, le=100), NOT_BOOLEAN]


class SuiteDeclaration(BaseModel):
    # A misspelt `final` must not leave its tasks unguarded.
    model_config = ConfigDict(extra="forbid")

    id: TaskId
    reward: _Tasks = []
    promotion: _Tasks = []
    final: _Tasks = []
    seeds: Seeds = [DEFAULT_SEED]
    min_gain: _Points = 1.0
    max_task_loss: _Points | None = None
    max_p_value: Annotated[float, Field(gt=0, le=1), NOT_BOOLEAN] | None = None


class RewardTasks(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tasks: _Tasks
    suite: Name | None = None


class Challenge(BaseModel):
    model_config = ConfigDict(extra="forbid")

    suite: Name
    champion: Sha256
    challenger: Sha256
    rationale: Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=2000)] = ""
    model: Name | None = None
    effort: Name | None = None
    agent_sha256: Sha256 | None = None


class Side(StrEnum):
    CHAMPION = "champion"
    CHALLENGER = "challenger"


class SuiteSummary(BaseModel, Generic[RuleT]):
    id: str
    team: str
    reward: list[str]
    promotion: list[str]
    final: list[str]
    seeds: list[int]
    rule: RuleT
    declared_at: datetime
    log_index: int


class PromotionSummary(BaseModel, Generic[DecisionT]):
    id: str
    suite: str
    team: str
    round: int
    state: Literal["open", "accepted", "rejected", "abandoned"]
    champion: str
    challenger: str
    rationale: str
    model: str | None
    effort: str | None
    agent_sha256: str | None
    decision: DecisionT | None
    log_index: int
    decision_log_index: int | None


class SuiteDetail(SuiteSummary[RuleT], Generic[RuleT, DecisionT]):
    champion: str | None
    promotions: Sequence[PromotionSummary[DecisionT]]


class PromotionCell(BaseModel):
    task: str
    seed: int
    side: Side
    state: CellState
    runs: list[str]
    score: float | None


class PromotionDetail(PromotionSummary[DecisionT], Generic[DecisionT]):
    cells: list[PromotionCell]


class KitHash(BaseModel):
    sha256: str


class Kits(Resource):
    def store(self, kit: Kit) -> str:
        return self._post(KitHash, "/v1/kits", kit.model_dump()).sha256

    def read(self, sha256: str) -> Kit:
        return self._get(Kit, f"/v1/kits/{segment(sha256)}")


class Training(Resource, Generic[RuleT, DecisionT]):
    def __init__(self, client: Client, rule: type[RuleT], decision: type[DecisionT]) -> None:
        super().__init__(client)
        self._summary: type[SuiteSummary[RuleT]] = SuiteSummary[rule]  # type: ignore[valid-type]
        self._suite: type[SuiteDetail[RuleT, DecisionT]] = SuiteDetail[rule, decision]  # type: ignore[valid-type]
        self._promotion: type[PromotionDetail[DecisionT]] = PromotionDetail[decision]  # type: ignore[valid-type]

    def declare_suite(self, declaration: SuiteDeclaration) -> SuiteSummary[RuleT]:
        return self._post(self._summary, "/v1/suites", declaration)

    def suites(self) -> list[SuiteSummary[RuleT]]:
        return self._get(list[self._summary], "/v1/suites")  # type: ignore[name-defined]

    def suite(self, suite: str, team: str | None = None) -> SuiteDetail[RuleT, DecisionT]:
        return self._get(self._suite, f"/v1/suites/{segment(suite)}", team=team)

    def check_reward_tasks(self, tasks: list[str], suite: str | None) -> RewardTasks:
        return self._post(RewardTasks, "/v1/reward-checks", unchecked(RewardTasks, tasks=tasks, suite=suite))

    def declare_promotion(self, challenge: Challenge) -> PromotionDetail[DecisionT]:
        return self._post(self._promotion, "/v1/promotions", challenge)

    def promotion(self, promotion: str) -> PromotionDetail[DecisionT]:
        return self._get(self._promotion, f"/v1/promotions/{segment(promotion)}")

    def begin_trial(self, promotion: str, cell: PromotionCell) -> BeginReply:
        trial = cell.model_dump(include={"task", "seed", "side"})
        return self._post(BeginReply, f"/v1/promotions/{segment(promotion)}/runs", trial)

    def decide(self, promotion: str) -> PromotionDetail[DecisionT]:
        return self._post(self._promotion, f"/v1/promotions/{segment(promotion)}/decide")

    def abandon(self, promotion: str, reason: str) -> PromotionDetail[DecisionT]:
        request = unchecked(Abandonment, reason=reason)
        return self._post(self._promotion, f"/v1/promotions/{segment(promotion)}/abandon", request)
