"""`proctor model`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor._admin.models import ModelView

app = typer.Typer(no_args_is_help=True)


def _price(text: str) -> Any:
    return typer.Option(metavar="USD", help=text)


@app.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that you will give to `--model`.")],
    url: Annotated[
        str,
        typer.Option(
            "--url", metavar="URL", help="The endpoint's base URL, as you would give it to the vendor's SDK."
        ),
    ],
    api: Annotated[Literal["openai", "anthropic"], typer.Option(help="The API that the endpoint speaks.")],
    key_env: Annotated[
        str,
        typer.Option(
            metavar="VAR", help="The environment variable from which the broker reads the model's key."
        ),
    ],
    upstream: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model's name at the endpoint. Default: NAME.")
    ] = None,
    input_price: Annotated[
        float | None, _price("The price of a million input tokens. Default: the published price.")
    ] = None,
    output_price: Annotated[float | None, _price("The price of a million output tokens.")] = None,
    cache_read_price: Annotated[
        float | None, _price("The price of a million tokens read from the cache. Default: --input-price.")
    ] = None,
    cache_write_price: Annotated[
        float | None, _price("The price of a million tokens written to the cache. Default: --input-price.")
    ] = None,
    max_output: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most tokens that a reply can have if its request sets no limit."),
    ] = None,
    token_ids: Annotated[
        bool, typer.Option("--token-ids", help="Ask vLLM for token ids and log-probabilities, for training.")
    ] = False,
    team: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A team that may use the model. Can be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add a model that hosted agents can call, or replace the one of that name."""
    from mlproctor._admin.models import EndpointApi, NewModel
    from mlproctor._admin.resource import unchecked

    new = unchecked(
        NewModel,
        name=name,
        url=url,
        api=EndpointApi(api),
        key_env=key_env,
        upstream=upstream,
        input_price=input_price,
        output_price=output_price,
        cache_read_price=cache_read_price,
        cache_write_price=cache_write_price,
        max_output=max_output,
        token_ids=token_ids,
        teams=team or [],
    )
    with connect() as admin:
        added = admin.models.add(new)
    if as_json:
        print_json(added)
        return
    verb = "Replaced" if added.replaced else "Added" if added.changed else "Already there:"
    say(f"{verb} {added.name}, which is {added.upstream} at {added.url}.")
    if added.prices:
        rates = added.prices[0]
        say(f"A million tokens cost ${rates.input:g} as input and ${rates.output:g} as output.")
    else:
        say("It has no published price, so --max-cost needs --input-price and --output-price here.")
    say(
        f"It can be used by {', '.join(['operators', *added.teams])}. The broker reads its key from {added.key_env}."
    )


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the models that new runs can use."""
    with connect() as admin:
        models = admin.models.listing()
    if as_json:
        print_json(models)
    elif models:
        columns = ("name", "api", "url", "upstream", "key_env", "input_price", "output_price", "teams")
        print_table(columns, map(_row, models))
    else:
        say("There is no model yet. Add one with `proctor model add`.")


@app.command()
def remove(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The model's name, from `proctor model list`.")],
    as_json: AsJson = False,
) -> None:
    """Remove a model, so that new runs cannot use it. Runs that have begun keep it."""
    with connect() as admin:
        removed = admin.models.remove(name)
    if as_json:
        print_json(removed)
    else:
        say(f"Removed {name}. The runs that began with it keep it.")


def _row(model: "ModelView") -> tuple[object, ...]:
    prices = [f"{price:g}" for rates in model.prices[:1] for price in (rates.input, rates.output)]
    where = (model.name, model.api.value, model.url, model.upstream, model.key_env)
    return (*where, *(prices or (None, None)), ", ".join(model.teams) or None)
