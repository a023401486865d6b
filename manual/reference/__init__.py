"""The pages of docs/reference. They are committed, so that they can be read on a git host too."""

from pathlib import Path

from manual.reference import cases, commands, errors, events, settings

FOLDER = Path(__file__).parents[2] / "docs" / "reference"

_NOTICE = "<!-- Written from the code by `./run docs`. Change the words there, and not here. -->"
_WRITERS = {
    "settings.md": settings.blocks,
    "commands.md": commands.blocks,
    "errors.md": errors.blocks,
    "events.md": events.blocks,
    "cases.md": cases.blocks,
}


def pages() -> dict[str, str]:
    """Each page's file name and text."""
    return {name: "\n\n".join([*filter(None, blocks()), _NOTICE]) + "\n" for name, blocks in _WRITERS.items()}
