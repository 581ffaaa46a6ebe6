"""The self-improvement loop. The service holds the line of champions, and makes every decision."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NoReturn

from mlproctor._admin.client import AdminClient
from mlproctor._admin.experiments import CellState
from mlproctor._admin.resource import unchecked
from mlproctor._admin.training import Challenge, PromotionCell, PromotionDetail, Side
from mlproctor.agents.chat._client import reveals_key
from mlproctor.training import Kit
from mlproctor_runner.agents.journal import Journal
from mlproctor_runner.agents.locking import alone
from mlproctor_runner.agents.pool import RESOLVED, AgentPool, PlannedRun
from mlproctor_runner.errors import ModelLost, RunnerError
from mlproctor_runner.training import proposers
from mlproctor_runner.training.proposers import NoProposal, Proposal, Proposer
from mlproctor_runner.training.rollouts import EPISODES, Rollout, roll_out
from mlproctor_scoring.audit.promotion import Decision, Rule

Promotion = PromotionDetail[Decision]


def fetch_kit(client: AdminClient, sha256: str) -> Kit:
    kit = client.kits.read(sha256)
    if kit.sha256 != sha256:
        raise RunnerError(f"the service's kit {sha256} does not have that hash; tell the operator")
    return kit


def store_kit(client: AdminClient, kit: Kit) -> str:
    for name, file in kit.files.items():
        if reveals_key(file.content):
            raise RunnerError(
                f"the kit's {name} holds a model's key, and a stored kit is kept permanently; remove the key"
            )
    return client.kits.store(kit)


class Loop:
    def __init__(self, pool: AgentPool, suite: str, first: Kit | None, folder: Path) -> None:
        self._pool, self._client, self._name, self._folder = pool, pool.client, suite, folder
        self._training, self._journal = pool.client.training(Rule, Decision), Journal(folder)
        self._look()
        line = {kit for each in self._suite.promotions for kit in (each.champion, each.challenger)}
        if not self._suite.promotion:
            raise RunnerError(f"the suite {suite} has no promotion tasks to compare kits on")
        if first and line and first.sha256 not in line:
            raise RunnerError(
                f"the suite already has a champion, {self._suite.champion}, and --kit has never been its "
                "champion; leave --kit out, or try that kit with --challenger"
            )
        if line and self._suite.champion:
            self.champion = fetch_kit(self._client, self._suite.champion)
        elif first:
            self.champion = first
        else:
            raise RunnerError(f"the suite {suite} has no champion yet; name the first with --kit")

    def run(self, proposer: Proposer, rounds: int, episodes: int) -> Iterator[Promotion]:
        """Each promotion, once it is decided."""
        for _ in range(rounds):
            try:
                yield self._resume() or self._challenge(self._propose(proposer, episodes))
            except NoProposal as cause:
                self._pool.progress(f"No challenger this time: {cause}")

    def enter(self, proposal: Proposal) -> Iterator[Promotion]:
        if earlier := self._resume():
            yield earlier
        if not earlier or earlier.challenger != proposal.kit.sha256:
            try:
                yield self._challenge(proposal)
            except NoProposal as cause:
                raise RunnerError(str(cause)) from None

    def _resume(self) -> Promotion | None:
        """Finish the promotion that an earlier command left open, if there is one."""
        last = next((each for each in self._suite.promotions if each.state == "open"), None)
        if last is None:
            return None
        if last.agent_sha256 not in (None, self._pool.supervisor.agent_sha256):
            raise RunnerError(
                f"{last.id} is open, and was begun with another agent or other options; give the same ones, or use "
                f"`proctor promotion abandon {last.id}`"
            )
        self._pool.progress(f"round {last.round}: resuming {last.id}")
        return self._contest(self._training.promotion(last.id))

    def _propose(self, proposer: Proposer, episodes: int) -> Proposal:
        if not self._suite.reward:
            raise RunnerError(f"the suite {self._name} has no reward tasks to learn from; use --challenger")
        number = len(self._suite.promotions) + 1
        plan = Rollout(self._suite.reward, self._suite.seeds[:1], episodes, self._name)
        folder = self._folder / f"round-{number}"
        roll_out(self._pool, plan, self.champion, folder)
        if not (told := proposers.feedback(folder / EPISODES)):
            raise RunnerError(f"the infrastructure failed in every episode; remove {folder} to retry")
        return proposer(self.champion, told, number)

    def _challenge(self, proposal: Proposal) -> Promotion:
        pair = (self.champion.sha256, proposal.kit.sha256)
        if pair[0] == pair[1]:
            raise NoProposal("the challenger is the champion's own kit")
        for each in self._suite.promotions:
            if (each.champion, each.challenger) == pair:
                raise NoProposal(f"this challenger was already tried in round {each.round}")
        challenge = unchecked(
            Challenge,
            suite=self._name,
            champion=store_kit(self._client, self.champion),
            challenger=store_kit(self._client, proposal.kit),
            rationale=proposal.rationale.replace("\0", "")[:2000],
            model=self._pool.supervisor.settings.model,
            agent_sha256=self._pool.supervisor.agent_sha256,
        )
        return self._contest(self._training.declare_promotion(challenge))

    def _look(self) -> None:
        self._suite = self._training.suite(self._name)

    def _contest(self, promotion: Promotion) -> Promotion:
        with alone(self._pool.supervisor.url, promotion.id):
            return self._play_out(promotion)

    def _play_out(self, promotion: Promotion) -> Promotion:
        kits = {Side.CHAMPION: self.champion, Side.CHALLENGER: fetch_kit(self._client, promotion.challenger)}

        def planned(cell: PromotionCell) -> PlannedRun:
            begin = partial(self._training.begin_trial, promotion.id, cell)
            return PlannedRun(
                _label(cell), begin, cell.state, kits[cell.side], may_crash=cell.side is Side.CHALLENGER
            )

        self._require_no_fault(promotion)
        try:
            played = self._pool.play([planned(cell) for cell in promotion.cells], journal=self._journal)
        except ModelLost as lost:
            self._abandon(promotion, str(lost))
        promotion = self._training.promotion(promotion.id)
        self._require_no_fault(promotion)
        if shortfall := played.shortfall([_label(c) for c in promotion.cells if c.state in RESOLVED]):
            raise RunnerError(f"nothing was decided, because {shortfall}")
        promotion = self._training.decide(promotion.id)
        if promotion.state == "accepted":
            self.champion = kits[Side.CHALLENGER]
        self._look()
        return promotion

    def _require_no_fault(self, promotion: Promotion) -> None:
        for cell in promotion.cells:
            if cell.state in (CellState.LIVE, CellState.DONE):
                run = self._client.run(cell.runs[-1])
                if fault := self._journal.fault(run):
                    self._abandon(promotion, f"the {cell.side}'s {run.id} {fault}")

    def _abandon(self, promotion: Promotion, fault: str) -> NoReturn:
        """The service would count that run's score, and a fault must not crown a kit."""
        self._training.abandon(promotion.id, fault)
        raise RunnerError(f"{fault}, so {promotion.id} was abandoned and the champion stays") from None


def _label(cell: PromotionCell) -> str:
    return f"{cell.side} on {cell.task} seed {cell.seed}"
