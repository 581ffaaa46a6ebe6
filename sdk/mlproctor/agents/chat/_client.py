"""Asks an endpoint, and judges which of its faults are transient."""

import contextlib
import dataclasses
import email.utils
import math
import os
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn, Self

import httpx

from mlproctor import BadArgument, ProctorError, __version__
from mlproctor._client import wire
from mlproctor.agents.chat import _anthropic, _openai, _reasoning, _responses, _text_tools
from mlproctor.agents.chat._messages import (
    CHARACTERS_PER_TOKEN,
    Completion,
    Message,
    characters,
    without_images,
)
from mlproctor.tools import Tool

_DIALECTS = {"openai": _openai, "responses": _responses, "anthropic": _anthropic}
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum number of tokens allowed", re.I
)
# As vLLM, llama.cpp, Ollama and OpenRouter say it. Their statuses differ.
_NO_TOOLS = re.compile(r"enable-auto-tool-choice|tools param requires|(not|that) support tool", re.I)
# Each server refuses an image in its own words, and llama.cpp with a status that would pass for an outage.
_BAD_REQUEST = (400, 404, 415, 422)
_NO_IMAGES = re.compile(
    r"image input is not supported|(invalid|unsupported)_(base64_)?image|image_(too|parse|file_too|content)_",
    re.I,
)
_NEEDS_RESPONSES = re.compile(r"v1/responses|responses (api|endpoint)", re.I)
# The server could not parse what the model wrote. Groq answers 400, and Ollama and llama.cpp 500.
_BAD_GENERATION = re.compile(
    r"(tool_use|output_parse|json_validate)_failed|failed_generation|error parsing tool call"
    r"|failed to parse (tool call|input at pos)|malformed_function_call",
    re.I,
)
_MOST_GENERATIONS = 3
_WANTS_REASONING = re.compile(r"expected .thinking.|must start with a thinking block", re.I)
_BAD_REASONING = re.compile(r"thinking|signature|encrypted|'reasoning'|'rs_", re.I)
_NO_ENCRYPTION = re.compile(r"encrypted content is not supported", re.I)
_LONGEST_PAUSE = 30
# A local server's key is often a word such as "none", which a reply may hold for other reasons.
_SHORTEST_SECRET = 12


class ModelError(ProctorError):
    """The endpoint refused, or gave no answer even after retries."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class PromptRefused(ModelError):
    """The endpoint works, and will not take this request, so waiting would not help."""


class ContextOverflow(PromptRefused):
    """The request does not fit the model's context; a shorter one may."""


class BudgetSpent(ModelError):
    """The service's proxy takes no more calls for this run."""


class _NoTools(Exception):
    pass


class _Adjusted(Exception):
    """The endpoint has said what it needs, and the next request will have that."""


class _BadGeneration(Exception):
    pass


class _Transient(Exception):
    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


