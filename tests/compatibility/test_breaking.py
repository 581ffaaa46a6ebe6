"""Each kind of break, made in a small example of each interface, and beside it a change that harms no caller."""

import argparse
import dataclasses
import inspect
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
import typer
from fastapi import FastAPI, Query
from pydantic import Field, create_model
from pydantic_settings import BaseSettings

from mlproctor.tools import TOOLS, json_schemas
from scripts.references.commands import walk
from tests.compatibility import command_facts, http_facts, manual, python_facts, setting_facts, tool_facts
from tests.compatibility.breaking import breaks, lines

AB, ABC = Literal["a", "b"], Literal["a", "b", "c"]
BODY, REPLY = "POST /a | body application/json", "POST /a | 200 application/json"


@pytest.fixture(autouse=True)
def small_manual(monkeypatch):
    monkeypatch.setattr(manual, "names", lambda: {"task", "folder", "seed", "seeds", "json", "Shown"})


def check(old, new, cause):
    old, new = lines(old), lines(new)
    assert old != new
    found = breaks(old, new)
    assert any(cause in each for each in found) if cause else found == [], found


def route(path="/a", request=None, reply=None, extra="ignore"):
    app = FastAPI()
    asked = create_model("Asked", __config__={"extra": extra}, **(request or {"x": (int, 0)}))

    @app.post(path)
    def answer(body: asked) -> create_model("Told", **(reply or {"y": (int, ...)})): ...

    return http_facts.facts(app.openapi())


def body(kind, default=..., **limits):
    return route(request={"x": (kind, Field(default, **limits))})


def query(kind, default=inspect.Parameter.empty, **limits):
    app = FastAPI()

    @app.get("/a")
    def answer(x: Annotated[kind, Query(**limits)] = default): ...

    return http_facts.facts(app.openapi())


def settings(prefix="PROCTOR_", **fields):
    parent = type("Parent", (BaseSettings,), {"model_config": {"env_prefix": prefix}})
    return setting_facts.facts("reader", create_model("Settings", __base__=parent, **fields))


def variable(kind, default=..., **limits):
    return settings(x=(kind, Field(default, **limits)))


def model(kind, default=..., **limits):
    return export(create_model("Given", x=(kind, Field(default, **limits))))


def command(function):
    app = typer.Typer(add_completion=False)
    app.command()(function)
    return command_facts.of_typer(walk(typer.main.get_command(app)))


def option(kind, default=1, **limits):
    def function(x: Annotated[kind, typer.Option(**limits)] = default): ...

    return command(function)


def program(*names, **options):
    parser = argparse.ArgumentParser("p")
    parser.add_argument(*names, **options)
    return command_facts.of_argparse(parser)


def export(value):
    return python_facts.facts(("f",), value)


