"""Pay-in: checkouts, attempts to pay them, refunds and disputes.

`rules` decides, with no database or network. `desk` locks a checkout, runs a rule, and writes what it
decided. The other modules call aggregators between one such change and the next.
"""
