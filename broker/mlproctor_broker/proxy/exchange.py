"""One reserved call, from the endpoint's first byte to the agent's last.

The end of a reply is held back until the call is settled, and until any outage is on record. So whatever the agent
does next, the service already knows what happened.
"""

import asyncio
import contextlib
import itertools
import re
import time
from collections.abc import AsyncIterator

import httpx2
import pydantic_core
from starlette.types import Send

from mlproctor_broker.proxy import endpoints, replies, trials
from mlproctor_broker.proxy.endpoints import Endpoints
from mlproctor_broker.proxy.extensions import Counts
from mlproctor_broker.proxy.health import Health
from mlproctor_broker.proxy.keys import Key
from mlproctor_broker.proxy.ledger import Ledger
from mlproctor_broker.proxy.requests import Request
from mlproctor_broker.proxy.trials import Verdict
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.models import outcomes
from mlproctor_controller.models.budgets import Reservation
from mlproctor_controller.models.outcomes import Ending, Outcome
from mlproctor_controller.schemas import model_calls
from mlproctor_controller.schemas.model_calls import Answer

GRACE_SECONDS = 2
"""After the agent hangs up, for a reply that is nearly over to bring its exact usage."""
SUSPECT_SILENCE_SECONDS = 60
_LIMIT_REFUSED = re.compile(rb"max_(completion_|output_)?tokens|maximum context length")
_LEAST_OWN_LIMIT = 512


class _TooLong(Exception):
    pass