def tool(name="shell", required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": required}
    return tool_facts.facts(
        json_schemas([dataclasses.replace(TOOLS["shell"], name=name, input_schema=schema)])
    )


@pytest.mark.parametrize("place", [body, query, variable, model])
@pytest.mark.parametrize(
    ("wide", "narrow", "cause"),
    [
        ((int, {"ge": -5}), (int, {"ge": 0}), "requires at least 0"),
        ((int, {"le": 10}), (int, {"le": 9}), "requires at most 9"),
        ((float, {"ge": 0}), (float, {"gt": 0}), "requires more than 0"),
        ((float, {"le": 0.5}), (float, {"lt": 1e-6}), "requires less than 1e-06"),
        ((int | None, {"ge": 9}), (int | None, {"ge": 9, "le": 9}), "requires at most 9"),
        ((float, {}), (int, {}), "requires a whole number"),
        ((str, {}), (str, {"min_length": 1}), "requires a length of at least 1"),
        ((str, {"max_length": 100}), (str, {"max_length": 20}), "requires a length of at most 20"),
        ((list[str], {"max_length": 3}), (list[str], {"max_length": 2}), "requires a length of at most 2"),
        ((list[ABC], {}), (list[AB], {}), "each | accepts string | value c"),
        ((str, {}), (str, {"pattern": "^a"}), "requires pattern ^a"),
        ((str, {"pattern": "^a{1,10}$"}), (str, {"pattern": "^a{1,9}$"}), "count of at most 9"),
        ((ABC, {}), (StrEnum("Letter", "a b"), {}), "value c"),
        ((str, {}), (AB, {}), "requires a listed value"),
        ((int | None, {}), (int, {}), "accepts null"),
        ((int | str, {}), (int, {}), "accepts string"),
        ((Any, {}), (AB, {}), "accepts anything"),
    ],
)
def test_an_input_may_be_widened_and_not_narrowed(place, wide, narrow, cause):
    wide, narrow = (list(place(kind, **limits)) for kind, limits in (wide, narrow))
    check(wide, narrow, cause)
    check(narrow, wide, None)


@pytest.mark.parametrize("place", [body, query, variable, model])
def test_an_input_may_gain_a_default_and_not_change_or_lose_it(place):
    check(place(int, 1), place(int, 2), "defaults to 1")
    check(place(int | None, None), place(int | None, 2), "defaults to null")
    check(place(int, 1), place(int), "requires ")
    check(place(int), place(int, 1), None)


def test_routes():
    check(route(), route("/b"), "gone: POST /a")
    check(route(), route(request={"z": (int, 0)}), f"gone: {BODY} | x")
    check(
        route(),
        route(request={"x": (int, 0), "z": (int, ...)}),
        f"new demand: {BODY} | requires z",
    )
    check(route(), route(request={"x": (int, 0), "z": (int, Field(0, le=5))}), None)
    check(route(), route(extra="forbid"), "requires known fields alone")
    check(body(str, pattern="^[ab]$"), body(str, pattern="^a$"), "requires pattern ^a$")
    check(body(dict[str, Any]), body(dict[str, int]), "each | accepts anything")


def test_replies():
    check(route(), route(reply={"z": (int, ...)}), f"gone: {REPLY} | y")
    check(route(), route(reply={"y": (int, 0)}), f"gone: {REPLY} | always has y")
    check(route(), route(reply={"y": (int | None, ...)}), f"new demand: {REPLY} | y | may be null")
    check(route(reply={"y": (int | None, None)}), route(), None)
    check(route(reply={"y": (object, ...)}), route(), None)
    check(route(), route(reply={"y": (int, ...), "z": (int | None, None)}), None)


def test_a_model_is_held_by_its_fields_and_not_by_its_name():
    def nested(name, kind=int):
        inner = create_model(name, z=(kind, ...), letter=(StrEnum(f"{name}Letter", "a b"), ...))
        return [*route(request={"x": (inner, ...)}, reply={"y": (list[inner], ...)}), *model(inner)]

    assert lines(nested("Old")) == lines(nested("New"))
    check(nested("Old"), nested("New", str), f"gone: {BODY} | x | z | accepts number")
    check(nested("Old"), nested("New", str), f"new demand: {REPLY} | y | each | z | may be string")


def test_a_class_is_held_by_what_the_manual_shows_of_it():
    def made(parent="Hidden", **methods):
        ours = {"__module__": "mlproctor.example"}
        return export(type("Fault", (type(parent, (ValueError,), ours),), ours | methods))

    assert lines(made(hidden=original)) == lines(made("Renamed", renamed=original))
    assert lines(export(lambda task, a, *, b=1: 0)) == lines(export(lambda task, c, *, d=2: 0))
    check(made("Shown"), made(), "gone: f | is a Shown")
    check(made(task=original), made(renamed=original), "gone: f | task")
    check(export(lambda task: 0), export(lambda task, hidden: 0), "new demand: f | requires argument 2")


def test_an_operations_reply_which_is_in_the_sdk_alone():
    def told(kind, default=...):
        return export(create_model("Told", __module__="mlproctor.operations", y=(kind, default)))

    check(told(int), told(int | None), "new demand: f | y | may be null")
    check(told(int), told(int, 0), "gone: f | always has y")
    check(told(int | None, None), told(int), None)


def test_error_codes():
    old = http_facts.refusals({"conflict": 409})
    check(old, http_facts.refusals({"clash": 409}), "gone: refusal conflict")
    check(old, http_facts.refusals({"conflict": 400}), "has status 409")
    check(old, http_facts.refusals({"conflict": 409, "gone": 410}), None)


def original(task: str, folder: str, seed: int = 1): ...
def with_an_option(task: str, folder: str, seed: int = 1, json: bool = False): ...
def with_a_renamed_option(task: str, folder: str, seeds: int = 1): ...
def with_a_required_option(task: str, folder: str, seed: Annotated[int, typer.Option()]): ...
def with_another_argument(task: str, folder: str, out: str, seed: int = 1): ...
def with_another_order(folder: str, task: str, seed: int = 1): ...
def with_another_default(task: str, folder: str, seed: int = 2): ...


def test_commands():
    check(command(original), command(with_a_renamed_option), "gone: proctor | --seed")
    check(command(original), command(with_a_required_option), "new demand: proctor | requires --seed")
    check(command(original), command(with_another_argument), "new demand: proctor | requires argument 3")
    check(command(original), command(with_another_order), "gone: proctor | argument 1 | is TASK")
    check(command(original), command(with_another_default), "gone: proctor | --seed | defaults to 1")
    check(command(original), command(with_an_option), None)


@pytest.mark.parametrize(
    ("wide", "narrow", "cause"),
    [
        (option(int, min=0), option(int, min=1), "requires at least 1"),
        (option(float), option(float, max=5), "requires at most 5"),
        (option(str), option(int), "accepts anything"),
        (option(ABC, "a"), option(AB, "a"), "value c"),
        (option(Path, "a"), option(Path, "a", exists=True), "requires a path that exists"),
        (option(int, envvar="X"), option(int), "read from X"),
        (program("--x", "-x"), program("--x"), "gone: p | -x"),
        (program("--x"), program("--x", required=True), "requires --x"),
        (program("--x", choices="abc"), program("--x", choices="ab"), "value c"),
        (program("x", nargs="+"), program("x"), "can be repeated"),
    ],
)
def test_an_option_may_be_widened_and_not_narrowed(wide, narrow, cause):
    wide, narrow = list(wide), list(narrow)
    check(wide, narrow, cause)
    check(narrow, wide, None)


def test_functions():
    async def awaited(task, folder, seed=1): ...

    check(export(original), export(with_a_renamed_option), "gone: f | keyword seed")
    check(export(original), export(with_a_required_option), "new demand: f | requires seed")
    check(export(original), export(with_another_order), "gone: f | argument 1 is task")
    check(export(original), export(with_another_default), "gone: f | seed defaults to 1")
    check(export(original), export(lambda task, folder, *, seed=1: 0), "gone: f | argument 3 is seed")
    check(export(original), export(lambda task, /, folder, seed=1: 0), "gone: f | keyword task")
    check(export(original), export(awaited), "gone: f | is called")
    check(export({"rmse": 1, "mae": 2}), export({"rmse": 1}), "gone: f | has mae")
    check(export(original), export(with_an_option), None)
    check(export(lambda task, /, folder, *, seed=1: 0), export(original), None)


def test_variables():
    check(settings(x=(int, 1)), settings(y=(int, 1)), "| PROCTOR_X")
    check(settings(x=(int, 1)), settings("PROCTOR_A_", x=(int, 1)), "| PROCTOR_X")
    check(settings(x=(int, 1)), variable(int, 1, validation_alias="X"), "| PROCTOR_X")
    check(settings(x=(int, 1)), settings(x=(int, 1), y=(int, ...)), "requires PROCTOR_Y")
    check(settings(x=(int, 1)), settings(x=(int, 1), y=(int, 1)), None)
    old, new = (setting_facts.named(["PROCTOR_X"], [f'getenv("PROCTOR_{name}")']) for name in "XY")
    check(old, new, "gone: PROCTOR_X")


def test_tools():
    number = {"type": "integer", "maximum": 9, "default": 1}
    check(tool(x=number), tool("bash", x=number), "gone: shell")
    check(tool(x=number), tool(y=number), "gone: shell | x")
    check(tool(x=number), tool(x=number, required=["x"]), "new demand: shell | requires x")
    check(tool(x=number), tool(x=number | {"maximum": 8}), "requires at most 8")
    check(tool(x=number), tool(x=number | {"default": 2}), "defaults to 1")
    check(tool(x=number), tool(x=number | {"maximum": 10}, y=number), None)
