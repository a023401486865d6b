"""Names the routes, pages, reports and commands that no call reached, so that a new one is not forgotten."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import typer
from litestar.routes import HTTPRoute

from ekbaar.app.api.app import create_app
from ekbaar.app.cli import app
from ekbaar.app.console.app import create_console
from ekbaar.backoffice.reports.catalogue import CATALOGUE


def not_timed(calls: Collection[str]) -> list[str]:
    """The console's forms are left out: each calls what a route or a command does."""
    made = [re.sub(r"{pay_page}", "checkout/token", each) for each in calls]
    every = [*_routes(), *(f"GET /v1/reports/{each.name}" for each in CATALOGUE)]
    every += _commands(typer.main.get_command(app), "ekbaar")
    return [name for name in every if not any(re.match(_pattern(name), call) for call in made)]


def _pattern(name: str) -> str:
    return re.sub(r"{\w+}", "[^/? ]+", name) + "($|[? ])"


def _routes() -> Iterator[str]:
    for route in (*create_app().routes, *create_console().routes):
        if isinstance(route, HTTPRoute) and not route.path.startswith(("/schema", "/console/static")):
            is_console = route.path.startswith("/console")
            for method in sorted(route.methods & {"GET"} if is_console else route.methods - {"OPTIONS"}):
                yield f"{method} {route.path_format}"


def _commands(command: Any, words: str) -> Iterator[str]:
    if not hasattr(command, "list_commands"):
        yield words
        return
    for name in command.list_commands(None):
        yield from _commands(command.get_command(None, name), f"{words} {name}")
