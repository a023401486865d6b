"""Judges a finished run from the outside. It imports nothing of Ekbaar, so it cannot share one of its mistakes."""
