"""Every command, from its `--help`."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import typer
from typer.core import TyperGroup

from ekbaar.app.cli import app
from manual.reference.markdown import bounds, one_line, one_of, paragraphs, table
from manual.reference.source import Undescribed

_INTRODUCTION = """\
# Commands

In a checkout, run each command as `./run ekbaar ...`. Each takes `--help`, and `ekbaar --version` prints the version.

A command works on the database that [the settings](settings.md) name, or else on the one in the data folder."""

# Typer keeps the classes of its commands and parameters private.
_Command = Any
_Parameter = Any


def blocks() -> Iterator[str]:
    yield _INTRODUCTION
    yield from _describe_group(typer.main.get_command(app), "ekbaar")


@cache
def subcommands(command: _Command) -> dict[str, _Command]:
    if not isinstance(command, TyperGroup):
        return {}
    context = typer.Context(command)
    return {name: command.get_command(context, name) for name in command.list_commands(context)}


def _describe_group(group: _Command, path: str) -> Iterator[str]:
    commands = {f"{path} {name}": each for name, each in sorted(subcommands(group).items())}
    yield table(
        ["Command", "What it does"],
        [(f"[`{name}`](#{name.replace(' ', '-')})", _help(each, name)[0]) for name, each in commands.items()],
    )
    for name, command in commands.items():
        yield f"## {name}"
        yield from _help(command, name)
        if isinstance(command, TyperGroup):
            yield from _describe_group(command, name)
            continue
        yield f"```text\n{_usage(command, name)}\n```"
        if command.params:
            rows = [(f"`{_spelling(each)}`", _meaning(each, name)) for each in command.params]
            yield table(["Argument or option", "Meaning"], rows)


def _help(command: _Command, name: str) -> list[str]:
    if not command.help:
        raise Undescribed(f"`{name}`")
    return paragraphs(_with_options_as_code(command.help))


def _usage(command: _Command, name: str) -> str:
    arguments = [each for each in command.params if _is_argument(each)]
    options = [each for each in command.params if not _is_argument(each)]
    words = [name, *(_spelling(each) if each.required else f"[{_spelling(each)}]" for each in arguments)]
    words += [_spelling(each) for each in options if each.required]
    return " ".join(words if all(each.required for each in options) else [*words, "[OPTIONS]"])


def _spelling(parameter: _Parameter) -> str:
    if _is_argument(parameter):
        return str(parameter.name.upper())
    names = ", ".join(sorted(parameter.opts, key=len))
    if parameter.is_flag:
        return names
    kind = parameter.type.name.split()[0]
    placeholders = {"int": "N", "float": "N", "datetime": "DATE", "file": "FILE", "directory": "FOLDER"}
    own = max(parameter.opts, key=len).split("-")[-1].upper()
    return f"{names} {parameter.metavar or placeholders.get(kind, own)}"


def _meaning(parameter: _Parameter, command_name: str) -> str:
    if not parameter.help:
        raise Undescribed(f"{parameter.name} of `{command_name}`")
    kind, default = parameter.type, parameter.default
    notes = [one_line(_with_options_as_code(parameter.help))]
    if choices := getattr(kind, "choices", None):
        notes.append(f"It may be {one_of(choices)}.")
    notes.append(bounds(getattr(kind, "min", None), getattr(kind, "max", None)))
    if default is not None and default is not False:
        notes.append(f"Default: `{default}`.")
    if parameter.envvar:
        notes.append(f"Variable: `{parameter.envvar}`.")
    if getattr(parameter, "prompt", None):
        notes.append("If you leave it out, you are asked for it.")
    return " ".join(filter(None, notes))


def _is_argument(parameter: _Parameter) -> bool:
    return bool(parameter.param_type_name == "argument")


def _with_options_as_code(text: str) -> str:
    return re.sub(r"(`[^`]*`)|(--[a-z-]+)", lambda found: found[1] or f"`{found[2]}`", text)
