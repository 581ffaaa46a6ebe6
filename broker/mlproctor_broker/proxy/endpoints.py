"""Requests to a model's endpoint, with its key."""

import functools
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from mlproctor import __version__
from mlproctor._admin.hosting import ModelApi
from mlproctor._admin.models import EndpointApi
from mlproctor_broker.proxy.keys import Key
from mlproctor_controller import limits
from mlproctor_controller.errors import Code
from mlproctor_controller.schemas import model_calls
from mlproctor_controller.storage.tables.models import Model

REDIRECTED = "the model's endpoint answered with a redirect, which is not followed"
# A reply that is not streamed is silent until the model has finished.
_TIMEOUT = httpx2.Timeout(limits.MODEL_SILENCE_SECONDS, connect=15, write=120)
_ERROR_BYTES = 64 * 1024
_ANTHROPIC_VERSION = "2023-06-01"


class Endpoints:
    @functools.cached_property
    def _client(self) -> httpx2.AsyncClient:
        """It follows no redirect, which would take the key elsewhere, and keeps no cookie from run to run."""
        return httpx2.AsyncClient(
            follow_redirects=False,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            headers={
                "user-agent": f"mlproctor/{__version__}",
                "content-type": "application/json",
                "accept-encoding": "identity",
            },
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4),
            timeout=_TIMEOUT,
            # The environment's HTTP proxy is not for a model on this machine.
            mounts=dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]")),
        )

    def post(
        self, model: Model, key: Key, route: str, body: bytes, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[httpx2.Response]:
        if model.api is EndpointApi.ANTHROPIC:
            url = f"{model.url.removesuffix('/v1')}/v1/{route}"
            # The query is how Anthropic's package, and Claude Code, ask for the betas' fields.
            url += "?beta=true" * ("anthropic-beta" in headers)
            sent = {"anthropic-version": _ANTHROPIC_VERSION, **headers, "x-api-key": key.value}
        else:
            url, sent = f"{model.url}/{route}", {**headers, "authorization": f"Bearer {key.value}"}
        return self._client.stream("POST", url, content=body, headers=sent)

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()


async def short_body(response: httpx2.Response, key: Key) -> bytes:
    """An error, or another answer that has no reason to be long, with the key hidden."""
    body = b""
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            if len(body := body + chunk) > _ERROR_BYTES:
                # It may stop in the middle of the key.
                return key.hidden_in_error(body)[: -len(key.value)][:_ERROR_BYTES]
    return key.hidden_in_error(body)


async def body_for_agent(response: httpx2.Response, key: Key, api: ModelApi) -> bytes:
    """A refusal of the key may quote it in any shape, so nothing of that is passed on."""
    if response.status_code not in (401, 403):
        return await short_body(response, key)
    message = "the model's endpoint refused the service's key, or does not allow this call with it; tell the operator"
    return model_calls.error(api, Code.FORBIDDEN, message, response.status_code).body


def cause(error: httpx2.HTTPError, key: Key) -> str:
    return key.hidden_in_text(f"{type(error).__name__}: {error}".removesuffix(": "))[:300]