class Chat:
    """One model at one endpoint.

    `api` is `openai`, `responses` or `anthropic`; a model named `claude...` with no `url` is Anthropic's. `openai` is
    Chat Completions, until the endpoint asks for Responses. `url` and `key` default to that API's usual variables.
    `options` join each request's body. The key is in nothing returned or raised.
    """

    def __init__(
        self,
        model: str,
        *,
        api: str | None = None,
        url: str | None = None,
        key: str | None = None,
        options: Mapping[str, Any] | None = None,
        timeout: float = 600,
        retry_seconds: float = 300,
        report: Callable[[str], None] = lambda line: None,
    ) -> None:
        self.model = model
        dialect = _dialect(model, api, url)
        self.is_proxied = is_proxied(model, api, url)
        """The service itself meters these calls, records them and holds them to the run's limits."""
        token = os.environ.get("PROCTOR_TOKEN") if self.is_proxied else None
        self._key = (key or os.environ.get(dialect.KEY_VARIABLE) or token or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise BadArgument("the model's key contains invalid characters; copy it again")
        given = url or os.environ.get(dialect.URL_VARIABLE)
        if not given and not self._key:
            raise BadArgument(f"set {dialect.KEY_VARIABLE}, or give the URL of an endpoint that needs no key")
        self._base = _address(given or dialect.URL)
        self._given, self._timeout, self._retry_seconds = dict(options or {}), timeout, retry_seconds
        self._report = report
        self._use_dialect(dialect)
        self._reasoning_filter = _reasoning.Filter(is_bound=dialect is _anthropic)
        self._tools_as_text = self._text_only = False
        self._http = httpx.Client(
            headers={"User-Agent": f"mlproctor/{__version__}", **dialect.headers(self._key)},
            **wire.trust(self._base),
        )

    def _use_dialect(self, dialect: ModuleType) -> None:
        self._dialect, self._limit_field = dialect, dialect.LIMIT_FIELD
        self._options: dict[str, Any] = dialect.options(self._given)
        self._url = self._base.copy_with(path=dialect.route(self._base.path.rstrip("/")))
        self._where = f"{self._url.scheme}://{self._url.netloc.decode()}{self._url.path}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def complete(
        self,
        messages: Sequence[Message],
        *,
        system: str = "",
        tools: Sequence[Tool] = (),
        max_tokens: int = 4096,
        seconds: float = math.inf,
    ) -> Completion:
        """One reply, which may be empty, truncated or a refusal. `seconds` bounds the wait, retries included."""
        if not self._text_only:
            try:
                return self._with_tools(messages, system, tools, max_tokens, seconds)
            except ModelError as error:
                if error.status not in _BAD_REQUEST or not any(message.images for message in messages):
                    raise
        plain = [without_images(message, "this model takes no images") for message in messages]
        made = self._with_tools(plain, system, tools, max_tokens, seconds)
        if not self._text_only:
            self._text_only = True
            self._report("The model takes no images; leaving them out")
        return made

    def _with_tools(
        self, messages: Sequence[Message], system: str, tools: Sequence[Tool], max_tokens: int, seconds: float
    ) -> Completion:
        if not (tools and self._tools_as_text):
            try:
                made = self._complete(messages, system, tools, max_tokens, seconds)
                return _text_tools.with_calls(made, tools, were_described=False)
            except _NoTools:
                self.offer_tools_as_text()
        plain, told = _text_tools.flattened(messages), _text_tools.described(system, tools)
        made = self._complete(plain, told, (), max_tokens, seconds)
        return _text_tools.with_calls(made, tools, were_described=True)

    def offer_tools_as_text(self) -> None:
        """From now on the prompt describes the tools, and calls are read from the reply's text."""
        if not self._tools_as_text:
            self._tools_as_text = True
            self._report("The model makes no tool calls; describing the tools in its prompt instead")

    def _complete(
        self, messages: Sequence[Message], system: str, tools: Sequence[Tool], max_tokens: int, seconds: float
    ) -> Completion:
        end, give_up, backoff, generations = time.monotonic() + seconds, math.inf, 0.125, 0
        while True:
            try:
                timeout = max(0.1, min(self._timeout, end - time.monotonic()))
                made = self._attempt(messages, system, tools, max_tokens, timeout)
                break
            except _Adjusted:
                pass
            except _BadGeneration as fault:
                self._report(f"The endpoint could not read the model's reply: {fault}")
                if (generations := generations + 1) == _MOST_GENERATIONS:
                    made = Completion(Message("assistant", ""), "", False, 0, 0)
                    break
            except _Transient as fault:
                now = time.monotonic()
                give_up = min(give_up, end, now + self._retry_seconds)
                left, backoff = give_up - now, min(2 * backoff, _LONGEST_PAUSE)
                if fault.pause >= left:
                    asked = f", and asks for a wait of {fault.pause:.0f} s" * bool(fault.pause)
                    raise ModelError(f"gave up on the model at {self._where}: {fault}{asked}") from None
                pause = max(fault.pause, min(left, random.uniform(backoff / 2, backoff)))
                self._report(f"Asking the model again in {pause:.1f} s: {fault}")
                time.sleep(pause)
        if made.prompt_tokens or made.completion_tokens:
            return made
        return dataclasses.replace(
            made,
            prompt_tokens=characters(messages, system, tools) // CHARACTERS_PER_TOKEN,
            completion_tokens=characters([made.message], made.reasoning) // CHARACTERS_PER_TOKEN,
        )

    def _attempt(
        self, messages: Sequence[Message], system: str, tools: Sequence[Tool], max_tokens: int, seconds: float
    ) -> Completion:
        sent, before = self._reasoning_filter.prepare(messages, system, tools)
        body = self._options | {"model": self.model} | self._dialect.request(sent, system, tools)
        try:
            response = self._http.post(
                self._url,
                json=self._cleaned(body) | {self._limit_field: max_tokens},
                timeout=httpx.Timeout(seconds, connect=min(seconds, 10)),
            )
        except httpx.RequestError as error:
            raise _Transient(f"no answer ({self._cleaned(str(error)) or type(error).__name__})") from None
        try:
            answer = self._cleaned(response.json())
        except (ValueError, RecursionError):
            answer = self._cleaned(response.text)
        if response.is_success:
            with contextlib.suppress(LookupError, TypeError, AttributeError):
                made: Completion = self._dialect.completion(answer)
                return dataclasses.replace(made, message=self._reasoning_filter.bind(made.message, before))
        return self._fail(response, answer, sent, bool(tools))

    def _fail(
        self, response: httpx.Response, answer: Any, sent: Sequence[Message], had_tools: bool
    ) -> NoReturn:
        # A failed reply of Responses repeats the request, whose words must not be taken for the endpoint's.
        is_echo = isinstance(answer, dict) and answer.get("object") == "response"
        status, whole = response.status_code, str(answer.get("error") if is_echo else answer)
        told = f"it answered {status}{' with no completion' * response.is_success}: {_complaint(answer)}"
        if status == 403 and self.is_proxied and "budget" in whole.lower():
            raise BudgetSpent(_complaint(answer), status)
        if _BAD_GENERATION.search(whole):  # first, since the error quotes the model
            raise _BadGeneration(told)
        if status in _BAD_REQUEST and self._adjust(whole, sent):
            raise _Adjusted
        if had_tools and _NO_TOOLS.search(whole):
            raise _NoTools
        if _NO_IMAGES.search(whole):
            status = 400
        if status == 413 or (status != 429 and _OVERFLOW.search(whole)):
            raise ContextOverflow(f"the request is too long for the model at {self._where}: {told}")
        transient = 200 <= status < 300 or status in (408, 409, 429) or status >= 500
        if (
            transient
            and "insufficient_quota" not in whole
            and response.headers.get("x-should-retry") != "false"
        ):
            raise _Transient(told, _asked_pause(response.headers))
        advice = {401: f"; check {self._dialect.KEY_VARIABLE}", 404: "; check the URL and the model's name"}
        raise ModelError(f"the model at {self._where} refused: {told}{advice.get(status, '')}", status)

    def _adjust(self, complaint: str, sent: Sequence[Message]) -> bool:
        """Each of these can be done only once, so a request is not repeated for ever."""
        if self._dialect is _openai and _NEEDS_RESPONSES.search(complaint):
            self._use_dialect(_responses)
            self._report("The model needs the Responses API; using that from now on")
        elif _OVERFLOW.search(complaint):
            return False
        # OpenAI's reasoning models know only the new name, and many other servers only the old.
        elif self._limit_field == "max_tokens" and "max_completion_tokens" in complaint:
            self._limit_field = "max_completion_tokens"
        elif "include" in self._options and _NO_ENCRYPTION.search(complaint):
            del self._options["include"]
        # Earlier Claude models do not bind their reasoning, and want it back whatever went before.
        elif self._reasoning_filter.is_bound and _WANTS_REASONING.search(complaint):
            self._reasoning_filter.is_bound = False
        elif _BAD_REASONING.search(complaint) and self._reasoning_filter.give_up(sent):
            self._report("The endpoint refused the model's earlier reasoning; leaving that out")
        else:
            return False
        return True

    def _cleaned(self, value: Any) -> Any:
        """Without the key, which some endpoints echo, and without halves of surrogate pairs."""
        if isinstance(value, dict):
            return {self._cleaned(name): self._cleaned(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self._cleaned(each) for each in value]
        if not isinstance(value, str):
            return value
        text = value.encode(errors="replace").decode()
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text


def is_proxied(model: str, api: str | None, url: str | None) -> bool:
    """Whether the model's endpoint is the run's own service, as it is for a hosted agent."""
    endpoint = url or os.environ.get(_dialect(model, api, url).URL_VARIABLE, "")
    with contextlib.suppress(BadArgument):
        ours, its = _address(os.environ.get("PROCTOR_URL", "")), _address(endpoint)
        return (ours.scheme, ours.netloc) == (its.scheme, its.netloc)
    return False


def _dialect(model: str, api: str | None, url: str | None) -> ModuleType:
    api = api or ("anthropic" if model.startswith("claude") and not url else "openai")
    if api not in _DIALECTS:
        raise BadArgument(
            f"the model's API must be openai, anthropic or responses (OpenAI's newer API), not {api!r}"
        )
    return _DIALECTS[api]


def reveals_key(content: bytes) -> bool:
    """Whether it holds the key that the environment has for either dialect."""
    keys = (os.environ.get(dialect.KEY_VARIABLE, "").strip() for dialect in (_openai, _anthropic))
    return any(len(key) >= _SHORTEST_SECRET and os.fsencode(key) in content for key in keys)


def _address(url: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        address = httpx.URL(url.strip())
        if address.scheme in ("http", "https") and address.host and 0 <= (address.port or 0) <= 65535:
            return address
    raise BadArgument("the model's URL is not an http or https URL; write it like http://127.0.0.1:8000/v1")


def _complaint(answer: Any) -> str:
    for key in ("error", "message", "detail"):
        if isinstance(answer, dict) and answer.get(key):
            answer = answer[key]
    return " ".join(str(answer).split())[:300].rstrip(".") or "nothing"


def _asked_pause(headers: httpx.Headers) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0
