"""The proxy as a gateway calls it: in its own process, or through a broker's port."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import httpx2
import pydantic_core
from starlette.types import Receive, Send

from mlproctor._admin.hosting import ModelApi
from mlproctor._admin.models import Trial
from mlproctor_broker.proxy import attachments, endpoints, requests
from mlproctor_broker.proxy.endpoints import Endpoints
from mlproctor_broker.proxy.exchange import Exchange, reply_headers
from mlproctor_broker.proxy.extensions import Counts
from mlproctor_broker.proxy.health import Health
from mlproctor_broker.proxy.keys import Key
from mlproctor_broker.proxy.ledger import Ledger
from mlproctor_broker.proxy.requests import Request
from mlproctor_broker.proxy.trials import Trials, Verdict
from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.models import budgets, registry
from mlproctor_controller.schemas import model_calls
from mlproctor_controller.schemas.model_calls import Answer, Call
from mlproctor_controller.storage.context import Controller

_INLINE_BYTES = 128 * 1024  # filtering this much is quicker than handing it to a thread


class Proxy:
    def __init__(self, controller: Controller) -> None:
        self._ledger = Ledger(controller)
        self._endpoints = Endpoints()
        self._trials = Trials(self._endpoints, self._ledger)
        self._health = Health(self._ledger, self._trials)
        self._counts = Counts()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        chores = [
            asyncio.create_task(each) for each in (self._ledger.keep_renewing(), self._health.keep_probing())
        ]
        try:
            yield
        finally:
            for chore in chores:
                chore.cancel()
            await self._ledger.close(3)
            await self._endpoints.close()

    async def authenticate(self, token: str) -> Caller:
        return await self._ledger.read(lambda tx: tokens.authenticate(tx, token))

    async def serve(self, caller: Caller, call: Call, receive: Receive, send: Send) -> None:
        gone = asyncio.create_task(_disconnection(receive))
        try:
            try:
                request = await self._read(caller, call)
                if call.route == model_calls.COUNT_TOKENS:
                    return await (await self._count_tokens(caller, request)).send(send)
                if request.attachments:
                    model = await self._ledger.read(lambda tx: budgets.model_for(tx, caller))
                    registry.require_api(model, request.api)
                    await attachments.count(self._endpoints, model, request)
                reserved = await self._ledger.reserve(caller, request, gone)
            except Refusal as refusal:
                code = "budget_spent" if isinstance(refusal, budgets.BudgetSpent) else refusal.code
                status = 403 if isinstance(refusal, budgets.BudgetSpent) else None
                return await model_calls.error(call.api, code, str(refusal), status).send(send)
            if reserved:
                exchange = Exchange(call.route, request, reserved, send)
                await exchange.run(self._endpoints, self._ledger, self._health, self._counts, gone)
        finally:
            gone.cancel()

    async def trial(self, caller: Caller, token: str, name: str, api: ModelApi | None) -> Trial:
        model = await self._ledger.read(lambda tx: registry.find(tx, caller, name))
        api = api or registry.apis(model)[0]
        registry.require_api(model, api)
        result = await self._trials.make(model, api)
        if result.verdict is not Verdict.ANSWERED:
            raise Refusal(
                Code.BAD_REQUEST,
                f"a trial {api} call to {model.name} at {registry.host(model)} failed: {result.problem}",
            )
        return Trial(
            api=api,
            model=result.answered_by,
            called_tool=result.called_tool,
            seconds=round(result.seconds, 3),
        )

    async def _read(self, caller: Caller, call: Call) -> Request:
        def read() -> Request:
            request = requests.read(call.api, call.take_body(), call.headers)
            self._counts.tighten(caller.name, request)
            return request

        return read() if len(call.body) <= _INLINE_BYTES else await self._ledger.in_thread(read)

    async def _count_tokens(self, caller: Caller, request: Request) -> Answer:
        """It costs nothing and brings back only a number, so it is neither metered nor recorded."""
        model = await self._ledger.read(lambda tx: budgets.model_for(tx, caller))
        registry.require_api(model, request.api)
        key, route = Key(model.key_env), model_calls.COUNT_TOKENS
        body = pydantic_core.to_json(request.for_model(model.upstream, None), inf_nan_mode="null")
        try:
            async with self._endpoints.post(model, key, route, body, request.headers) as response:
                said = await endpoints.body_for_agent(response, key, request.api)
        except httpx2.HTTPError as error:
            raise Refusal(
                Code.UNAVAILABLE, f"the model's endpoint failed ({endpoints.cause(error, key)})"
            ) from None
        if response.status_code in range(300, 400):
            raise Refusal(Code.UNAVAILABLE, endpoints.REDIRECTED)
        return Answer(response.status_code, reply_headers(response, key), said)


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