class Exchange:
    def __init__(self, route: str, request: Request, call: Reservation, send: Send) -> None:
        self._route, self._request, self._call, self._send = route, request, call, send
        self._api, self._model = request.api, call.model
        self._began = self._heard_at = time.monotonic()
        self._first_byte: float | None = None
        self._deliveries = 0
        self._sent = b""
        self._status: int | None = None
        self._reply: object = None
        self._reader: replies.Reader | None = None
        self._ending = Ending.BROKEN
        self._is_suspect = False
        self._is_streaming = False
        self._answer: Answer | None = None
        self._tail = b""
        """What is held back: a whole answer, or the end of a stream."""

    async def run(
        self, vendors: Endpoints, ledger: Ledger, health: Health, counts: Counts, gone: asyncio.Future[None]
    ) -> None:
        carrying = asyncio.create_task(self._carry(vendors, health))
        watching = asyncio.create_task(self._watch_silence(health))

        closed = asyncio.get_running_loop().create_future()
        ledger.keep(self._call, lambda: None if closed.done() else closed.set_result(None), self._if_lost)
        try:
            await asyncio.wait([carrying, gone, closed], return_when=asyncio.FIRST_COMPLETED)
            if not carrying.done():
                watching.cancel()
                is_hung = await self._hear_out(carrying, health)
                if carrying.cancel():
                    self._ending = Ending.BROKEN if is_hung else Ending.ABANDONED
                    self._fail("the run has closed, so its call was stopped")
                await asyncio.wait([carrying])
                if self._is_suspect:  # only a call in flight keeps the run from its result
                    await self._suspect(health)
                    self._is_suspect = False
            if not carrying.cancelled():
                carrying.result()
            if self._ending is Ending.ANSWERED:
                health.heard(self._model, self._began)
            if time.monotonic() - self._began > GRACE_SECONDS:  # a result may be waiting for this witness
                with contextlib.suppress(Refusal):
                    await health.report()
        finally:
            carrying.cancel()
            watching.cancel()
            outcome = await ledger.settle(self._call, self._outcome)
        if self._ending is Ending.ANSWERED and (used := outcomes.reported(self._api, outcome.usage)):
            counts.note(self._request, self._call.max_output, used.input)
        if self._is_suspect:
            await self._suspect(health)
        if self._answer:
            await self._answer.send(self._send)
        else:
            await self._send(model_calls.piece(self._tail, is_last=True))

    async def _watch_silence(self, health: Health) -> None:
        """An endpoint that hangs never fails a call, and the agent would give up before we did."""
        while True:
            await asyncio.sleep(SUSPECT_SILENCE_SECONDS)
            if time.monotonic() - self._heard_at >= SUSPECT_SILENCE_SECONDS:
                await self._suspect(health)

    async def _hear_out(self, carrying: asyncio.Task[None], health: Health) -> bool:
        """Nobody waits for the call now. Gives whether its endpoint was failing.

        A server that is writing a stream notices when we hang up. A silent one may work on unseen, and the trial would
        wait behind that work. So a silent call stays open as a witness, until it delivers or a trial is answered.
        """
        witness: asyncio.Task[bool] | None = None
        flowing, is_last = 0, False
        try:
            for look in itertools.count(1):
                before = self._deliveries
                await asyncio.wait([carrying], timeout=GRACE_SECONDS / 2)
                flowing = flowing + 1 if self._deliveries > before else 0
                if carrying.done() or flowing == 2 or is_last:
                    break
                if witness is None and look >= 2:
                    witness = asyncio.create_task(health.keep_witness(self._call, self._api, self._heard_at))
                is_last = witness is not None and witness.done()  # its reply may be just behind the trial's
        finally:
            if witness:
                witness.cancel()
        return bool(is_last and witness and not witness.exception() and witness.result())

    async def _suspect(self, health: Health) -> None:
        with contextlib.suppress(Refusal):  # the heartbeat records an outage of our storage
            await health.suspect(self._call, self._api, self._heard_at)

    async def _carry(self, vendors: Endpoints, health: Health) -> None:
        limit = self._call.max_output
        self._render(limit)
        try:
            key = Key(self._model.key_env)
        except Refusal:
            self._ending, self._is_suspect = Ending.REFUSED, True
            return self._fail("the service has no key for the model; tell its operator")
        try:
            while True:
                async with vendors.post(
                    self._model, key, self._route, self._sent, self._request.headers
                ) as got:
                    self._status = got.status_code
                    if got.is_success:
                        return await self._take_reply(got, key, health)
                    said = await endpoints.body_for_agent(got, key, self._api)
                # The agent set no limit, and ours is more than this endpoint takes.
                is_ours = (
                    not self._request.asked_limit and got.status_code == 400 and _LIMIT_REFUSED.search(said)
                )
                if not (is_ours and limit and limit >= 2 * _LEAST_OWN_LIMIT):
                    return self._take_refusal(got, key, said)
                self._render(limit := limit // 2)
        except httpx2.HTTPError as error:
            was_taken = self._status in range(200, 300) or isinstance(error, httpx2.ReadTimeout)
            self._ending, self._is_suspect = Ending.BROKEN if was_taken else Ending.REFUSED, True
            self._fail(f"the model's endpoint failed ({endpoints.cause(error, key)})")
        except _TooLong:
            health.heard(self._model, self._began)
            self._ending = Ending.ABANDONED
            self._fail(f"the reply is over {limits.MODEL_REPLY_BYTES // limits.MIB} MiB; ask for less")

    def _render(self, limit: int | None) -> None:
        body = self._request.for_model(self._model.upstream, limit, token_ids=self._model.token_ids)
        self._sent = pydantic_core.to_json(body, inf_nan_mode="null")

    def _take_refusal(self, response: httpx2.Response, key: Key, said: bytes) -> None:
        self._ending, self._reply = Ending.REFUSED, replies.parsed(said) or said.decode(errors="replace")
        self._is_suspect = trials.verdict_of(response.status_code, said) in (Verdict.FAILED, Verdict.ABSENT)
        if response.status_code < 400:
            self._reply = None
            self._fail(endpoints.REDIRECTED)
        else:
            self._answer = Answer(response.status_code, reply_headers(response, key), said)

    async def _take_reply(self, response: httpx2.Response, key: Key, health: Health) -> None:
        is_streamed = self._request.is_streamed and "json" not in response.headers.get("content-type", "")
        self._request.body = {}  # parsed, it is several times the size of what was sent
        headers, chunks = reply_headers(response, key), self._chunks(response)
        if is_streamed:
            self._is_streaming = True
            await self._send(model_calls.start(response.status_code, headers))
            return await self._take_stream(chunks, key, health)
        said = key.hidden_in_reply(b"".join([chunk async for chunk in chunks]))
        reply = replies.parsed(said)
        if reply is None or replies.error_in(reply):
            said, self._is_suspect = key.hidden_in_error(said), True
            reply = replies.parsed(said)
            self._ending = Ending.BROKEN if reply is None or reply.get("usage") else Ending.REFUSED
        else:
            self._ending = Ending.ANSWERED
        self._reply = reply or said.decode(errors="replace")
        self._answer = Answer(response.status_code, headers, said)
        return None

    async def _take_stream(self, chunks: AsyncIterator[bytes], key: Key, health: Health) -> None:
        events, reader = replies.Events(), replies.reader(self._api)
        self._reader = reader
        try:
            async with asyncio.timeout(None) as patience:
                async for chunk in chunks:
                    passed = b"".join(self._read(event, reader, key) for event in events.feed(chunk))
                    if self._heard_at > self._began and not reader.error:
                        self._deliveries += 1
                        health.heard(self._model, self._began)
                    if reader.is_last:
                        self._tail += passed
                        patience.reschedule(patience.when() or asyncio.get_running_loop().time() + 1)
                    elif passed:
                        await self._send(model_calls.piece(passed))
        except (TimeoutError, httpx2.HTTPError):
            if not reader.is_last:
                raise
        # A last event may lack its blank line. Half of one is dropped, since ours would be glued to it.
        rest = bytes(events.rest)
        if (data := replies.data_of(rest)) == b"[DONE]" or replies.parsed(data):
            self._tail += self._read(rest, reader, key)
        if reader.has_ended and not reader.error:
            self._ending = Ending.ANSWERED
            return
        self._is_suspect = True
        if not reader.error:
            self._fail("the model's endpoint ended its reply early")

    def _read(self, event: bytes, reader: replies.Reader, key: Key) -> bytes:
        """What the agent gets of an event."""
        event = key.hidden_in_reply(event)
        data = replies.data_of(event)
        document = replies.parsed(data) or {}
        if replies.error_in(document) and (clean := key.hidden_in_error(data)) != data:
            names = [line + b"\n" for line in event.splitlines() if line.startswith(b"event:")]
            event, document = b"%bdata: %b\n\n" % (b"".join(names), clean), replies.parsed(clean) or {}
        reader.take(document, is_done=data == b"[DONE]")
        is_ours = self._request.hides_usage and document.get("usage") and not document.get("choices")
        return b"" if is_ours and not reader.error else event

    async def _chunks(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in response.aiter_bytes():
            now = time.monotonic()
            self._first_byte = self._first_byte or now - self._began
            # An endpoint that hangs may still open each reply, so that much is no sign of work.
            if now > self._began + self._first_byte + GRACE_SECONDS / 2:
                self._heard_at = now
            if (size := size + len(chunk)) > limits.MODEL_REPLY_BYTES:
                raise _TooLong
            yield chunk

    def _fail(self, message: str) -> None:
        if self._is_streaming:
            self._tail = model_calls.error_event(self._api, message)
        else:
            self._answer = model_calls.error(self._api, Code.UNAVAILABLE, message, 502)

    def _if_lost(self) -> Outcome:
        asked = self._request
        return Outcome(Ending.LOST, self._sent or None, removed=asked.removed, asked_model=asked.asked_model)

    def _outcome(self) -> Outcome:
        reply = self._reader.reply() if self._reader else self._reply
        if self._reader and self._reader.error and isinstance(reply, dict):
            reply["error"] = self._reader.error
        return Outcome(
            self._ending,
            self._sent or None,
            reply,
            status=self._status,
            removed=self._request.removed,
            asked_model=self._request.asked_model,
            first_byte_seconds=self._first_byte,
        )


def reply_headers(response: httpx2.Response, key: Key) -> dict[str, str]:
    passed = model_calls.chosen(response.headers, model_calls.REPLY_HEADERS)
    return {name: key.hidden_in_reply(value.encode()).decode() for name, value in passed.items()}
