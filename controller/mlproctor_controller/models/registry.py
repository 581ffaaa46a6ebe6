"""Adding, finding and removing models. Changes take turns with the beginnings of runs."""

import re
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa

from mlproctor._admin import models as admin
from mlproctor._admin.experiments import ExperimentState
from mlproctor._admin.hosting import ModelApi, ModelLimits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.models import published
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Experiment, HostedExperiment, Role
from mlproctor_controller.storage.tables.models import Model
from mlproctor_controller.storage.transaction import Transaction, new_id

ADD, REMOVE = "add_model", "remove_model"

_APIS = {
    admin.EndpointApi.OPENAI: (ModelApi.CHAT, ModelApi.RESPONSES),
    admin.EndpointApi.ANTHROPIC: (ModelApi.MESSAGES,),
}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@+-]*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_OUR_SECRET = re.compile(
    r"PROCTOR_|AWS_(?!BEARER_TOKEN_BEDROCK$)|KAGGLE_|PG(PASS|SSL)|POSTGRES_|MINIO_|REDIS|CELERY_|DATABASE_URL$",
    re.IGNORECASE,
)


def find(tx: Transaction, caller: Caller, name: str) -> Model:
    """A model that a team was not granted is answered as one that does not exist."""
    model = _current(tx, name)
    if model is None or not (
        caller.role is Role.OPERATOR or (caller.role is Role.TEAM and caller.name in model.teams)
    ):
        raise Refusal(
            Code.NOT_FOUND,
            f"there is no model {quoted(name)} that this token can use; an operator adds one with "
            "`proctor model add`, and grants it with `--team`",
        )
    return model


def apis(model: Model) -> list[ModelApi]:
    return list(_APIS[model.api])


def require_api(model: Model, api: ModelApi) -> None:
    if api not in (taken := _APIS[model.api]):
        raise Refusal(
            Code.BAD_REQUEST, f"the endpoint of {model.name} takes {' or '.join(taken)} calls, and not {api}"
        )


def host(model: Model) -> str:
    return str(urlsplit(model.url).hostname)


def require_limits(model: Model, limits: ModelLimits) -> None:
    if limits.max_cost is not None and not model.prices:
        raise Refusal(
            Code.BAD_REQUEST,
            f"the model {model.name} has no known price, so its cost cannot be limited; use --max-tokens, "
            "or have an operator add it again with --input-price and --output-price",
        )


def listing(tx: Transaction) -> list[Model]:
    return list(tx.session.scalars(sa.select(Model).where(Model.current).order_by(Model.name)))


def checked(new: admin.NewModel) -> dict[str, Any]:
    """The columns for `add`. Finding the published prices takes a second, so no transaction should be open."""
    if not _NAME.fullmatch(new.name):
        raise Refusal(
            Code.BAD_REQUEST,
            f"{quoted(new.name)} is not a valid name for a model; use letters, digits and . _ : / @ + -",
        )
    _require_variable(new.key_env)
    if new.token_ids and new.api is not admin.EndpointApi.OPENAI:
        raise Refusal(
            Code.BAD_REQUEST, "only Chat Completions gives token ids, so --token-ids needs --api openai"
        )
    url, upstream = _base_url(new.url), new.upstream or new.name
    return {
        "name": new.name,
        "url": url,
        "api": new.api,
        "key_env": new.key_env,
        "upstream": upstream,
        "prices": _given_prices(new) or published.prices(url, upstream),
        "max_output": new.max_output,
        "token_ids": new.token_ids,
        "teams": sorted(set(new.teams)),
    }


def add(tx: Transaction, caller: Caller, columns: dict[str, Any]) -> admin.AddedModel:
    run_lookup.hold_beginnings(tx)
    before = _current(tx, columns["name"])
    if before and all(getattr(before, name) == value for name, value in columns.items()):
        return admin.AddedModel(**dict(view(before)), changed=False, replaced=False)
    _require_no_experiment(tx, columns)
    if before:
        before.current = False
    model = Model(id=new_id("mod"), added_at=tx.now, **columns)
    tx.add(model)
    log_entries.intervention(tx, caller.name, ADD, model=logged_fields(model))
    return admin.AddedModel(**dict(view(model)), changed=True, replaced=before is not None)


