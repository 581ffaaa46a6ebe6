"""What each installed program's command line offers and demands."""

import json
import tomllib
import typing

from mlproctor import _remote
from scripts.references.commands import choices, is_option, is_repeated, walk
from tests.compatibility import shapes
from tests.support.repository import ROOT

PROGRAMS = {"proctor": lambda: of_typer(walk()), "mleb-remote": lambda: of_argparse(_remote._parser())}


def current():
    for folder in (ROOT, ROOT / "sdk"):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for program in project["scripts"]:
            yield program, f"comes with {project['name']}"
            yield from PROGRAMS[program]()


def of_typer(commands):
    for name, command in commands:
        yield (name,)
        arguments = [each for each in command.params if not is_option(each)]
        for each in command.params:
            annotation, declared = each.type_descriptor.annotation, each.type_descriptor.parameter_info
            kind = typing.get_args(annotation)[0] if is_repeated(each) else annotation
            is_flag = is_option(each) and each.is_flag
            schema = (
                None if is_flag else _schema(kind, choices(each)) | {"minimum": each.min, "maximum": each.max}
            )
            traits = ["can be repeated"] * is_repeated(each) + [f"read from {each.envvar}"] * bool(
                each.envvar
            )
            traits += ["requires a path that exists"] * declared.exists
            traits += ["requires a file"] * (not declared.dir_okay) + ["requires a folder"] * (
                not declared.file_okay
            )
            if is_option(each):
                spellings = each.opts + each.secondary_opts
            else:
                spellings = [f"argument {arguments.index(each) + 1}"]
                traits.append(f"is {(each.metavar or each.name.upper()).strip('[.]')}")
            yield from _of_parameter(name, spellings, each, schema, traits)


def of_argparse(parser):
    yield (parser.prog,)
    arguments = [each for each in parser._actions if not each.option_strings]
    for each in parser._actions:
        spellings = each.option_strings or [f"argument {arguments.index(each) + 1}"]
        schema = None if each.nargs == 0 else _schema(each.type, each.choices)
        traits = [f"is {each.dest}"] * (each in arguments) + ["can be repeated"] * (each.nargs in ("*", "+"))
        yield from _of_parameter(parser.prog, spellings, each, schema, traits)


def _schema(kind, values):
    if values:
        return {"type": "string", "enum": list(values)}
    return {int: {"type": "integer"}, float: {"type": "number"}}.get(kind, {})


def _of_parameter(name, spellings, parameter, schema, traits):
    if parameter.required:
        yield name, f"requires {spellings[0]}"
    else:
        traits = [*traits, f"defaults to {json.dumps(parameter.default, default=str)}"]
    for spelling in spellings:
        yield name, spelling
        yield name, spelling, "is a flag" if schema is None else "takes a value"
        yield from ((name, spelling, trait) for trait in traits)
        if schema is not None:
            yield from shapes.of_input((name, spelling), schema)
