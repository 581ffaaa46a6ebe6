"""How much of this gateway one caller may use: its open requests, the bytes that they hold, and their rate.

These bounds protect the process, so each gateway counts for itself. Only the event loop touches the counts.

They decide no result, and a shared count would cost every call a round trip.
"""

import time
from dataclasses import dataclass

from starlette.requests import Request

from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.limits import Allowance
from mlproctor_controller.storage.tables import Role

# An ordinary call is never refused for the bytes that others hold.
_UNCOUNTED_BYTES = 16 * 1024


@dataclass(slots=True)
class _Account:
    holder: str
    allowance: Allowance
    credit: float
    """The requests that it could make at once, as of `credited_at`."""
    credited_at: float
    open_requests: int = 0
    held_bytes: int = 0

    def refusal(self, excess: str) -> Refusal:
        return Refusal(Code.RATE_LIMITED, f"{self.holder} may {excess}; try again in a second")


class Accounts:
    def __init__(self) -> None:
        self._accounts: dict[tuple[str, str], _Account] = {}
        self._forgot_at = time.monotonic()
        self.uploading: dict[str, int] = {}
        """The bytes of each run's unfinished uploads."""

    def of(self, caller: Caller | None, address: str) -> list[_Account]:
        """More run tokens gain nothing: a run has one account, and shares another with the runs begun beside it."""
        if caller is None:
            return [self._account("an address with no token", address, limits.RUN_ALLOWANCE)]
        if caller.role is Role.RUN:
            return [
                self._account("a run", caller.name, limits.RUN_ALLOWANCE),
                self._account("the runs that one token began", caller.root_id, limits.ALL_RUNS_ALLOWANCE),
            ]
        allowance = limits.WORKER_ALLOWANCE if caller.role is Role.WORKER else limits.TOKEN_ALLOWANCE
        return [self._account("a token", caller.token_id, allowance)]

    def of_model_calls(self, caller: Caller) -> list[_Account]:
        return [self._account("a run's model calls", caller.name, limits.RUN_ALLOWANCE)]

    def _account(self, holder: str, key: str, allowance: Allowance) -> _Account:
        now = time.monotonic()
        if now - self._forgot_at > limits.BURST_SECONDS:
            self._forget_idle(now)
        most = allowance.rate * limits.BURST_SECONDS
        if (account := self._accounts.get((holder, key))) is None:
            account = self._accounts[holder, key] = _Account(holder, allowance, most, now)
        account.credit = min(most, account.credit + allowance.rate * (now - account.credited_at))
        account.credited_at = now
        return account

    def _forget_idle(self, now: float) -> None:
        """Such an account is as good as new."""
        self._forgot_at = now
        self._accounts = {
            key: account
            for key, account in self._accounts.items()
            if account.open_requests or now - account.credited_at < limits.BURST_SECONDS
        }


class Usage:
    """What one request uses, from when its caller is known until its answer has left."""

    def __init__(self, accounts: Accounts) -> None:
        self._all = accounts
        self._accounts: list[_Account] = []
        self._held = self._uploaded = 0
        self._run_id = ""

    def admit(self, caller: Caller | None, address: str) -> None:
        self._enter(self._all.of(caller, address))

    def become_model_call(self, caller: Caller) -> None:
        """It lasts for minutes, so it must not use up what its run's operations, or other runs, are allowed."""
        held = self._held
        self.release()
        self._accounts, self._held = [], 0
        self._enter(self._all.of_model_calls(caller))
        self.hold(held)

    def _enter(self, accounts: list[_Account]) -> None:
        for account in accounts:
            if account.open_requests >= account.allowance.open_requests:
                raise account.refusal(f"have at most {account.allowance.open_requests:,} requests open")
            if account.credit < 1:
                raise account.refusal(f"make at most {account.allowance.rate:,} requests a second")
        for account in accounts:
            account.open_requests += 1
            account.credit -= 1
        self._accounts = accounts

    def hold(self, size: int) -> None:
        """The request now holds this much memory in all. One that is alone is bounded by its route instead."""
        if size <= max(self._held, _UNCOUNTED_BYTES):
            return
        for account in self._accounts:
            others = account.held_bytes - self._held
            if others and others + size > account.allowance.held_bytes:
                raise account.refusal(
                    f"hold at most {account.allowance.held_bytes // limits.MIB} MiB in open requests"
                )
        for account in self._accounts:
            account.held_bytes += size - self._held
        self._held = size

    def upload(self, run_id: str, size: int, quota: int) -> None:
        """The request has now brought this much for the run. Uploads that each fit must not fill the disk together."""
        others = self._all.uploading.get(run_id, 0) - self._uploaded
        if others and others + size > quota:
            raise Refusal(
                Code.RATE_LIMITED,
                f"a run's unfinished uploads may hold at most {quota:,} bytes in all; try again when one has ended",
            )
        self._run_id, self._uploaded = run_id, size
        self._all.uploading[run_id] = others + size

    def release(self) -> None:
        for account in self._accounts:
            account.open_requests -= 1
            account.held_bytes -= self._held
        if self._run_id and (left := self._all.uploading.pop(self._run_id, 0) - self._uploaded):
            self._all.uploading[self._run_id] = left


def of(request: Request) -> Usage:
    usage: Usage = request.scope["usage"]
    return usage
