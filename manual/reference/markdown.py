"""Turns docstrings and help into Markdown."""

import inspect
import re
from collections.abc import Iterable, Sequence

_PAGE = re.compile(r"\bdocs/((?:\w+/)?([\w-]+)\.md(?:#[\w-]+)?)")


def paragraphs(text: str) -> list[str]:
    """Each on one line. A page that the code names as docs/NAME.md becomes a link."""
    linked = _PAGE.sub(lambda page: f"[{page[2].replace('-', ' ')}](../{page[1]})", inspect.cleandoc(text))
    return [" ".join(each.split()) for each in linked.split("\n\n")]


def one_line(text: str) -> str:
    return " ".join(paragraphs(text))


def one_of(values: Iterable[object]) -> str:
    *others, last = [f"`{each}`" for each in values]
    return f"{', '.join(others)} or {last}" if others else last


def bounds(least: float | None, most: float | None) -> str:
    if least is None:
        return "" if most is None else f"At most {most}."
    return f"At least {least}." if most is None else f"From {least} to {most}."


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [headings, *rows]]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])
