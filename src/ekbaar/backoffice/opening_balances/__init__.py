"""Bringing in a marketplace that is already trading: its sellers, its balances and its year's tax so far."""
