"""Suites, kits and promotions."""

from mlproctor._admin import training
from mlproctor._admin.experiments import Abandonment
from mlproctor._admin.training import Challenge, KitHash, PromotionCell, RewardTasks, SuiteDeclaration
from mlproctor.operations import BeginReply
from mlproctor.training import Kit
from mlproctor_controller.auth.tokens import OPERATORS, Caller
from mlproctor_controller.lifecycle import begin
from mlproctor_controller.results import compute
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.storage.tables.training import Promotion, Suite
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry
from mlproctor_controller.training import kits, promotions, suites
from mlproctor_controller.training.promotions import Trial
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController
from mlproctor_scoring.audit.promotion import Decision, Rule

readers = auth.router(Role.TEAM, Role.AUDITOR)
owners = auth.router(Role.TEAM)
ROUTERS = [readers, owners]


# Subclasses, so that each has its plain name in the OpenAPI document.
class SuiteSummary(training.SuiteSummary[Rule]):
    pass


class PromotionSummary(training.PromotionSummary[Decision]):
    pass


class SuiteDetail(training.SuiteDetail[Rule, Decision]):
    promotions: list[PromotionSummary]


class PromotionDetail(training.PromotionDetail[Decision]):
    pass


@owners.post("/v1/suites")
def declare_suite(
    declaration: SuiteDeclaration, controller: TheController, caller: TheCaller
) -> SuiteSummary:
    """Split tasks into reward, promotion and final sets, and set the rule for promotions. Repeating it is safe."""
    with controller.write() as tx:
        return _suite(tx, caller, suites.declare(tx, caller, declaration))


@readers.get("/v1/suites")
def list_suites(controller: TheController, caller: TheCaller) -> list[SuiteSummary]:
    """List suites, newest first. A team sees its own and the operators'."""
    with controller.read() as tx:
        return [_suite(tx, caller, suite) for suite in suites.listing(tx, caller)]


@readers.get("/v1/suites/{suite}")
def read_suite(
    suite: str, controller: TheController, caller: TheCaller, team: str | None = None
) -> SuiteDetail:
    """Read a suite, with one team's promotions and champion. An operator or an auditor may name the `team`."""
    with controller.read() as tx:
        found = suites.find(tx, caller, suite)
        line = promotions.line(tx, caller.team if caller.role is Role.TEAM else team or found.team, found)
        return SuiteDetail(
            **dict(_suite(tx, caller, found)),
            champion=promotions.champion(tx, line),
            promotions=[_summary(tx, each) for each in line],
        )


@owners.post("/v1/reward-checks")
def check_reward_tasks(wanted: RewardTasks, controller: TheController, caller: TheCaller) -> RewardTasks:
    """Check that this token may begin reward runs of all these tasks. Nothing is stored."""
    with controller.read() as tx:
        suites.require_rewarding(tx, caller, wanted)
    return wanted


@owners.post("/v1/kits")
def store_kit(kit: Kit, controller: TheController, caller: TheCaller) -> KitHash:
    """Store a kit under its hash. Repeating it is safe."""
    with controller.write() as tx:
        return KitHash(sha256=kits.store(tx, caller, kit))


@readers.get("/v1/kits/{kit}")
def read_kit(kit: str, controller: TheController, caller: TheCaller) -> Kit:
    """Fetch a kit by its hash."""
    with controller.read() as tx:
        return kits.find(tx, caller, kit)


@owners.post("/v1/promotions")
def declare_promotion(challenge: Challenge, controller: TheController, caller: TheCaller) -> PromotionDetail:
    """Open a promotion, which compares a challenger with a suite's champion. Do this before any of their runs."""
    with controller.write() as tx:
        return _detail(tx, promotions.declare(tx, caller, challenge))


@readers.get("/v1/promotions/{promotion}")
def read_promotion(promotion: str, controller: TheController, caller: TheCaller) -> PromotionDetail:
    """Read a promotion, with each side's runs of each task and seed."""
    with controller.read() as tx:
        return _detail(tx, promotions.find(tx, caller, promotion))


@owners.post("/v1/promotions/{promotion}/runs")
def begin_trial(promotion: str, trial: Trial, controller: TheController, caller: TheCaller) -> BeginReply:
    """Begin one side's run of a task and seed, or resume it if it is live."""
    with controller.write() as tx:
        return begin.begin_in_promotion(tx, caller, promotion, trial)


@owners.post("/v1/promotions/{promotion}/decide")
def decide_promotion(promotion: str, controller: TheController, caller: TheCaller) -> PromotionDetail:
    """Apply the declared rule to the logged results. Every run must have a score."""
    with controller.write() as tx:
        found = promotions.find(tx, caller, promotion, lock=True)
        promotions.decide(tx, caller, found)
        return _detail(tx, found)


@owners.post("/v1/promotions/{promotion}/abandon")
def abandon_promotion(
    promotion: str, abandonment: Abandonment, controller: TheController, caller: TheCaller
) -> PromotionDetail:
    """Reject the challenger without a comparison."""
    with controller.write() as tx:
        found = promotions.find(tx, caller, promotion, lock=True)
        promotions.abandon(tx, caller, found, abandonment.reason)
        return _detail(tx, found)


def _suite(tx: Transaction, caller: Caller, suite: Suite) -> SuiteSummary:
    entry = suites.declared(tx, suite)
    final = [task for task in entry.final if caller.covers(task)]
    if caller.role is Role.TEAM and suite.team == OPERATORS:  # an official task's id can name its source
        known = {version.task_id for version in registry.listing(tx, caller)}
        final = [task for task in final if task in known]
    return SuiteSummary.model_validate(
        entry.model_dump()
        | {"id": suite.id, "final": final, "declared_at": entry.at, "log_index": suite.position}
    )


def _summary(tx: Transaction, promotion: Promotion) -> PromotionSummary:
    end = promotions.decided(tx, promotion)
    state = end and ("abandoned" if end.abandoned else "accepted" if end.decision.accepted else "rejected")
    return PromotionSummary.model_validate(
        promotions.declared(tx, promotion).model_dump()
        | {
            "id": promotion.id,
            "state": state or "open",
            "decision": end and end.decision,
            "log_index": promotion.position,
            "decision_log_index": promotion.decision_position,
        }
    )


def _detail(tx: Transaction, promotion: Promotion) -> PromotionDetail:
    cells = []
    for trial, cell in promotions.cells(tx, promotion).items():
        result = compute.current(tx, cell.attempts[-1]) if cell.attempts else None
        cells.append(
            PromotionCell(
                **dict(trial),
                state=cell.state(tx),
                runs=[run.id for run in cell.attempts],
                score=float(result.score) if result and result.score else None,
            )
        )
    return PromotionDetail(**dict(_summary(tx, promotion)), cells=cells)