def remove(tx: Transaction, caller: Caller, name: str) -> admin.ModelView:
    run_lookup.hold_beginnings(tx)
    model = find(tx, caller, name)
    model.current = False
    log_entries.intervention(tx, caller.name, REMOVE, name=name)
    return view(model)


def logged_fields(model: Model) -> dict[str, Any]:
    """The log holds no floats."""
    plain = ("id", "name", "url", "key_env", "upstream", "max_output", "token_ids", "teams")
    prices = [{name: repr(value) for name, value in rates.items()} for rates in model.prices]
    return {name: getattr(model, name) for name in plain} | {"api": model.api.value, "prices": prices}


def granted(model: Model) -> admin.GrantedModel:
    return admin.GrantedModel(
        name=model.name,
        upstream=model.upstream,
        endpoint=host(model),
        apis=apis(model),
        prices=[admin.Rates(**rates) for rates in model.prices],
    )


def view(model: Model) -> admin.ModelView:
    return admin.ModelView(
        **dict(granted(model)),
        url=model.url,
        api=model.api,
        key_env=model.key_env,
        max_output=model.max_output,
        token_ids=model.token_ids,
        teams=model.teams,
        added_at=model.added_at,
    )


def _current(tx: Transaction, name: str) -> Model | None:
    if not _NAME.fullmatch(name):
        return None
    return tx.session.scalar(sa.select(Model).where(Model.name == name, Model.current))


def _require_no_experiment(tx: Transaction, columns: dict[str, Any]) -> None:
    """All of an experiment's runs must meet the same model."""
    declared = (
        sa.select(Experiment.id, Model)
        .join(HostedExperiment, HostedExperiment.experiment_id == Experiment.id)
        .join(Model, Model.id == HostedExperiment.agent["model_id"].as_string())
        .where(Experiment.state == ExperimentState.OPEN, Model.name == columns["name"])
    )
    for experiment, model in tx.session.execute(declared):
        if any(getattr(model, name) != columns[name] for name in ("url", "api", "upstream")):
            raise Refusal(
                Code.CONFLICT,
                f"the open experiment {experiment} uses {model.name}, so its --url, --api and --upstream cannot "
                "change; add this model under another name, or first close or abandon the experiment",
            )


def _require_variable(name: str) -> None:
    if not _VARIABLE.fullmatch(name):  # It may be the key itself, so it is not repeated.
        raise Refusal(
            Code.BAD_REQUEST,
            "--key-env takes the name of a variable, such as OPENAI_API_KEY, and not the key",
        )
    if _OUR_SECRET.match(name):
        raise Refusal(
            Code.BAD_REQUEST,
            f"{name} may hold one of the service's own secrets, which would be sent to the endpoint; "
            "keep the model's key in another variable, such as MODEL_API_KEY",
        )


def _base_url(url: str) -> str:
    """No message repeats it, since it may hold a key."""
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_sound = False
    if not (is_sound and re.fullmatch(r"[!-~]+", url)):
        raise Refusal(Code.BAD_REQUEST, "--url must be an http or https URL, such as https://HOST/v1")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise Refusal(
            Code.BAD_REQUEST,
            "--url is stored and logged, so it may have no user, password, query or fragment; "
            "keep the key in the variable that --key-env names",
        )
    return url.rstrip("/")


def _given_prices(new: admin.NewModel) -> list[dict[str, Any]]:
    if {new.input_price, new.output_price, new.cache_read_price, new.cache_write_price} == {None}:
        return []
    if new.input_price is None or new.output_price is None:
        raise Refusal(
            Code.BAD_REQUEST,
            "give both --input-price and --output-price, or give no price and get the published ones",
        )
    write = new.input_price if new.cache_write_price is None else new.cache_write_price
    rates = admin.Rates(
        input=new.input_price,
        output=new.output_price,
        cache_read=new.input_price if new.cache_read_price is None else new.cache_read_price,
        cache_write=write,
        cache_write_1h=write,
    )
    return [rates.model_dump()]
