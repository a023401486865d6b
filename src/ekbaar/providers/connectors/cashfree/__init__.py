"""Cashfree's gateway and settlements, and Cashfree Payouts. Start at `plugin`."""
