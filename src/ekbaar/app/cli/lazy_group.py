"""A group of commands that imports a command's module only to run it, since the domains take a second to import."""

from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, ClassVar

import typer
from typer.core import TyperGroup


@dataclass(frozen=True, slots=True)
class Listed:
    """A line of the group's help."""

    name: str
    module: str  # Its `app` has a command or a group of that name.
    summary: str


Sections = dict[str, list[Listed]]


class LazyGroup(TyperGroup):
    """The `ekbaar.commands` entry points add sections. Only the help or an unknown name loads them."""

    sections: ClassVar[Sections]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args or ["--help"])

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_modules(self._all_sections()))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        module = _modules(self.sections).get(cmd_name) or _modules(self._all_sections()).get(cmd_name)
        if module is None:
            self.commands = dict.fromkeys(self.list_commands(ctx), self)  # Typer suggests from these names.
            return None
        holder = typer.Typer()
        holder.add_typer(import_module(module).app)
        return typer.main.get_group(holder).commands[cmd_name]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """As plain text: Rich's panels would double its time."""
        super(TyperGroup, self).format_help(ctx, formatter)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, commands in self._all_sections().items():
            with formatter.section(title):
                formatter.write_dl([(each.name.ljust(width), each.summary) for each in commands])

    def _all_sections(self) -> Sections:
        added: Sections = {}
        for entry_point in entry_points(group="ekbaar.commands"):
            added |= entry_point.load()
        return added | self.sections


def _modules(sections: Sections) -> dict[str, str]:
    return {each.name: each.module for commands in sections.values() for each in commands}
