"""Undoing an import: a statement or a settlement report, with all that was booked on the strength of it."""
