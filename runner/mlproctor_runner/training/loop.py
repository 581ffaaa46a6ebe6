"""The self-improvement loop. The service holds the line of champions, and makes every decision."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from mlproctor import _wire
from mlproctor import operations as ops
from mlproctor._admin.client import AdminClient
from mlproctor.agents.chat._client import reveals_key
from mlproctor.training import Kit
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.remote import segment
from mlproctor_runner.agents.locking import alone
from mlproctor_runner.agents.pool import AgentPool, ModelLost
from mlproctor_runner.training import proposers
from mlproctor_runner.training.proposers import NoProposal, Proposal, Proposer
from mlproctor_runner.training.rollouts import EPISODES, Rollout, roll_out

_MOST_RERUNS = 2


def fetch_kit(remote: AdminClient, sha256: str) -> Kit:
    kit = remote.kits.read(sha256)
    if kit.sha256 != sha256:
        raise CommandError(f"the service's kit {sha256} does not have that hash; tell the operator")
    return kit


def store_kit(remote: AdminClient, kit: Kit) -> str:
    for name, file in kit.files.items():
        if reveals_key(file.content):
            raise CommandError(
                f"the kit's {name} holds a model's key, and a stored kit is kept for good; take it out"
            )
    return remote.kits.store(kit)


class Loop:
    def __init__(self, player: AgentPool, suite: str, first: Kit | None, folder: Path) -> None:
        self._player, self._remote, self._name, self._folder = player, player.remote, suite, folder
        self._look()
        line = {each[side] for each in self._suite["promotions"] for side in ("champion", "challenger")}
        if not self._suite["promotion"]:
            raise CommandError(f"the suite {suite} has no promotion tasks to compare kits on")
        if first and line and first.sha256 not in line:
            raise CommandError(
                f"the suite has a champion, {self._suite['champion']}, and --kit is none of its line; leave --kit "
                "out, or enter it with --challenger"
            )
        if not line and first is None:
            raise CommandError(f"the suite {suite} has no champion yet; name the first with --kit")
        self.champion = fetch_kit(self._remote, self._suite["champion"]) if line or not first else first

    def run(self, proposer: Proposer, rounds: int, episodes: int) -> Iterator[Any]:
        """Each promotion, once it is decided."""
        for _ in range(rounds):
            try:
                yield self._resume() or self._challenge(self._propose(proposer, episodes))
            except NoProposal as cause:
                self._player.say(f"No challenger this time: {cause}")

    def enter(self, proposal: Proposal) -> Iterator[Any]:
        if earlier := self._resume():
            yield earlier
        if not earlier or earlier["challenger"] != proposal.kit.sha256:
            try:
                yield self._challenge(proposal)
            except NoProposal as cause:
                raise CommandError(str(cause)) from None

    def _resume(self) -> Any:
        """Finish the promotion that an earlier command left open, if there is one."""
        last = next((each for each in self._suite["promotions"] if each["state"] == "open"), None)
        if last is None:
            return None
        if last["agent_sha256"] not in (None, self._player.agent_sha256):
            raise CommandError(
                f"{last['id']} is open, and was begun with another agent or other options; give the same ones, or use "
                f"`proctor promotion abandon {last['id']}`"
            )
        self._player.say(f"round {last['round']}: taking up {last['id']}")
        return self._contest(self._remote.get(f"/v1/promotions/{last['id']}"))

    def _propose(self, proposer: Proposer, episodes: int) -> Proposal:
        if not self._suite["reward"]:
            raise CommandError(f"the suite {self._name} has no reward tasks to learn from; use --challenger")
        number = len(self._suite["promotions"]) + 1
        plan = Rollout(self._suite["reward"], self._suite["seeds"][:1], episodes, self._name)
        folder = self._folder / f"round-{number}"
        roll_out(self._player, plan, self.champion, folder)
        if not (told := proposers.feedback(folder / EPISODES)):
            raise CommandError(f"the infrastructure failed in every episode; remove {folder} to retry")
        return proposer(self.champion, told, number)

    def _challenge(self, proposal: Proposal) -> Any:
        pair = (self.champion.sha256, proposal.kit.sha256)
        if pair[0] == pair[1]:
            raise NoProposal("the challenger is the champion's own kit")
        for each in self._suite["promotions"]:
            if (each["champion"], each["challenger"]) == pair:
                raise NoProposal(f"this challenger had its turn in round {each['round']}")
        challenge = {
            "suite": self._name,
            "champion": store_kit(self._remote, self.champion),
            "challenger": store_kit(self._remote, proposal.kit),
            "rationale": proposal.rationale.replace("\0", "")[:2000],
            "model": self._player.model,
            "agent_sha256": self._player.agent_sha256,
        }
        return self._contest(self._remote.post("/v1/promotions", challenge))

    def _look(self) -> None:
        self._suite = self._remote.get(f"/v1/suites/{segment(self._name)}")

    def _contest(self, promotion: Any) -> Any:
        with alone(self._player.url, promotion["id"]):
            return self._play_out(promotion)

    def _play_out(self, promotion: Any) -> Any:
        route = f"/v1/promotions/{promotion['id']}"
        kits = {"champion": self.champion, "challenger": fetch_kit(self._remote, promotion["challenger"])}

        def play(cell: Any) -> None:
            trial = {name: cell[name] for name in ("task", "seed", "side")}
            try:
                self._player.play(
                    f"{cell['side']} on {cell['task']} seed {cell['seed']}",
                    lambda: _wire.parsed(ops.BeginReply, self._remote.post(f"{route}/runs", trial)),
                    kits[cell["side"]],
                    self._folder,
                    may_crash=cell["side"] == "challenger",
                )
            except ModelLost as lost:
                self._abandon(promotion, str(lost))

        self._require_none_lapsed(promotion)
        for _ in range(1 + _MOST_RERUNS):
            self._player.each(play, _unresolved(promotion))
            promotion = self._remote.get(route)
        self._require_none_lapsed(promotion)
        if _unresolved(promotion):
            raise CommandError(
                f"the infrastructure failed again in each of {_MOST_RERUNS} reruns, so nothing was decided; mend the "
                "cause, and run this command again"
            )
        promotion = self._remote.post(f"{route}/decide")
        if promotion["state"] == "accepted":
            self.champion = kits["challenger"]
        self._look()
        return promotion

    def _require_none_lapsed(self, promotion: Any) -> None:
        for cell in promotion["cells"]:
            is_counted = cell["state"] in ("live", "done")
            if is_counted and self._player.lapsed(run := cell["runs"][-1], self._folder):
                self._abandon(promotion, f"the {cell['side']}'s {run} closed while it had no agent")

    def _abandon(self, promotion: Any, fault: str) -> NoReturn:
        """The service would count that run's score, and a fault must not crown a kit."""
        self._remote.post(f"/v1/promotions/{promotion['id']}/abandon", {"reason": fault})
        raise CommandError(f"{fault}, so {promotion['id']} was abandoned and the champion stays") from None


def _unresolved(promotion: Any) -> list[Any]:
    """Live runs first: their clocks are running."""
    left = [cell for cell in promotion["cells"] if cell["state"] not in ("done", "withdrawn")]
    return sorted(left, key=lambda cell: cell["state"] != "live")
