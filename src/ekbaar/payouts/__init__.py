"""Paying sellers: their bank accounts, the daily run, and each transfer to its end."""
