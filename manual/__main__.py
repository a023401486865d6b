"""Rewrites docs/reference from the code."""

from manual.reference import FOLDER, pages

for name, text in pages().items():
    (FOLDER / name).write_text(text, encoding="utf-8")
