"""Undo the import of a statement or settlement report, and everything that was booked because of it."""
