"""Maker and checker: one operator requests an action, and a different one approves exactly that."""
