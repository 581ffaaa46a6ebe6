"""What is recorded of one call, and when."""

import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fastapi import Request

from mlproctor import operations as ops
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.storage.tables import Role, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.trajectories import events, redaction
from mlproctor_controller.trajectories.events import Call
from mlproctor_gateway.http import errors
from mlproctor_gateway.operations.recorder import Recorder

_BRIDGES = ("ssh", "mcp")
_RUN_ID_CHARACTERS = 200


@dataclass
class CallRecord:
    recorder: Recorder
    caller: Caller
    via: str
    op: str | None = None
    run_id: str | None = None
    request: dict[str, Any] = field(default_factory=dict)
    run: Run | None = None
    """As the operation last saw it."""
    recorded_reply: ops.Reply | None = None
    """An answer that the operation has recorded in its own transaction."""
    started: float = field(default_factory=time.monotonic)

    def set_request(self, op: str | None, fields: Mapping[str, Any]) -> None:
        run_id = fields.get("run")
        if isinstance(run_id, str) and len(run_id) <= _RUN_ID_CHARACTERS and run_id.isprintable():
            self.run_id = run_id
        self.op = op
        self.request = {name: value for name, value in fields.items() if name not in ("run", "base64")}

    def call(self, outcome: dict[str, Any], *, folds: bool = False) -> Call | None:
        """A run's token answers for its own run, whichever it named."""
        run_id = self.caller.name if self.caller.role is Role.RUN else self.run_id
        if run_id is None or self.caller.role in (Role.AUDITOR, Role.WORKER):
            return None
        named = {} if self.run_id in (None, run_id) else {"run": self.run_id}
        return Call(
            run_id=run_id,
            caller=self.caller,
            via=self.via,
            op=self.op,
            said=redaction.of({"request": self.request | named, **outcome}),
            seconds=time.monotonic() - self.started,
            folds=folds,
            continued=self.recorded_reply is not None,
            run=self.run,
        )

    def record_in(self, tx: Transaction, run: Run, reply: ops.Reply) -> None:
        """In the transaction that the reply tells of, and as its last step."""

        def note(is_committed: bool) -> None:
            if is_committed:
                self.recorded_reply = reply

        if call := self.call({"observation": observation(reply)}):
            events.record(tx, [replace(call, run=run)])  # the row is not kept, since a rollback empties it
            tx.afterwards.insert(0, note)

    async def record_reply(self, observation: dict[str, Any], *, poll: bool = False) -> None:
        if call := self.call({"observation": observation}, folds=poll):
            self.recorder.note(call)
            await (self.recorder.keep_up() if poll else self.recorder.flush())

    async def catch_up(self) -> None:
        """Before an operation that records itself, so that it follows the run's earlier polls."""
        if self.run_id and self.recorder.holds(self.run_id):
            await self.recorder.flush()

    @contextlib.asynccontextmanager
    async def refusals(self) -> AsyncIterator[None]:
        try:
            yield
        except Exception as error:
            code, message = errors.explained(error)
            self.run = None  # what was rolled back may have changed it
            if call := self.call({"refusal": {"code": code, "error": message}}, folds=True):
                self.recorder.note(call)
                if not isinstance(error, errors.OUTAGES):
                    await self.recorder.flush()
            raise


def of(http: Request, caller: Caller) -> CallRecord:
    claimed = http.headers.get("x-proctor-via", "")
    return CallRecord(http.app.state.recorder, caller, claimed if claimed in _BRIDGES else "http")


def observation(reply: ops.Reply) -> dict[str, Any]:
    """With no token, and a file's content by its hash alone."""
    seen = reply.model_dump(mode="json", exclude={"token", "base64"})
    if isinstance(reply, ops.ReadReply):
        seen["bytes"] = len(reply.base64) // 4 * 3 - reply.base64[-2:].count("=")
    return seen
