"""Cashfree Payouts V2 and its bank account verification: two more products, each with keys of its own."""
