"""Adding a model to the embedded service from its name and the vendors' usual variables."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mlproctor._admin.agents import AgentSpec
from mlproctor._admin.client import AdminClient
from mlproctor._admin.experiments import ExperimentState
from mlproctor._admin.hosting import ModelApi
from mlproctor._admin.models import EndpointApi, ModelView, NewModel
from mlproctor._admin.resource import unchecked
from mlproctor._errors import Refused
from mlproctor_cli.output.errors import CommandError


class Vendor(NamedTuple):
    api: EndpointApi
    formats: frozenset[ModelApi]
    names: str
    """How its own models' names begin."""
    key_variable: str
    url_variable: str
    own_url: str

    @property
    def given_url(self) -> str:
        return os.environ.get(self.url_variable, "").strip()

    @property
    def url(self) -> str:
        return (self.given_url or self.own_url).rstrip("/")

    def bound_variable(self, url: str) -> str:
        """Where the service keeps the usual key, if it was started for this endpoint. No other may be sent it."""
        return f"{self.key_variable}_AT_{hashlib.sha256(os.fsencode(url)).hexdigest()[:12].upper()}"


_VENDORS = (
    Vendor(
        EndpointApi.OPENAI,
        frozenset({ModelApi.CHAT, ModelApi.RESPONSES}),
        r"gpt-\d|o\d",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "https://api.openai.com/v1",
    ),
    Vendor(
        EndpointApi.ANTHROPIC,
        frozenset({ModelApi.MESSAGES}),
        "claude",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
    ),
)


class Prices(NamedTuple):
    input: float | None = None
    output: float | None = None


def vendor_of(name: str, agents: Sequence[AgentSpec]) -> Vendor:
    """The maker of a model with this name, unless only another's endpoint is set. Otherwise whichever is set up."""
    with_url = [each for each in _VENDORS if each.given_url]
    if maker := next((each for each in _VENDORS if re.match(each.names, name)), None):
        return maker if maker.given_url or _is_set(maker.key_variable) or not with_url else with_url[0]

    def fitness(vendor: Vendor) -> tuple[bool, ...]:
        is_spoken = all(not agent.apis or vendor.formats.intersection(agent.apis) for agent in agents)
        return bool(vendor.given_url), is_spoken, _is_set(vendor.key_variable)

    return max(_VENDORS, key=fitness)


def bound_keys() -> dict[str, str]:
    """For the environment of a service that is starting."""
    return {
        each.bound_variable(each.url): os.environ[each.key_variable]
        for each in _VENDORS
        if _is_set(each.key_variable)
    }


def in_usual_words(message: str, model: ModelView) -> str:
    """With the variables that a user sets, in place of the one that the service made from them."""
    for each in _VENDORS:
        url = (
            f"{each.url_variable} unset" if model.url == each.own_url else f"{each.url_variable}={model.url}"
        )
        message = message.replace(each.bound_variable(model.url), f"{each.key_variable} (with {url})")
    return message


def require_key(name: str, vendor: Vendor) -> None:
    if not _is_set(vendor.key_variable):
        other = f"For an endpoint other than the vendor's, set {vendor.url_variable} too"
        remedy = "If its endpoint needs no key, any value will do" if vendor.given_url else other
        raise CommandError(f"the model {name} needs a key: set {vendor.key_variable}. {remedy}")


def require_key_of(model: ModelView) -> None:
    """For a service that was started with this process's variables."""
    if not (_is_set(model.key_env) or model.key_env in bound_keys()):
        raise CommandError(in_usual_words(f"the model {model.name} needs a key: set {model.key_env}", model))


def ensure(client: AdminClient, notes: Path, name: str, vendor: Vendor, prices: Prices) -> None:
    """One that was added here follows the variables. One that an operator added is left as it is."""
    note = notes / f"model-{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}"
    if stored := next((each for each in client.models.listing() if each.name == name), None):
        if not note.exists() or note.read_text() != stored.added_at.isoformat():
            if prices != Prices():
                raise CommandError(
                    f"the model {name} was added by `proctor model add`; give its prices there"
                )
            return
        if (stored.url, stored.api) != (vendor.url, vendor.api):
            _require_unused(client, name, stored.url)
        elif prices == Prices():
            return
    new = unchecked(
        NewModel,
        name=name,
        url=vendor.url,
        api=vendor.api,
        key_env=vendor.bound_variable(vendor.url),
        input_price=prices.input,
        output_price=prices.output,
    )
    try:
        note.write_text(client.models.add(new).added_at.isoformat())
    except Refused as refusal:
        raise CommandError(refusal.message.replace("--url", vendor.url_variable)) from None


def _require_unused(client: AdminClient, name: str, url: str) -> None:
    for summary in client.experiments.all(1000):
        if summary.state is ExperimentState.OPEN:
            found = client.experiments.read(summary.id)
            if found.hosting and found.hosting.model == name and not found.stuck:
                raise CommandError(
                    f"the experiment {found.id} is using {name} at {url}, and the variables now name another "
                    f"endpoint; set them as they were, or first finish it with `proctor eval --id {found.id}`"
                )


def _is_set(variable: str) -> bool:
    return bool(os.environ.get(variable, "").strip())
