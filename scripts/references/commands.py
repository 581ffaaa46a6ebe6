"""docs/commands.md, from the parser of `proctor`."""

import enum
import re
import typing

import typer

from mlproctor_cli.main import app
from mlproctor_cli.output.help_text import SECTIONS
from scripts.references.markdown import GENERATED, table

INTRODUCTION = """\
`proctor` exits with 0 on success, with 1 when a check finds fault with what it was given, and with 2 for any other
refusal. Errors go to standard error. A command that talks to a service reads `PROCTOR_URL` and `PROCTOR_TOKEN`.
Those marked `[--json]` can print JSON in place of text, and `...` marks what can be repeated.
[`mleb-remote`](reference/clients.md#ssh) is a separate program."""

AGENT_OPTIONS = "[The agent's options](#the-agents-options)"


def walk(command=None, path=("proctor",)):
    """Every command and group by its full name."""
    command = command or typer.main.get_command(app)
    yield " ".join(path), command
    if is_group(command):
        context = command.context_class(command)
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), (*path, name))


def is_group(command):
    return hasattr(command, "list_commands")


def is_option(parameter):
    return parameter.param_type_name == "option"


def is_repeated(parameter):
    return parameter.multiple or parameter.nargs == -1


def choices(parameter):
    annotation = parameter.type_descriptor.annotation
    for kind in (annotation, *typing.get_args(annotation)):
        if typing.get_origin(kind) is typing.Literal:
            return list(typing.get_args(kind))
        if isinstance(kind, enum.EnumType):
            return [member.value for member in kind]
    return []


def spelling(parameter):
    value = parameter.metavar or "|".join(choices(parameter)) or parameter.name.upper()
    value = value.replace("[", "").replace("]", "")
    if is_option(parameter):
        names = ", ".join(parameter.opts + parameter.secondary_opts)
        value = names if parameter.is_flag else f"{names} {value}"
    return value + "..." * (is_repeated(parameter) and "..." not in value)


def prose(text):
    """Help is plain text, in which Markdown must find nothing but `code`."""
    parts = " ".join((text or "").split()).split("`")
    return "`".join(part if at % 2 else re.sub(r"([*<\[])", r"\\\1", part) for at, part in enumerate(parts))


def row(parameter):
    default = parameter.default
    if parameter.required:
        default = "required"
    elif default is None or default is False or default in ("", [], ()):
        default = ""
    else:
        default = "on" if default is True else f"`{getattr(default, 'value', default)}`"
    variable = f" Or `{parameter.envvar}`." if parameter.envvar else ""
    return f"`{spelling(parameter)}`", default, prose(parameter.help) + variable


def usage(name, command):
    arguments = [each for each in command.params if not is_option(each)]
    words = [spelling(each) if each.required else f"[{spelling(each)}]" for each in arguments]
    return " ".join([name, *words] + ["[--json]"] * any("--json" in each.opts for each in command.params))


def sections():
    commands = {name: command for name, command in walk() if not is_group(command) and not command.hidden}
    rows = {
        name: [row(each) for each in command.params if "--json" not in each.opts and not each.hidden]
        for name, command in commands.items()
    }
    shared = [each for each in rows["proctor run"] if each in rows["proctor experiment run"]]
    yield "# Commands"
    yield GENERATED
    yield INTRODUCTION
    for title, tops in SECTIONS.items():
        yield f"## {title}"
        for name in (name for top in tops.split() for name in commands if name.split()[1] == top):
            own = rows[name]
            if all(each in own for each in shared):
                own = [each for each in own if each not in shared] + [(AGENT_OPTIONS, "", "")]
            yield f"### {name}"
            yield f"`{usage(name, commands[name])}` {prose(commands[name].help)}"
            if own:
                yield table(["Argument or option", "Default", "Meaning"], own)
    yield "## The agent's options"
    yield "[Reference agents](reference/clients.md#reference-agents) says how they are used."
    yield table(["Argument or option", "Default", "Meaning"], shared)
